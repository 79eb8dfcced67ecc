import type { Json } from "../../core/json.ts";
import type { Labels, ModelChoice, Site } from "../../core/run/run.ts";
import type { Task } from "../../core/task/task.ts";
import { displayPath, toBytePath } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { folderId } from "../disk.ts";
import type { BaseView } from "../git/base-view.ts";
import { inheritOuterRepository } from "../git/outer-repository.ts";
import { type ImportOptions, importWorkspace } from "../import/import.ts";
import type { Store } from "../store.ts";
import type { Run } from "../trace/runs.ts";
import { firstStep } from "./first-step.ts";

export type ImportedFiles = Awaited<ReturnType<typeof importFiles>>;

interface ImportFilesOptions extends ImportOptions, Partial<Pick<Site, "host">> {
  hidden: string[];
  /** The files are then those of its base, and the `change` is kept apart. */
  view?: BaseView;
}

/** Imports a folder, less the `hidden` tests in it. `excluded` is stored, so that `apply` leaves those paths alone. */
export async function importFiles(store: Store, batch: BlobBatch, options: ImportFilesOptions) {
  const hidden = options.hidden.map(toBytePath);
  const imported = { ...(await importWorkspace(store, options)), folder: options.folder };
  const { view, exclude } = options;
  const { provideEnvironment } = await import("../ecosystems/environment.ts");
  const provided =
    options.host && (await provideEnvironment({ trees: store.trees, batch }, { ...imported, view }, options.host));
  const removals = hidden.map((path): [string, undefined] => [`workspace/${path}`, undefined]);
  const current = await store.trees.edit(batch, (provided ?? imported).tree, removals);
  const leftOut = [...imported.leftOut.map(({ path }) => path), ...hidden];
  const { tree, change } = view
    ? await (await import("./base.ts")).withoutChange(store.trees, batch, { tree: current, view, leftOut, exclude })
    : { tree: current, change: undefined };
  const [from, to] = [await store.trees.workspace(imported.tree), await store.trees.workspace(tree)];
  await inheritOuterRepository(store, { from, to });
  return {
    ...imported,
    workspaceId: folderId(imported.workspacePath),
    environment: provided?.environment,
    linked: provided?.linked,
    tree,
    change,
    base: view?.base,
    excluded: await batch.putPlainJson(leftOut),
    leftOut: imported.leftOut.map(({ path, reason }) => ({ path: displayPath(path), reason })),
  };
}

interface NewRun extends Pick<Run, "id" | "name"> {
  task: Task;
  input: Json | undefined;
  choice: ModelChoice;
  host?: Site["host"];
  files: ImportedFiles;
  labels?: Labels;
  /** Tells a repeat of this request from another with the same id. */
  digest?: string;
  /** Called once the id is this run's, and before anyone can see the run. */
  onClaimed?: () => Promise<void>;
}

/** Writes a run that has no parent. It still needs its workflow. */
export async function createRun(store: Store, batch: BlobBatch, request: NewRun): Promise<Run> {
  const { id, name, input, choice, host } = request;
  const { change, base } = request.files;
  const task = change ? { ...request.task, change } : request.task;
  const { excluded, leftOut, workspacePath, workspaceId, folder, gitPath, environment, linked } = request.files;
  const site = { workspacePath, workspaceId, folder, gitPath, host, environment, linked };
  const { withEarlierCaches } = await import("../ecosystems/caches.ts");
  const tree = await withEarlierCaches(store, batch, { ...request.files, task });
  const origin = { tree, seq: 0, excluded };
  const draft = await firstStep(store, batch, {
    task,
    input,
    tree,
    site,
    origin,
    excluded: leftOut.map(({ path }) => path),
  });
  const run: Run = { id, name, rootId: id, spec: { site, ...choice, base, ancestors: [] } };
  draft.inTransaction(async (queries) => {
    const values = [id, store.taskQueue, JSON.stringify(request.labels ?? {}), request.digest];
    await queries.run("update drover.runs set task_queue = $2, labels = $3, request = $4 where id = $1", values);
    await request.onClaimed?.();
  });
  await draft.create([run], {
    kind: "start",
    intent: { prompt: task.prompt, input },
    outcome: { leftOut, startedIn: folder === undefined ? undefined : { workspace: workspacePath, folder } },
  });
  return run;
}
