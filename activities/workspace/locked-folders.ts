import { readdirSync } from "node:fs";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import { unlessCode } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { joinPath, toBytePath } from "../../core/tree.ts";
import type { Trees } from "../../store/blobs/trees.ts";
import { type Folder, holdFolder } from "../../store/files/held-folder.ts";

// `rm -rf` fails on a folder that its owner may not write or enter, as in Go's module cache. So a copy that is not in
// use has such folders unlocked, and gets their modes back before it is used again.

const OWNER = 0o700;

/** Paths and modes, a folder before those in it. */
export const LockedFolders = z.array(z.tuple([z.string(), z.number()]));
export type LockedFolders = z.infer<typeof LockedFolders>;

export function unlockFolders(root: string, folders: LockedFolders): void {
  setModes(
    root,
    folders.map(([path, mode]) => [path, mode | OWNER]),
  );
}

export function lockFolders(root: string, folders: LockedFolders): void {
  setModes(root, folders.toReversed());
}

/** The copy may have been trimmed, or be locked already. */
function setModes(root: string, folders: LockedFolders): void {
  if (folders.length === 0) return;
  using top = unlessCode(["ENOENT"], () => holdFolder(toBytePath(root)));
  for (const [path, mode] of folders)
    unlessCode(["ENOENT", "EACCES"], () => top?.above(path, (parent, name) => parent.setMode(name, mode)));
}

/** Unlocks all under a folder that nothing else uses, and says what it was. */
export function findAndUnlock(root: string): LockedFolders {
  using top = holdFolder(toBytePath(root));
  return unlockAllIn(top);
}

function unlockAllIn(parent: Folder): LockedFolders {
  const entries = parent.at(".", (path) => readdirSync(path, { encoding: "buffer", withFileTypes: true }));
  return entries.flatMap((entry) => {
    if (!entry.isDirectory()) return [];
    const name = entry.name.toString("latin1");
    const mode = Number(parent.stat(name).mode) & 0o7777;
    const isLocked = (mode & OWNER) !== OWNER;
    if (isLocked) parent.setMode(name, mode | OWNER);
    using folder = parent.enter(name);
    const own: LockedFolders = isLocked ? [[folder.path, mode]] : [];
    return own.concat(unlockAllIn(folder));
  });
}

const byTree = new LRUCache<Hash, LockedFolders>({ maxSize: 100_000, sizeCalculation: ({ length }) => length + 1 });

/** It reads only the folders that no earlier tree had. */
export async function lockedIn(trees: Trees, tree: Hash): Promise<LockedFolders> {
  const known = byTree.get(tree);
  if (known) return known;
  const found: LockedFolders = [];
  for (const entry of await trees.list(tree)) {
    if (entry.type !== "directory") continue;
    if ((entry.mode & OWNER) !== OWNER) found.push([entry.name, entry.mode]);
    for (const [path, mode] of await lockedIn(trees, entry.hash)) found.push([joinPath(entry.name, path), mode]);
  }
  byTree.set(tree, found);
  return found;
}
