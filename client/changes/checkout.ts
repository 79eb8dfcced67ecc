import { mkdirSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import { errorCode, errorMessage, RefusedError, UsageError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import type { BytePath, TreeEntry } from "../../core/tree.ts";
import { isDiskFull } from "../../store/files/disk.ts";
import { isGitName } from "../../store/files/git.ts";
import { restoreTree } from "../../store/files/restore.ts";
import { EMPTY_TREE } from "../../store/files/trees.ts";
import type { Store } from "../../store/store.ts";
import { StoredRepository } from "../../store/files/stored-repository.ts";

const SET_ID_BITS = 0o6000;

/** Writes all of a tree into a new or empty folder. */
export async function checkoutTree(store: Store, request: { tree: Hash; directory: string }): Promise<void> {
  const directory = resolve(request.directory);
  requireEmptyFolder(directory);
  try {
    await restoreTree(store, { directory, from: EMPTY_TREE, to: await detached(store, request.tree) });
  } catch (error) {
    if (!isDiskFull(error)) throw error;
    const cure = "Remove that folder, free some space and try again.";
    throw new RefusedError(`The disk filled up while writing ${directory}. ${cure}`, { cause: error });
  }
}

function requireEmptyFolder(directory: string): void {
  const cure = "Name a new or empty folder.";
  let names: string[];
  try {
    mkdirSync(directory, { recursive: true });
    names = readdirSync(directory);
  } catch (error) {
    const problem = errorCode(error) === "EEXIST" ? "it is not a folder" : errorMessage(error);
    throw new UsageError(`Cannot check out into ${directory}: ${problem}. ${cure}`, { cause: error });
  }
  if (names.length > 0) throw new UsageError(`${directory} is not empty. ${cure}`);
}

/** Without the pointers by which git would get from the copy to the user's repository, and without setuid bits. */
async function detached(store: Store, tree: Hash): Promise<Hash> {
  const edits: [BytePath, TreeEntry | undefined][] = [];
  for await (const { path, after: entry } of store.trees.diff(EMPTY_TREE, tree)) {
    if (entry === undefined) continue;
    if (isGitName(entry.name)) {
      const repository = await StoredRepository.at(store, tree, path.slice(0, -entry.name.length));
      if (repository && (await repository.read("commondir")) === "")
        edits.push([`${repository.path}/worktrees`, undefined]);
      else edits.push([path, undefined]);
    } else if (entry.type === "file" && entry.mode & SET_ID_BITS) {
      edits.push([path, { ...entry, mode: entry.mode & ~SET_ID_BITS }]);
    }
  }
  const batch = store.blobs.batch();
  const result = await store.trees.edit(batch, tree, edits);
  await batch.flush();
  return result;
}
