import { type BigIntStats, closeSync, constants, openSync, readFileSync, readlinkSync } from "node:fs";
import type { BytePath, TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { INLINE_BYTES } from "../blobs/hash.ts";
import type { LeafEntry } from "../blobs/trees.ts";

/** The last two matter if the file was swapped for a link or a FIFO since its stat. */
const READ_FLAGS = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;

export function attributesOf(name: BytePath, stats: BigIntStats): Pick<TreeEntry, "name" | "mode" | "mtimeMicros"> {
  const micros = stats.mtimeNs / 1000n - (stats.mtimeNs % 1000n < 0n ? 1n : 0n);
  return { name, mode: Number(stats.mode) & 0o7777, mtimeMicros: Number(micros) };
}

/** Text that changes whenever the file does, except within one tick of the file system's clock. */
export function stampOf(stats: BigIntStats): string {
  return `${stats.ino}/${stats.size}/${stats.mtimeNs}/${stats.ctimeNs}`;
}

/** Stores the link or regular file at `absolute`. */
export async function storeLeaf(
  batch: BlobBatch,
  leaf: { absolute: Buffer; name: BytePath; stats: BigIntStats; signal?: AbortSignal },
): Promise<LeafEntry> {
  const { absolute, stats } = leaf;
  const attributes = attributesOf(leaf.name, stats);
  if (stats.isSymbolicLink()) return { type: "link", ...attributes, target: readlinkSync(absolute, "latin1") };
  if (stats.size > INLINE_BYTES) {
    return { type: "file", ...attributes, ...(await batch.putStream(openSync(absolute, READ_FLAGS), leaf.signal)) };
  }
  const content = readRegularFile(absolute);
  return { type: "file", ...attributes, hash: await batch.put(content), size: content.length };
}

export function readRegularFile(absolute: Buffer): Buffer {
  const fd = openSync(absolute, READ_FLAGS);
  try {
    return readFileSync(fd);
  } finally {
    closeSync(fd);
  }
}
