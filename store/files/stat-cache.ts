import { randomUUID } from "node:crypto";
import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { deserialize, serialize } from "node:v8";
import { sha256 } from "../blobs/hash.ts";
import type { ScanMemo } from "./scan.ts";

const CHECKSUM_LENGTH = 64;

export function statCachePath(key: { home: string; storeId: string; directory: string }): string {
  // The engine's version is in the key because its serialization format is in the file.
  return join(key.home, "stat-cache", sha256(`${key.storeId}\0${key.directory}\0${process.versions.modules}`));
}

/** A cache that is missing or damaged reads as empty. */
export async function readStatCache(path: string): Promise<ScanMemo> {
  const file = await readFile(path).catch(() => Buffer.alloc(0));
  const body = file.subarray(CHECKSUM_LENGTH);
  return file.toString("latin1", 0, CHECKSUM_LENGTH) === sha256(body) ? (deserialize(body) as ScanMemo) : new Map();
}

/** Call it only once the trees that `memo` names are flushed. */
export async function writeStatCache(path: string, memo: ScanMemo): Promise<void> {
  const body = serialize(memo);
  const partial = `${path}.${randomUUID()}`;
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  try {
    await writeFile(partial, [sha256(body), body], { mode: 0o600 });
    await rm(path, { force: true, recursive: true });
    await rename(partial, path);
  } finally {
    await rm(partial, { force: true });
  }
}
