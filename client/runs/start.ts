import { randomBytes } from "node:crypto";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { WorkflowStartOptions } from "@temporalio/client";
import { errorCode, isNamed, RefusedError } from "../../core/errors.ts";
import type { Script } from "../../core/model/script.ts";
import { withAttachedOwner } from "../../core/offered-tools.ts";
import { fields, parseInput } from "../../core/parse.ts";
import { FRESH_BASELINE, Labels, RunId, runIdFor } from "../../core/run/run.ts";
import type { StepContent } from "../../core/run/step.ts";
import type { Host } from "../../core/sandbox/environment.ts";
import { type TaskDefinition, toTask } from "../../core/task/definition.ts";
import { Task } from "../../core/task/task.ts";
import { quoted, taskLabel } from "../../core/temporal/details.ts";
import { headOf } from "../../core/temporal/head.ts";
import { oneLine } from "../../core/text.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import { digest as hashOf } from "../../store/blobs/hash.ts";
import type { BaseView } from "../../store/git/base-view.ts";
import { createRun, type ImportedFiles, importFiles } from "../../store/moves/start.ts";
import type { Store } from "../../store/store.ts";
import type { Draft } from "../../store/trace/draft.ts";
import { findRun, resolveRun, type Run, wasStartedWith } from "../../store/trace/runs.ts";
import { positionAt } from "../../store/trace/steps.ts";
import { queueOf } from "../../store/workers.ts";
import type { ClientContext } from "../context.ts";
import { hiddenInWorkspace } from "../tasks/hidden-tests.ts";
import { locateWorkspace, type WorkspaceLocation } from "../tasks/location.ts";
import { chooseModel, defaultModel, keysFor, requirePriceUnder, saveKeys } from "../tasks/models.ts";
import { checkedInput, prepareTask, storeTask, type TaskRequest } from "../tasks/prepare.ts";
import { handOver, writeRun } from "./hand-over.ts";

export interface ImportControls {
  /** Cancels the import. Nothing is left of the run. */
  signal?: AbortSignal;
  /** Gets the number of files that the import has seen. */
  onImportProgress?: (files: number) => void;
}

export interface StartOptions<Input = unknown> extends ImportControls {
  /** Default: the repository that tracks the current directory, where commands then start; else that directory. */
  workspace?: string;
  input?: Input;
  /**
   * Makes the call safe to repeat: if the run exists with the same task and input, it is returned as it is, whatever
   * the files and labels are now. With another task or input the call is refused.
   */
  id?: string;
  /** For `list` to filter by. The run's forks and sub-tasks have them too. */
  labels?: Labels;
  /** You will `attach` to the run, so its agent may ask you questions unless the task says otherwise. */
  attached?: boolean;
}

const Naming = fields({ id: RunId.optional(), labels: Labels.optional() });
const UNIQUE_VIOLATION = "23505";

export function newRunId(name: string): string {
  return runIdFor(name, randomBytes(4).toString("hex"));
}

/** All of a run but its files. Whatever is wrong with the request is found here, before the slow import. */
export async function prepareRun(
  context: ClientContext,
  definition: TaskDefinition<unknown, unknown>,
  request: Omit<TaskRequest, "definition">,
) {
  const { store, env } = context;
  const batch = store.blobs.batch();
  const task = await prepareTask(context, batch, { ...request, definition });
  const input = await checkedInput(definition, task, request.input);
  const choice = await chooseModel(batch, task.model ?? defaultModel(env, task), task.modelOptions);
  const keys = await keysFor(context, { ...choice, task });
  await requirePriceUnder([task.limits ?? {}], { ...choice, task, keys });
  return { batch, task, input, choice, keys, host: await hostFor(context) };
}

/** A worker on another machine has none of this user's programs or packages. */
export async function hostFor({ settings, env }: ClientContext): Promise<Host | undefined> {
  return settings.hasExternalWorkers ? undefined : (await import("../../store/ecosystems/environment.ts")).hostOf(env);
}

export async function startRun(
  context: ClientContext,
  definition: TaskDefinition<unknown, unknown>,
  options: StartOptions,
  defaults?: "none",
): Promise<Run> {
  const { id: chosen, labels } = parseInput(Naming, { id: options.id, labels: options.labels }, "The run");
  await context.requireWorker();
  const asked = chosen === undefined ? undefined : await askedBy(context, definition, options.input);
  const earlier = chosen && asked && (await startedBefore(context, chosen, asked));
  if (earlier) return earlier;

  const location = await locateWorkspace(options.workspace);
  const request = { input: options.input, location, defaults };
  const prepared = await prepareRun(context, definition, request);
  const name = oneLine(prepared.task.name ?? prepared.task.prompt, 200);
  const task = options.attached ? withAttachedOwner(prepared.task) : prepared.task;
  return importAndStart(
    context,
    { ...prepared, task },
    {
      ...options,
      id: chosen ?? newRunId(name),
      name,
      labels,
      asked,
      location,
    },
  );
}

interface Launch extends ImportControls, Pick<Run, "id" | "name"> {
  location: WorkspaceLocation;
  labels?: Labels;
  asked?: Asked;
  /** Makes it a run of `drover check`. */
  view?: BaseView;
}

