import { sameContent, type TreeChange, type TreeEntry } from "../../core/tree.ts";
import { asLeaf, subtreeOf } from "../../store/blobs/trees.ts";
import { MAX_TEXT_BYTES } from "../../store/diff/lines.ts";
import { CACHE } from "../../store/ecosystems/caches.ts";
import type { Store } from "../../store/store.ts";
import { contentDiffers } from "../../store/trace/comparison.ts";

/** Running a package is enough to leave caches in its folder. */
export function differsBeyondCaches(store: Store, { before, after }: TreeChange): Promise<boolean> {
  if (asLeaf(before) ?? asLeaf(after)) return Promise.resolve(!sameContent(before, after));
  return contentDiffers(store, subtreeOf(before), subtreeOf(after), CACHE);
}

/** Empty for anything but a file of a size that text has. */
export async function textOf({ blobs }: Store, entry: TreeEntry | undefined): Promise<string> {
  return entry?.type === "file" && entry.size <= MAX_TEXT_BYTES ? (await blobs.read(entry.hash)).toString() : "";
}
