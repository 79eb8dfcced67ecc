import { statfsSync } from "node:fs";
import { RefusedError } from "../../../core/errors.ts";
import type { Hash } from "../../../core/json.ts";
import type { TreeEntry } from "../../../core/tree.ts";
import type { Trees } from "../../../store/blobs/trees.ts";
import type { Pool } from "./pool.ts";

const BLOCK_BYTES = 4096;
/** Postgres is on the same disk, and stops when it is full. */
const RESERVE_BYTES = 256e6;

/** Makes sure that a directory can move between two trees, if need be by removing the idle ones. */
export async function makeRoom(pool: Pool, trees: Trees, { from, to }: { from: Hash; to: Hash }): Promise<void> {
  let growth = 0;
  for await (const { before, after } of trees.diff(from, to)) growth += bytesOf(after) - bytesOf(before);
  if (growth <= 0) return;
  const needed = growth + RESERVE_BYTES;
  if (freeBytes(pool) < needed) await pool.trim(0);
  if (freeBytes(pool) >= needed) return;
  throw new RefusedError(
    `A copy of the workspace needs ${megabytes(needed)} free in ${pool.directory}, which has ` +
      `${megabytes(freeBytes(pool))}. Free some space, set DROVER_HOME to a larger disk, or list large folders under ` +
      "`exclude` in the task file.",
  );
}

function bytesOf(entry: TreeEntry | undefined): number {
  if (entry === undefined) return 0;
  return entry.type === "file" ? Math.ceil(entry.size / BLOCK_BYTES) * BLOCK_BYTES : BLOCK_BYTES;
}

function freeBytes(pool: Pool): number {
  const { bavail, bsize } = statfsSync(pool.directory);
  return bavail * bsize;
}

function megabytes(bytes: number): string {
  return `${Math.round(bytes / 1e6).toLocaleString("en")} MB`;
}
