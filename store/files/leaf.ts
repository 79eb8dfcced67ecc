import { type BigIntStats, closeSync, fstatSync, openSync, readlinkSync, readSync } from "node:fs";
import type { BytePath, TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { INLINE_BYTES } from "../blobs/hash.ts";
import type { LeafEntry } from "../blobs/trees.ts";
import { changed, closing, READ_FLAGS } from "./held-folder.ts";

/** A link's target, a small file's content, or a large file that is open. */
type Leaf = { target: BytePath } | { content: Buffer } | { fd: number };

/** Does all that needs the path of a link or a regular file. `putLeaf` must follow. */
export function openLeaf(path: Buffer, stats: BigIntStats, smallBytes = INLINE_BYTES): Leaf {
  if (stats.isSymbolicLink()) return { target: readlinkSync(path, "latin1") };
  const { fd, size } = openRegularFile(path);
  return size > smallBytes ? { fd } : { content: closing(fd, () => readUpTo(fd, size)) };
}

export async function putLeaf(
  batch: BlobBatch,
  leaf: Leaf,
  { name, stats, signal }: { name: BytePath; stats: BigIntStats; signal?: AbortSignal },
): Promise<LeafEntry> {
  const attributes = attributesOf(name, stats);
  if ("target" in leaf) return { type: "link", ...attributes, target: leaf.target };
  const stored = await ("fd" in leaf ? batch.putStream(leaf.fd, signal) : batch.putFile(leaf.content));
  return { type: "file", ...attributes, ...stored };
}

/** Stores a link or a regular file of the user's. */
export async function storeLeaf(
  batch: BlobBatch,
  { absolute, ...leaf }: { absolute: Buffer; name: BytePath; stats: BigIntStats },
): Promise<LeafEntry> {
  return putLeaf(batch, openLeaf(absolute, leaf.stats), leaf);
}

export function readRegularFile(absolute: Buffer): Buffer {
  const { fd, size } = openRegularFile(absolute);
  return closing(fd, () => readUpTo(fd, size));
}

export function attributesOf(name: BytePath, stats: BigIntStats): Pick<TreeEntry, "name" | "mode" | "mtimeMicros"> {
  const micros = stats.mtimeNs / 1000n - (stats.mtimeNs % 1000n < 0n ? 1n : 0n);
  return { name, mode: Number(stats.mode) & 0o7777, mtimeMicros: Number(micros) };
}

/** Goes by what it has opened: since an earlier stat, the name may have been given to a FIFO or a far larger file. */
function openRegularFile(path: Buffer): { fd: number; size: number } {
  const fd = openSync(path, READ_FLAGS);
  try {
    const stats = fstatSync(fd);
    return stats.isFile() ? { fd, size: stats.size } : changed();
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

function readUpTo(fd: number, size: number): Buffer {
  const content = Buffer.allocUnsafe(size);
  let filled = 0;
  for (let count = 1; count > 0 && filled < size; filled += count)
    count = readSync(fd, content, filled, size - filled, filled);
  return filled === size ? content : content.subarray(0, filled);
}
