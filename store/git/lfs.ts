import type { FileEntry } from "../../core/tree.ts";
import type { Blobs } from "../blobs/blobs.ts";
import type { LeafEntry } from "../blobs/trees.ts";

const POINTER = /^version https:\/\/git-lfs\.github\.com\/spec\/v1\r?\noid sha256:([\da-f]{64})\r?\nsize \d+\r?\n$/;
const POINTER_BYTES = { least: 126, most: 150 };

/** The hash of the content that a file stands for, if it is an LFS pointer. LFS names content as the store does. */
export async function pointedHash(blobs: Blobs, entry: LeafEntry | undefined): Promise<string | undefined> {
  if (entry?.type !== "file" || entry.size < POINTER_BYTES.least || entry.size > POINTER_BYTES.most) return undefined;
  return POINTER.exec((await blobs.read(entry.hash)).toString("latin1"))?.[1];
}

export function pointerTo({ hash, size }: FileEntry): Buffer {
  return Buffer.from(
    size === 0 ? "" : `version https://git-lfs.github.com/spec/v1\noid sha256:${hash}\nsize ${size}\n`,
  );
}
