import { extname } from "node:path";
import { fileURLToPath } from "node:url";
import { UsageError } from "../../core/errors.ts";
import type { JsonObject } from "../../core/json.ts";
import { choiceOf, requireAgent, startPath } from "../../core/run/run.ts";
import { Task } from "../../core/task/task.ts";
import { firstStep } from "../../store/moves/first-step.ts";
import { resolveRun, type Run } from "../../store/trace/runs.ts";
import { headPosition, positionAt } from "../../store/trace/steps.ts";
import type { ClientContext } from "../context.ts";
import { loadTask } from "../tasks/load.ts";
import { keysFor, saveKeys } from "../tasks/models.ts";
import { checkedInput, prepareTask } from "../tasks/prepare.ts";
import { launch, newRunId } from "./start.ts";

export type MetaAgentName = "supervise" | "best-of" | "optimise" | "bisect";

export interface MetaAgentRequest {
  /** The runs to work on: ids, unique prefixes or `last`. They become `runs` in its input. */
  runs: string[];
  /** The rest of its input. */
  input?: Partial<JsonObject>;
}

/** Starts one of workflows/meta. It has no use for files of its own, so it imports none and sits on its first run's. */
export async function startMetaAgent(
  context: ClientContext,
  name: MetaAgentName,
  request: MetaAgentRequest,
): Promise<Run> {
  await context.requireWorker();
  const { store } = context;
  const runs = await Promise.all(request.runs.map((id) => resolveRun(store, id)));
  const [first] = runs;
  if (first === undefined) throw new UsageError(`${name} needs a run to work on.`);
  for (const run of runs) requireAgent(run, `${name} works on the runs of \`drover run\`.`);
  const stranger = runs.find(({ spec }) => startPath(spec.site) !== startPath(first.spec.site));
  if (name === "supervise" && stranger)
    throw new UsageError(`Runs ${first.id} and ${stranger.id} are of two folders, so their work cannot be merged.`);
  const file = fileURLToPath(new URL(`../../workflows/meta/${name}${extname(import.meta.url)}`, import.meta.url));
  const definition = { ...(await loadTask(file)), ...(name !== "bisect" && (await variablesOf(context, runs))) };
  const given: unknown = JSON.parse(JSON.stringify({ ...request.input, runs: runs.map(({ id }) => id) }));
  const batch = store.blobs.batch();
  const task = await prepareTask(context, batch, { definition, input: given });
  const input = await checkedInput(definition, task, given);

  const { site } = first.spec;
  const { step, state } = await positionAt(store, first, 0);
  const files = { tree: step.tree, site, origin: state.origin, excluded: [] };
  const draft = await firstStep(store, batch, { task, input, ...files });
  const parent = { run: first.id, seq: (await headPosition(store, first)).step.seq };
  const spec = { site, ...choiceOf(first.spec), parent, relation: "meta-agent" as const, ancestors: [] };
  const run = { id: newRunId(name), name, rootId: first.rootId, spec };
  await saveKeys(context, [run.id], await keysFor(context, { ...spec, task }, first.id));
  await launch(context, {
    run,
    draft,
    content: { kind: "start", intent: { prompt: task.prompt, input }, outcome: { leftOut: [] } },
  });
  return run;
}

/** A run's keys are forgotten when it ends, so its forks get theirs from the meta-agent. */
async function variablesOf(
  { store }: ClientContext,
  runs: Run[],
): Promise<Pick<Task, "grants" | "databases" | "mcp" | "secrets">> {
  const tasks = await Promise.all(
    runs.map(async (run) => store.blobs.readJson((await headPosition(store, run)).state.task, Task)),
  );
  const secrets = [...new Set(tasks.flatMap((task) => task.secrets ?? []))];
  const env = [...new Set(tasks.flatMap(({ grants }) => grants?.env ?? []))].filter((name) => !secrets.includes(name));
  return {
    grants: { env },
    secrets,
    databases: Object.fromEntries(tasks.flatMap(({ databases = {} }) => Object.entries(databases))),
    mcp: Object.fromEntries(tasks.flatMap(({ mcp = {} }) => Object.entries(mcp))),
  };
}