export async function importAndStart(
  context: ClientContext,
  { batch, keys, ...prepared }: Awaited<ReturnType<typeof prepareRun>>,
  { id, name, location, labels, asked, ...options }: Launch,
): Promise<Run> {
  const { store } = context;
  const { task, host } = prepared;
  // Its package is slow to load, which can happen during the import.
  void context.temporal();
  const { workspacePath: directory, folder } = location;
  const files = await importFolder(context, batch, { ...options, directory, folder, task, host });
  const onClaimed = () => saveKeys(context, [id], keys);
  try {
    const request = { ...prepared, id, name, files, labels, digest: asked && hashOf(asked), onClaimed };
    const run = await writeRun(context, id, () => createRun(store, batch, request));
    const staticSummary = `Task ${quoted(taskLabel(id, task.name))}`;
    // With no head, the workflow asks for one, and so has its search attributes and its link before a long first step.
    await startWorkflow(context, { workflowId: id, taskQueue: store.taskQueue, args: [{}], staticSummary });
    return run ?? (await context.read(() => resolveRun(store, id)));
  } catch (error) {
    // Another call with this id was quicker.
    const first = errorCode(error) === UNIQUE_VIOLATION && asked && (await startedBefore(context, id, asked));
    if (first) return first;
    throw error;
  }
}

/** The request alone. The workspace, and the defaults in it, may have changed or gone by the time it is repeated. */
interface Asked {
  task: Task;
  input: unknown;
}

async function askedBy(
  context: ClientContext,
  definition: TaskDefinition<unknown, unknown>,
  given: unknown,
): Promise<Asked> {
  const batch = context.store.blobs.batch();
  const task = await storeTask(context, batch, toTask(definition, "The task"), given);
  batch.discard();
  return { task, input: await checkedInput(definition, task, given) };
}

/** A deploy or an upgrade between two tries changes a task's code, and it is the same task all the same. */
async function wasAskedFor(store: Store, run: Run, { task, input }: Asked): Promise<boolean> {
  const { program } = await store.blobs.readJson((await positionAt(store, run, 0)).state.task, Task);
  const isSameExport = program !== undefined && program.export === task.program?.export;
  return wasStartedWith(store, run.id, hashOf({ task: isSameExport ? { ...task, program } : task, input }));
}

/** The run that has this id already, if any. Throws if the id is something else's. */
async function startedBefore(context: ClientContext, id: string, asked: Asked): Promise<Run | undefined> {
  const run = await findRun(context.store, id);
  if (run) {
    if (await wasAskedFor(context.store, run, asked)) return run;
    throw new RefusedError(`The run ${id} was started with another task or input. Give this one an id of its own.`);
  }
  const temporal = await context.temporal();
  const workflow = await temporal.workflow
    .getHandle(id)
    .describe()
    .catch((error: unknown) => (isNamed(error, "WorkflowNotFoundError") ? undefined : Promise.reject(error)));
  const isTaken =
    workflow?.status.name === "RUNNING" && (workflow.type !== "run" || workflow.taskQueue !== context.store.taskQueue);
  if (!isTaken) return undefined;
  throw new RefusedError(
    `A run's id is its workflow's, and ${id} names a workflow that is not a run of this store. Add a prefix to it.`,
  );
}

export async function importFolder(
  context: ClientContext,
  batch: BlobBatch,
  request: ImportControls & { directory: string; folder?: string; task: Task; host?: Host; view?: BaseView },
): Promise<ImportedFiles> {
  const { directory, folder, view, task, signal, onImportProgress: onProgress } = request;
  const user = { home: context.settings.home, env: context.env, host: request.host ?? (await hostFor(context)) };
  const leftOut = { exclude: task.exclude, hidden: await hiddenInWorkspace(task, directory) };
  return importFiles(context.store, batch, { directory, folder, view, ...user, ...leftOut, signal, onProgress });
}

/** Writes a run's first step, and then starts its workflow. */
export async function launch(
  context: ClientContext,
  { run, draft, content }: { run: Run; draft: Draft; content: StepContent },
): Promise<void> {
  const taskQueue = await queueOf(context.store, run.rootId);
  const first = await writeRun(context, run.id, () => draft.create([run], content));
  const { relation = "run", parent } = run.spec;
  const staticSummary = parent && `A ${relation} of ${quoted(parent.run)}`;
  await startWorkflow(context, {
    workflowId: run.id,
    taskQueue,
    args: [{ head: first && headOf(first) }],
    staticSummary,
  });
}

/** For a run that is in the store. If its client is slow, a worker finds it there and starts the workflow first. */
function startWorkflow(context: ClientContext, options: WorkflowStartOptions): Promise<void> {
  return handOver(context, ({ workflow }) =>
    workflow.start("run", options).catch((error: unknown) => {
      if (!isNamed(error, "WorkflowExecutionAlreadyStartedError")) throw error;
    }),
  );
}

const ONLY_FINISH: Script = { turns: [{ calls: [{ tool: "finish", args: { summary: "Ran the checks." } }] }] };

/** A run whose agent does nothing has the gate judge a folder as it is. The task is whole: it gets no defaults. */
export async function startIdleRun(context: ClientContext, task: Task, options: StartOptions): Promise<Run> {
  const folder = await mkdtemp(join(tmpdir(), "drover-"));
  try {
    const script = join(folder, "finish.json");
    await writeFile(script, JSON.stringify(ONLY_FINISH));
    const idle = { ...task, model: `script:${script}`, limits: { ...task.limits, attempts: 1 } };
    return await startRun(context, idle, { ...options, labels: { ...options.labels, ...FRESH_BASELINE } }, "none");
  } finally {
    await rm(folder, { recursive: true });
  }
}
