import { z } from "zod";
import type { Statement } from "../../core/gate/receipt.ts";
import type { Hash } from "../../core/json.ts";
import { displayPath } from "../../core/tree.ts";
import { importWorkspace } from "../../store/import/import.ts";
import type { Store } from "../../store/store.ts";
import type { Context } from "../sdk/context.ts";
import { digestOf, listFiles } from "./files.ts";

export interface FolderRequest {
  statement: Statement;
  directory: string;
  /** The receipt itself may lie in the folder. */
  receiptHash: Hash;
}

/** Takes the folder in as the run did, but never leaves out what the run wrote, even if it looks like a secret. */
export async function importFolder(
  { store, settings }: Context,
  { statement: { predicate }, directory }: FolderRequest,
): Promise<{ snapshot: Hash; exclude: string[] | undefined }> {
  const take = (exclude: string[] | undefined) => importWorkspace(store, { directory, exclude, home: settings.home });
  const tasks = z.array(z.string()).optional().parse(predicate.task.fields.exclude);
  const { tree, leftOut } = await take(tasks);
  const covered = new Set(predicate.files.alwaysCovered);
  if (!leftOut.some(({ path }) => covered.has(path))) return { snapshot: tree, exclude: tasks };
  const exclude = leftOut
    .filter(({ path }) => !covered.has(path))
    .map(({ path }) => `/${displayPath(path).replace(/[\\*?[\] ]/g, "\\$&")}`);
  return { snapshot: (await take(exclude)).tree, exclude };
}

/** Undefined if the snapshot holds the receipt's files. Paths can be named only by the store that has the run. */
export async function differingPaths(
  store: Store,
  snapshot: Hash,
  { statement: { subject, predicate }, receiptHash }: FolderRequest,
): Promise<string[] | undefined> {
  const list = (tree: Hash) => listFiles(store, tree, predicate.files.alwaysCovered);
  const found = await list(await store.trees.subtree(snapshot, "workspace"));
  for (const [path, content] of found) if (content === `file ${receiptHash}`) found.delete(path);
  if (digestOf(found) === subject[0].digest.droverFiles) return undefined;
  if (!(await store.blobs.has(predicate.files.tree))) return [];
  const signed = await list(predicate.files.tree);
  const paths = new Set([...signed.keys(), ...found.keys()]);
  return [...paths].filter((path) => signed.get(path) !== found.get(path)).map(displayPath);
}
