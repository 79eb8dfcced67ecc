import { randomBytes } from "node:crypto";
import { homedir } from "node:os";
import type { TaskDefinition } from "../../core/definition.ts";
import { runIdFor } from "../../core/run.ts";
import type { Task } from "../../core/task.ts";
import { quoted, taskLabel } from "../../core/story.ts";
import { oneLine } from "../../core/text.ts";
import { workflowOptions } from "../../core/workflow-names.ts";
import type { BlobBatch } from "../../store/blobs.ts";
import type { Run } from "../../store/runs.ts";
import { createRun, takeIn, type TakenIn } from "../../store/take-in.ts";
import type { Context } from "./context.ts";
import { hiddenInWorkspace } from "./gate-inputs.ts";
import { chooseModel, defaultModel, keysFor, requirePriceUnder, saveKeys } from "./models.ts";
import { checkedInput, prepareTask } from "./prepare-task.ts";

export interface ImportControls {
  /** Cancels the import. Nothing is left of the run. */
  signal?: AbortSignal;
  /** Gets the number of files that the import has seen. */
  onImportProgress?: (files: number) => void;
}

export interface StartOptions<Input = unknown> extends ImportControls {
  /** Default: the current directory. */
  workspace?: string;
  input?: Input;
}

export function newRunId(name: string): string {
  return runIdFor(name, randomBytes(4).toString("hex"));
}

/** All of a run but its files. Whatever is wrong with the request is found here, before the slow import. */
export async function prepareRun(context: Context, definition: TaskDefinition<unknown, unknown>, given: unknown) {
  const { store, env } = context;
  const batch = store.blobs.batch();
  const task = await prepareTask(context, batch, { definition, input: given });
  const input = await checkedInput(definition, task, given);
  const choice = await chooseModel(batch, task.model ?? defaultModel(env, task), task.modelOptions);
  const keys = await keysFor(context, { ...choice, task });
  await requirePriceUnder([task.limits ?? {}], { ...choice, task, keys });
  return { batch, task, input, choice, keys, host: { path: env.PATH ?? "", home: env.HOME ?? homedir() } };
}

export async function startRun(
  context: Context,
  definition: TaskDefinition<unknown, unknown>,
  options: StartOptions,
): Promise<Run> {
  const { store } = context;
  const { batch, keys, ...prepared } = await prepareRun(context, definition, options.input);
  const { task } = prepared;
  const temporal = context.temporal();
  const files = await takeInFolder(context, batch, { ...options, directory: options.workspace ?? ".", task });
  const name = oneLine(task.name ?? task.prompt, 200);
  const id = newRunId(name);
  await saveKeys(context, [id], keys);
  const run = await createRun(store, batch, { ...prepared, id, name, files });
  const staticSummary = `Task ${quoted(taskLabel(id, task.name))}`;
  // With no head, the workflow asks for one, and so has its search attributes and its link before a long first step.
  await (await temporal).workflow.start("run", { ...workflowOptions(store.id, id), args: [{}], staticSummary });
  return run;
}

export async function takeInFolder(
  { store, settings }: Context,
  batch: BlobBatch,
  { directory, task, signal, onImportProgress: onProgress }: ImportControls & { directory: string; task: Task },
): Promise<TakenIn> {
  const hidden = await hiddenInWorkspace(task, directory);
  return takeIn(store, batch, { directory, exclude: task.exclude, hidden, home: settings.home, signal, onProgress });
}
