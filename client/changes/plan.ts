import { lstatSync, readdirSync } from "node:fs";
import { errorCode } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import {
  type BytePath,
  displayPath,
  joinPath,
  pathBytes,
  sameContent,
  toBytePath,
  type TreeEntry,
  unreadEntry,
} from "../../core/tree.ts";
import { asDirectory, asLeaf, subtreeOf } from "../../store/blobs/trees.ts";
import { type Conflict, mergeTrees } from "../../store/diff/merge.ts";
import { attributesOf, storeLeaf } from "../../store/files/leaf.ts";
import { stampOf } from "../../store/files/scan.ts";
import type { Store } from "../../store/store.ts";

export interface Written {
  /** A folder is listed, with a final slash, only when no file in it accounts for its change. */
  path: string;
  status: "added" | "modified" | "merged" | "deleted";
}

/** How a folder of the user's is to change. The two trees hold only the paths concerned. */
export interface Plan {
  directory: string;
  before: Hash;
  after: Hash;
  /** Of the files in `before`, to notice an edit between the plan and the write. */
  stamps: Map<BytePath, string>;
  written: Written[];
  conflicts: Conflict[];
}

/** Works out how to make the change from one tree to another in a folder that may match neither. It writes nothing there. */
export async function planChange(store: Store, directory: string, change: { from: Hash; to: Hash }): Promise<Plan> {
  const { tree: before, stamps } = await readChangedPaths(store, directory, change);
  const merge = await mergeTrees(store, { base: change.from, ours: before, theirs: change.to });
  const written: Written[] = [];
  for await (const { path, before: old, after: next } of store.trees.diff(before, merge.tree)) {
    const note = (shown: BytePath, from: unknown, to: unknown) => {
      const changed = merge.combined.has(path) ? "merged" : "modified";
      written.push({ path: displayPath(shown), status: from ? (to ? changed : "deleted") : "added" });
    };
    if (!sameContent(asLeaf(old), asLeaf(next))) note(path, asLeaf(old), asLeaf(next));
    const [oldFolder, newFolder] = [asDirectory(old), asDirectory(next)];
    if (!sameContent(oldFolder, newFolder) && subtreeOf(old) === subtreeOf(next))
      note(`${path}/`, oldFolder, newFolder);
  }
  return { directory, before, after: merge.tree, stamps, written, conflicts: merge.conflicts };
}

async function readChangedPaths(
  store: Store,
  directory: string,
  change: { from: Hash; to: Hash },
): Promise<{ tree: Hash; stamps: Map<BytePath, string> }> {
  const batch = store.blobs.batch();
  const stamps = new Map<BytePath, string>();
  const absolute = (path: BytePath) => pathBytes(`${toBytePath(directory)}/${path}`);

  async function readDirectory(parent: BytePath, trees: { from: Hash; to: Hash }, mayGo: boolean): Promise<Hash> {
    // The listing decides what exists: where case is ignored, a stat would find `Readme` under `README`.
    const names = new Set(readdirSync(absolute(parent), "latin1"));
    const entries: TreeEntry[] = [];
    for (const { path: name, before, after } of await store.trees.compare(trees.from, trees.to)) {
      if (!names.delete(name)) continue;
      try {
        entries.push(await readEntry(joinPath(parent, name), name, { before, after }));
      } catch (error) {
        if (errorCode(error) !== "EACCES") throw error;
        entries.push(unreadEntry(name));
      }
    }
    return store.trees.write(batch, mayGo ? entries.concat([...names].map(unreadEntry)) : entries);
  }

  async function readEntry(
    path: BytePath,
    name: BytePath,
    { before, after }: { before?: TreeEntry; after?: TreeEntry },
  ): Promise<TreeEntry> {
    const stats = lstatSync(absolute(path), { bigint: true });
    if (stats.isDirectory()) {
      const hash = await readDirectory(path, { from: subtreeOf(before), to: subtreeOf(after) }, !asDirectory(after));
      return { type: "directory", ...attributesOf(name, stats), hash };
    }
    if (!stats.isFile() && !stats.isSymbolicLink()) return unreadEntry(name);
    stamps.set(path, stampOf(stats));
    return storeLeaf(batch, { absolute: absolute(path), name, stats });
  }

  const tree = await readDirectory("", change, false);
  await batch.flush();
  return { tree, stamps };
}
