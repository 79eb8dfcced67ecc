import { chmodSync, lstatSync, readdirSync } from "node:fs";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import { unlessCode } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { type BytePath, joinPath, pathBytes, toBytePath } from "../../core/tree.ts";
import type { Trees } from "../../store/blobs/trees.ts";

// `rm -rf` fails on a folder that its owner may not write or enter, as in Go's module cache. So a copy that is not in
// use has such folders unlocked, and gets their modes back before it is used again.

const OWNER = 0o700;

/** Paths and modes, a folder before those in it. */
export const LockedFolders = z.array(z.tuple([z.string(), z.number()]));
export type LockedFolders = z.infer<typeof LockedFolders>;

export function unlockFolders(root: string, folders: LockedFolders): void {
  for (const [path, mode] of folders) setMode(root, path, mode | OWNER);
}

export function lockFolders(root: string, folders: LockedFolders): void {
  for (const [path, mode] of folders.toReversed()) setMode(root, path, mode);
}

function setMode(root: string, path: BytePath, mode: number): void {
  // The copy may have been trimmed, or be locked already.
  unlessCode(["ENOENT", "EACCES"], () => chmodSync(pathBytes(`${toBytePath(root)}/${path}`), mode));
}

/** Unlocks all under a folder that nothing else uses, and says what it was. */
export function findAndUnlock(root: string, parent: BytePath = ""): LockedFolders {
  const absolute = (path: BytePath) => pathBytes(`${toBytePath(root)}/${path}`);
  return readdirSync(absolute(parent), { encoding: "buffer", withFileTypes: true }).flatMap((entry) => {
    if (!entry.isDirectory()) return [];
    const path = joinPath(parent, entry.name.toString("latin1"));
    const mode = lstatSync(absolute(path)).mode & 0o7777;
    const own: LockedFolders = (mode & OWNER) === OWNER ? [] : [[path, mode]];
    unlockFolders(root, own);
    return own.concat(findAndUnlock(root, path));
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
