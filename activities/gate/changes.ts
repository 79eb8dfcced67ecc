import type { Hash } from "../../core/json.ts";
import { sameContent, type TreeChange, type TreeEntry } from "../../core/tree.ts";
import { MAX_TEXT_BYTES } from "../../store/files/lines.ts";
import type { Store } from "../../store/store.ts";

/** Whether two snapshots differ in the workspace, by more than times and git's own files. */
export async function filesDiffer({ trees }: Store, before: Hash, after: Hash): Promise<boolean> {
  if (before === after) return false;
  const workspaces = [await trees.subtree(before, "workspace"), await trees.subtree(after, "workspace")] as const;
  return contentDiffers({ trees }, ...workspaces);
}

export async function contentDiffers({ trees }: Pick<Store, "trees">, before: Hash, after: Hash): Promise<boolean> {
  const counts = ({ path }: TreeChange) => !/(^|\/)\.git$/.test(path);
  for await (const change of trees.diff(before, after, counts)) {
    if (counts(change) && !sameContent(change.before, change.after)) return true;
  }
  return false;
}

/** Empty for anything but a file of a size that text has. */
export async function textOf({ blobs }: Store, entry: TreeEntry | undefined): Promise<string> {
  return entry?.type === "file" && entry.size <= MAX_TEXT_BYTES ? (await blobs.read(entry.hash)).toString() : "";
}
