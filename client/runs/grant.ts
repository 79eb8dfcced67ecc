import { homedir } from "node:os";
import { RefusedError, UsageError } from "../../core/errors.ts";
import { parseInput } from "../../core/parse.ts";
import {
  addsNothing,
  ceilingProblem,
  type Grants,
  MoreGrants,
  readablePaths,
  readProblem,
  widened,
} from "../../core/sandbox/grants.ts";
import { shortId } from "../../core/text.ts";
import { realPathOf } from "../../store/ecosystems/disk.ts";
import { withGrantRequest } from "../../store/moves/grants.ts";
import { Draft } from "../../store/trace/draft.ts";
import type { Run } from "../../store/trace/runs.ts";
import { headPosition } from "../../store/trace/steps.ts";
import { presentCeilings } from "../../store/workers.ts";
import type { ClientContext } from "../context.ts";
import { keysFor, saveKeys } from "../tasks/models.ts";
import { intervene } from "./intervene.ts";

/** Resolves once the grant is a step of the run. */
export async function grantRun(
  context: ClientContext,
  run: Run,
  given: { grants: MoreGrants; by: string },
): Promise<void> {
  const { store, credentials } = context;
  const grants = checkedGrants(context, given.grants);
  if (grants === undefined) throw new UsageError("There is nothing to grant. Name a host, a path or a variable.");
  const head = await headPosition(store, run);
  if (head.state.ending) {
    throw new RefusedError(
      `Run ${run.id} has ended: it is ${head.state.ending.status}. \`drover continue ${shortId(run.id)}\` and ` +
        "`drover fork` take the same grants.",
    );
  }
  if (grants.env?.length) {
    const task = await new Draft(store, head).task();
    const widerTask = { ...task, grants: widened(task.grants, grants) };
    const keys = await keysFor(context, { ...run.spec, task: widerTask }, run.id);
    // The run keeps the keys that it is working with.
    const added = Object.fromEntries(grants.env.map((name) => [name, keys?.[name]]));
    await saveKeys(context, [run.id], keys && { ...((await credentials.load(run.id)) ?? keys), ...added });
  }
  await withGrantRequest(store, { runId: run.id, grants }, (request) =>
    intervene(context, run.id, { type: "grant", request, by: given.by }),
  );
}

/** Undefined if they add nothing. Throws `UsageError` for what can be seen from here to be wrong. */
export function checkedGrants(context: ClientContext, given: unknown = {}): MoreGrants | undefined {
  const grants = parseInput(MoreGrants, given, "The grant");
  for (const path of localPaths(context, grants)) {
    const real = realPathOf(path);
    const problem =
      real === undefined ? `${path} cannot be granted for reading: it does not exist.` : readProblem(real);
    if (problem !== undefined) throw new UsageError(problem);
  }
  return addsNothing(grants) ? undefined : grants;
}

/** The worker decides, by failing the run. This spares a run that exists, where no worker would take it further. */
export async function requireWithinCeiling(
  context: ClientContext,
  { taskQueue, grants = {} }: { taskQueue: string; grants?: Grants },
): Promise<void> {
  const read = localPaths(context, grants).map((path) => realPathOf(path) ?? path);
  const ceilings = await presentCeilings(context.store, taskQueue);
  const problems = ceilings.map((ceiling) => ceilingProblem(ceiling, { ...grants, read }));
  if (problems[0] !== undefined && !problems.includes(undefined)) throw new RefusedError(problems[0]);
}

/** The paths to read, unless they are another machine's. */
function localPaths({ settings, env }: ClientContext, grants: Grants): string[] {
  return settings.hasExternalWorkers ? [] : readablePaths(grants, env.HOME ?? homedir());
}
