import { posix } from "node:path";
import type { Hash } from "../../core/json.ts";
import { sameContent, type TreeChange, type TreeEntry } from "../../core/tree.ts";
import { asLeaf, subtreeOf } from "../../store/blobs/trees.ts";
import { MAX_TEXT_BYTES } from "../../store/diff/lines.ts";
import { CACHE } from "../../store/ecosystems/caches.ts";
import type { Store } from "../../store/store.ts";

/** Whether two snapshots differ in the workspace, by more than times and git's own files. */
export async function filesDiffer(store: Store, before: Hash, after: Hash): Promise<boolean> {
  const { trees } = store;
  if (before === after) return false;
  const workspaces = [await trees.subtree(before, "workspace"), await trees.subtree(after, "workspace")] as const;
  return contentDiffers(store, ...workspaces);
}

/** Running a package is enough to leave caches in its folder. */
export function differsBeyondCaches(store: Store, { before, after }: TreeChange): Promise<boolean> {
  if (asLeaf(before) ?? asLeaf(after)) return Promise.resolve(!sameContent(before, after));
  return contentDiffers(store, subtreeOf(before), subtreeOf(after), CACHE);
}

export async function contentDiffers(
  { trees }: Store,
  before: Hash,
  after: Hash,
  skipped = /^\.git$/,
): Promise<boolean> {
  const counts = ({ path }: TreeChange) => !skipped.test(posix.basename(path));
  for await (const change of trees.diff(before, after, counts)) {
    if (counts(change) && !sameContent(change.before, change.after)) return true;
  }
  return false;
}

/** Empty for anything but a file of a size that text has. */
export async function textOf({ blobs }: Store, entry: TreeEntry | undefined): Promise<string> {
  return entry?.type === "file" && entry.size <= MAX_TEXT_BYTES ? (await blobs.read(entry.hash)).toString() : "";
}
