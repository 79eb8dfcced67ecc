import { LRUCache } from "lru-cache";
import type { Hash } from "../../core/json.ts";
import { namesOf } from "../../core/paths.ts";
import { fromRoot } from "../../core/task/folder.ts";
import type { Instruction } from "../../core/task/instructions.ts";
import type { Store } from "../store.ts";
import { type Folder, type Found, readFolder } from "./folder.ts";

/** What lies in these was written by others than the project's owners. */
const FOREIGN = new Set([".git", "node_modules", "site-packages", "dist-packages"]);
/** Links can make a path without end. */
const MAX_DEPTH = 32;

/** A snapshot never changes, so a turn in folders that this process has seen reads nothing from the store. */
const folders = new LRUCache<string, Folder>({
  maxSize: 4_000_000,
  sizeCalculation: ({ children, found }) =>
    found.reduce((sum, { text }) => sum + text.length, 200 + 50 * children.size),
});

/** The instructions that hold for these paths of a snapshot's workspace, each once, and from the root down. */
export async function instructionsFor(store: Store, snapshot: Hash, paths: string[]): Promise<Instruction[]> {
  const all = new Map<string, Instruction>();
  for (const path of paths) {
    const found: Found[] = [];
    const names = namesOf(path).slice(0, MAX_DEPTH);
    for (let place: string | undefined = "."; place !== undefined;) {
      const key = `${snapshot}:${place}`;
      const folder: Folder = folders.get(key) ?? (await readFolder(store, snapshot, place));
      folders.set(key, folder);
      // One file is often a link to another, or a copy of it.
      for (const each of folder.found)
        if (each.holdsFor?.(path) !== false && !found.some(({ hash }) => hash === each.hash)) found.push(each);
      const name = names.shift() ?? "";
      place = folder.children.has(name) && !FOREIGN.has(name) ? fromRoot(place, name) : undefined;
    }
    for (const { kind, source, text } of found) all.set(source, all.get(source) ?? { kind, source, text });
  }
  return [...all.values()];
}
