import { randomBytes } from "node:crypto";
import { homedir } from "node:os";
import type { TaskDefinition } from "../../core/definition.ts";
import { headOf } from "../../core/progress.ts";
import { workflowOptions } from "../../core/protocol.ts";
import { runIdFor } from "../../core/run.ts";
import type { Task } from "../../core/task.ts";
import { oneLine } from "../../core/text.ts";
import { displayPath, toBytePath } from "../../core/tree.ts";
import type { BlobBatch } from "../../store/blobs.ts";
import { importWorkspace } from "../../store/files/import.ts";
import { firstStep } from "../../store/first-step.ts";
import type { Run } from "../../store/runs.ts";
import type { Context } from "./context.ts";
import { hiddenInWorkspace } from "./gate-inputs.ts";
import { chooseModel, defaultModel, keysFor, saveKeys } from "./models.ts";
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

/** Everything that can be wrong with the request is found before the import, which is the slow part. */
export async function startRun(
  context: Context,
  definition: TaskDefinition<unknown, unknown>,
  options: StartOptions,
): Promise<Run> {
  const { store, env } = context;
  const batch = store.blobs.batch();
  const task = await prepareTask(context, batch, { definition, input: options.input });
  const input = await checkedInput(definition, task, options.input);
  const choice = await chooseModel(batch, task.model ?? defaultModel(env, task), task.modelOptions);
  const keys = await keysFor(context, { ...choice, task });
  const temporal = context.temporal();

  const files = await takeIn(context, batch, { ...options, directory: options.workspace ?? ".", task });
  const { tree, excluded, leftOut } = files;
  const origin = { tree, seq: 0, excluded };
  const draft = await firstStep(store, batch, { task, input, tree, origin, excluded: leftOut.map(({ path }) => path) });

  const name = oneLine(task.name ?? task.prompt, 200);
  const id = newRunId(name);
  const host = { path: env.PATH ?? "", home: env.HOME ?? homedir() };
  const site = { workspacePath: files.workspacePath, gitPath: files.gitPath, host };
  const run: Run = { id, name, rootId: id, spec: { site, ...choice, ancestors: [] } };
  await saveKeys(context, [id], keys);
  const first = await draft.create([run], {
    kind: "start",
    intent: { prompt: task.prompt, input },
    outcome: { leftOut },
  });
  await (await temporal).workflow.start("run", { ...workflowOptions(store.id, id), args: [{ head: headOf(first) }] });
  return run;
}

/** Imports the user's folder. `excluded` is stored, so that `apply` leaves those paths alone. */
export async function takeIn(
  context: Context,
  batch: BlobBatch,
  request: ImportControls & { directory: string; task: Task },
) {
  const { directory, task, signal, onImportProgress: onProgress } = request;
  const options = { directory, exclude: task.exclude, home: context.settings.home, signal, onProgress };
  const hidden = (await hiddenInWorkspace(task, directory)).map(toBytePath);
  const imported = await importWorkspace(context.store, options);
  return {
    ...imported,
    tree: await context.store.trees.edit(
      batch,
      imported.tree,
      hidden.map((path) => [`workspace/${path}`, undefined]),
    ),
    excluded: await batch.putPlainJson([...imported.leftOut.map(({ path }) => path), ...hidden]),
    leftOut: imported.leftOut.map(({ path, reason }) => ({ path: displayPath(path), reason })),
  };
}
