import { existsSync, readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Hash } from "../../core/json.ts";
import { readStatCache } from "../files/stat-cache.ts";
import type { Store } from "../store.ts";
import { pagesOf } from "./marks.ts";

export const DAY_MS = 86_400_000;

export interface Leftover {
  name: string;
  path: string;
  size: number;
}

/** This machine's files of which the store has no more need. One that is younger than `graceMs` may be in use. */
export async function findLeftovers(
  { blobs }: Store,
  { home, graceMs }: { home: string; graceMs: number },
): Promise<Leftover[]> {
  const found = filesIn(blobs.directory, graceMs).filter(({ name }) => name.startsWith("partial-"));
  for (const cache of filesIn(join(home, "stat-cache"), graceMs)) {
    const top: Hash | undefined = (await readStatCache(cache.path)).get("")?.tree;
    if (top === undefined || !(await blobs.has(top))) found.push(cache);
  }
  // Each says of one blob that it names its workspace's path, and is written before that blob is.
  for (const marks of pagesOf(filesIn(join(home, "relocated"), DAY_MS))) {
    const missing = await blobs.missing(marks.map(({ name }) => name));
    found.push(...marks.filter(({ name }) => missing.has(name)));
  }
  return found;
}

export function removeLeftovers(leftovers: Leftover[]): void {
  for (const { path } of leftovers) rmSync(path, { force: true });
}

function filesIn(directory: string, ageMs: number): Leftover[] {
  return (existsSync(directory) ? readdirSync(directory) : []).flatMap((name) => {
    const path = join(directory, name);
    const stats = statSync(path, { throwIfNoEntry: false });
    return stats?.isFile() && stats.mtimeMs < Date.now() - ageMs ? { name, path, size: stats.size } : [];
  });
}
