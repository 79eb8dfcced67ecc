import { join } from "node:path";
import { z } from "zod";
import { Defaults, DEFAULTS_FILE } from "../../core/defaults.ts";
import { RefusedError, UsageError } from "../../core/errors.ts";
import type { Check } from "../../core/gate/check.ts";
import { fields, parseInput } from "../../core/parse.ts";
import { Labels, NO_MODEL } from "../../core/run/run.ts";
import { type MoreGrants, widened } from "../../core/sandbox/grants.ts";
import type { TaskDefinition } from "../../core/task/definition.ts";
import { withCommandsIn, withRootPaths } from "../../core/task/folder.ts";
import { union } from "../../core/task/merge.ts";
import type { Task } from "../../core/task/task.ts";
import { describeBase } from "../../core/text.ts";
import { registryHosts } from "../../store/ecosystems/host-rules.ts";
import { BaseView } from "../../store/git/base-view.ts";
import type { Run } from "../../store/trace/runs.ts";
import type { ClientContext } from "../context.ts";
import { readTaskText } from "../tasks/data-file.ts";
import { locateWorkspace, type WorkspaceLocation } from "../tasks/location.ts";
import { keysFor } from "../tasks/models.ts";
import { prepareTask } from "../tasks/prepare.ts";
import { type ProjectFile, projectFileOf, trust } from "../tasks/project-file.ts";
import { findTestCheck } from "../tasks/test-command.ts";
import { checkedGrants } from "./grant.ts";
import { hostFor, importAndStart, newRunId, type StartOptions } from "./start.ts";

export interface CheckOptions
  extends Omit<StartOptions, "input" | "id">, Pick<TaskDefinition, "setup" | "protect" | "tolerate" | "expectChange"> {
  /** The files are judged against the merge base of this commit and HEAD. Default: HEAD, for uncommitted work. */
  base?: string;
  /** Default: those of the base's `drover.yaml`, or else the base's tests. The other settings add to that file's. */
  checks?: TaskDefinition["checks"];
  grants?: MoreGrants;
  /** Also let commands fetch from the user's registries, for the ecosystems that the base uses. */
  registries?: boolean;
  /** Is asked if the base's `drover.yaml` needs approval. Default: it is refused. */
  approveDefaults?: (file: ProjectFile) => Promise<boolean>;
  /** Is told what was taken from the base. */
  onSettings?: (taken: { defaults?: ProjectFile; found?: Check; registries?: string[] }) => void;
}

const { checks, setup, protect, tolerate, expectChange } = Defaults.shape;
const Request = fields({
  base: z.string().default("HEAD"),
  labels: Labels.optional(),
  registries: z.boolean().optional(),
  checks,
  setup,
  protect,
  tolerate,
  expectChange,
}).strip();
type Request = z.infer<typeof Request> & Pick<CheckOptions, "grants" | "approveDefaults" | "onSettings">;

/** The fields of `drover.yaml` that mean something with no agent. */
const USED = /^(exclude|setup|services|checks|(un)?protect|tolerate|expectChange|hidden|databases|grants|limits)(\.|$)/;

/** Starts a run in which the gate judges the owner's own change. All its settings are the caller's or the base's. */
export async function startCheck(context: ClientContext, options: CheckOptions): Promise<Run> {
  const { grants, approveDefaults, onSettings } = options;
  const request = { ...parseInput(Request, options, "The check"), grants, approveDefaults, onSettings };
  await context.requireWorker();
  const location = await locateWorkspace(options.workspace);
  // Its package is slow to load, which can happen while git works.
  void context.temporal();
  using view = await BaseView.open(location.workspacePath, { ...options, ref: request.base, env: context.env });
  const batch = context.store.blobs.batch();
  const task = await prepareTask(context, batch, { definition: await taskOf(context, request, { location, view }) });
  const choice = { model: NO_MODEL, modelOptions: {}, script: undefined };
  const keys = await keysFor(context, { ...choice, task });
  const prepared = { batch, task, input: undefined, choice, keys, host: await hostFor(context) };
  const { signal, onImportProgress } = options;
  const naming = { id: newRunId("check"), name: task.prompt, labels: request.labels };
  return await importAndStart(context, prepared, { ...naming, location, view, signal, onImportProgress });
}

async function taskOf(
  context: ClientContext,
  request: Request,
  { location: { folder }, view }: { location: WorkspaceLocation; view: BaseView },
): Promise<Task> {
  const file = await defaultsAtBase(context, view, request);
  const defaults = withCommandsIn(file?.defaults ?? {}, ".", folder);
  const prompt = `check the changes since ${describeBase(view.base)}`;
  const own = withRootPaths({ prompt, protect: request.protect }, folder);
  const named = request.checks ?? defaults.checks;
  const found = named ? undefined : findTestCheck({ workspacePath: view.directory, folder }, context.env);
  const checks = named ?? (found ? [found] : []);
  if (checks.length === 0) {
    throw new UsageError(
      `No test command was found in ${describeBase(view.base)}, and a change cannot name its own. Name one: drover check --check "make check"`,
    );
  }
  const registries = request.registries ? await registryHosts(view.workspace, context.env, view) : undefined;
  request.onSettings?.({ defaults: file, found, registries });
  const grants = widened(defaults.grants, checkedGrants(context, request.grants) ?? {});
  const { tolerate = defaults.tolerate } = request;
  return {
    ...defaults,
    prompt,
    checks,
    setup: request.setup ? [...(defaults.setup ?? []), ...request.setup] : defaults.setup,
    protect: union(defaults.protect, own.protect),
    tolerate:
      Array.isArray(tolerate) && Array.isArray(defaults.tolerate) ? union(defaults.tolerate, tolerate) : tolerate,
    expectChange: request.expectChange ?? defaults.expectChange,
    // `write` confines an agent. A check may write all of its scratch copy.
    grants: { ...widened(grants, { fetchOnly: registries }), write: undefined },
    limits: { ...defaults.limits, attempts: 1 },
  };
}

/** Under the path that it has in the project, so that an approval of the same text there holds for it. */
async function defaultsAtBase(
  context: ClientContext,
  view: BaseView,
  { approveDefaults }: Request,
): Promise<ProjectFile | undefined> {
  const path = join(view.workspace, DEFAULTS_FILE);
  const source = view.locate(path);
  if (source === undefined) return undefined;
  const whole = await projectFileOf(context, path, await readTaskText(source));
  const used = <Fields extends object>(all: Fields) =>
    Object.fromEntries(Object.entries(all).filter(([name]) => USED.test(name))) as Fields;
  const needed = Object.keys(used(whole.unapproved));
  if (needed.length > 0) {
    if (!(await approveDefaults?.(whole))) {
      throw new RefusedError(
        `The base's ${DEFAULTS_FILE} sets ${needed.join(", ")}, which a project cannot decide for you. Read it with ` +
          `\`git show ${view.base.commit.slice(0, 12)}:./${DEFAULTS_FILE}\`. Then approve it by running this in a terminal, ` +
          "or with `drover init --trust` while the file is as in the base.",
      );
    }
    await trust(context, whole);
  }
  return { ...whole, defaults: used(whole.defaults), unapproved: {} };
}
