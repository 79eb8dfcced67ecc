import { writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { isMap, isSeq, parseDocument } from "yaml";
import { Defaults, DEFAULTS_FILE } from "../../core/defaults.ts";
import { errorMessage, RefusedError, UsageError } from "../../core/errors.ts";
import type { Check, Evidence } from "../../core/gate/check.ts";
import { failuresOf } from "../../core/gate/test-results.ts";
import { parseInput } from "../../core/parse.ts";
import { isWithin } from "../../core/paths.ts";
import { TRIAL_LABELS } from "../../core/run/run.ts";
import { hasEnded } from "../../core/run/status.ts";
import type { Step } from "../../core/run/step.ts";
import { Grants, type MoreGrants } from "../../core/sandbox/grants.ts";
import type { Needs } from "../../core/sandbox/obstacles.ts";
import type { TaskDefinition } from "../../core/task/definition.ts";
import { withCommandsIn } from "../../core/task/folder.ts";
import { shortId } from "../../core/text.ts";
import { headPosition } from "../../store/trace/steps.ts";
import type { ClientContext } from "../context.ts";
import { checkedGrants } from "../runs/grant.ts";
import { type ImportControls, startIdleRun } from "../runs/start.ts";
import type { StepsOptions } from "../runs/watch.ts";
import { locateWorkspace, type WorkspaceLocation } from "../tasks/location.ts";
import { type ProjectFile, projectFileOf, readProjectFile, requireTrusted, trust } from "../tasks/project-file.ts";
import { findAllTestChecks } from "../tasks/test-command.ts";
import { RunHandle } from "./run-handle.ts";

export interface InitOptions extends ImportControls, Pick<StepsOptions, "onWaiting"> {
  /** Default: as for `start`. */
  workspace?: string;
  /** Default: those that the file has, or else the project's tests. These and the next two are added to the file's. */
  checks?: TaskDefinition["checks"];
  setup?: string[];
  grants?: MoreGrants;
}

export interface InitResult {
  path: string;
  /** False if the checks could not run, or the file had all of this already. */
  written: boolean;
  /** The run that tried the checks. */
  run: string;
  /** Only one that failed has its `output`. `failing` names tests. */
  checks: (Pick<Evidence, "check" | "passed" | "actual" | "output"> & { failing: string[] })[];
  /** Why the checks could not run, and the grants that would let them. */
  problem?: string;
  needs?: Needs;
}

const HEADING = "# Defaults for Drover's runs in this project: any field of a task but `prompt`.\n";

/** Tries the project's checks in the sandbox and, if they can run there, writes them to `drover.yaml`. */
export async function initProject(context: ClientContext, options: InitOptions): Promise<InitResult> {
  const location = await locateWorkspace(options.workspace);
  const path = join(location.workspacePath, DEFAULTS_FILE);
  const old = await readProjectFile(context, location.workspacePath);
  // What is written here counts as approved, and must not carry a stranger's lines with it.
  if (old) requireTrusted(old);
  const file = await projectFileOf(
    context,
    path,
    withAdditions(old, additionsOf(context, { ...options, location, old })),
  );
  const trial = await tryChecks(context, file, { ...options, workspace: location.workspacePath });
  const written = trial.problem === undefined && file.text !== old?.text;
  if (written) {
    if ((await readProjectFile(context, location.workspacePath))?.text !== old?.text)
      throw new RefusedError(
        `${path} changed while the checks ran, so it was left as it is. Run \`drover init\` again.`,
      );
    await trust(context, file);
    await writeFile(path, file.text).catch((cause: unknown) => {
      throw new RefusedError(`${path} cannot be written: ${errorMessage(cause)}`, { cause });
    });
  }
  return { path, written, ...trial };
}

/** As the file has them: its commands start at the root. */
function additionsOf(
  context: ClientContext,
  request: InitOptions & { location: WorkspaceLocation; old?: ProjectFile },
): Defaults {
  const { location, old, checks, setup } = request;
  const given = withCommandsIn(parseInput(Defaults, { checks, setup }, "init"), location.folder);
  const needsChecks = given.checks === undefined && old?.defaults.checks === undefined;
  const found = needsChecks ? findAllTestChecks(location, context.env) : undefined;
  if (found?.length === 0) {
    throw new UsageError(
      `No test command was found in ${location.workspacePath}. Name one: drover init --check "make check"`,
    );
  }
  const grants = checkedGrants(context, request.grants);
  // The file is shared with people who have other homes.
  const home = context.env.HOME ?? homedir();
  const read = grants?.read?.map((each) => (isWithin(each, home) ? `~${each.slice(home.length)}` : each));
  return { checks: found ?? given.checks, setup: given.setup, grants: { ...grants, read } };
}

/** The file's comments and its other fields stay. */
function withAdditions(old: ProjectFile | undefined, { checks, setup, grants = {} }: Defaults): string {
  const document = parseDocument(old?.text.replace(/\r\n?/g, "\n") ?? "", { merge: true });
  let isChanged = false;
  const add = (path: string[], items: unknown[] = [], present: unknown[] = []) => {
    for (const item of items.filter((each) => !present.some((other) => isDeepStrictEqual(each, other)))) {
      isChanged = true;
      const list = document.getIn(path);
      if (isSeq(list)) list.add(document.createNode(item));
      else document.setIn(path, document.createNode([...present, item]));
    }
  };
  const { defaults = {} } = old ?? {};
  add(["checks"], checks?.map(shortForm), defaults.checks?.map(shortForm));
  add(["setup"], setup, defaults.setup);
  // A field with nothing after it, or an alias, is no map to add to.
  if (document.has("grants") && !isMap(document.get("grants")))
    document.set("grants", document.createNode(defaults.grants ?? {}));
  for (const field of Grants.keyof().options) add(["grants", field], grants[field], defaults.grants?.[field]);
  if (old && !isChanged) return old.text;
  const text = (old ? "" : HEADING) + document.toString({ lineWidth: 0 });
  return old?.text.includes("\r\n") ? text.replaceAll("\n", "\r\n") : text;
}

function shortForm(check: Check): Check | string {
  if (check.type !== "command") return check;
  const { type, run, folder = ".", ...rest } = check;
  return folder === "." && Object.keys(rest).length === 0
    ? run
    : { type, run, ...(folder !== "." && { folder }), ...rest };
}

/** The start of a run like any other, so that it meets what they will. */
async function tryChecks(
  context: ClientContext,
  { defaults }: ProjectFile,
  { workspace, signal, onImportProgress, onWaiting }: InitOptions,
): Promise<Omit<InitResult, "path" | "written">> {
  const agentOnly = { modelOptions: undefined, input: undefined, output: undefined, approve: undefined };
  const task = { ...defaults, ...agentOnly, name: "init", prompt: "Try the checks." };
  const run = await startIdleRun(context, task, { workspace, signal, onImportProgress, labels: TRIAL_LABELS });
  const handle = new RunHandle(context, run);
  let baseline: Extract<Step, { kind: "baseline" }> | undefined;
  for await (const step of handle.steps({ signal, onWaiting })) if (step.kind === "baseline") baseline = step;
  const { status, summary = "" } = await handle.info();
  const { next } = (await headPosition(context.store, run)).state;
  if (!hasEnded(status)) await handle.cancel();
  signal?.throwIfAborted();

  const checks = (baseline?.outcome.evidence ?? []).map(({ check, passed, actual, output, report }) => {
    return { check, passed, actual, ...(!passed && { output }), failing: failuresOf(report) };
  });
  if (baseline && hasEnded(status) && status !== "cancelled") return { run: run.id, checks };
  // The cures that name this run went with it.
  const cause = summary.split("\n").filter((line) => !line.includes(` ${shortId(run.id)}`));
  return { run: run.id, checks, problem: cause.join("\n"), needs: "needs" in next ? next.needs : undefined };
}
