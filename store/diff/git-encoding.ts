import { createHash } from "node:crypto";
import { pipeline } from "node:stream";
import { createDeflate } from "node:zlib";
import { pathBytes } from "../../core/tree.ts";
import type { Blobs } from "../blobs/blobs.ts";
import type { LeafEntry } from "../blobs/trees.ts";

const BASE85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/** A line's first letter says how many bytes it holds. */
const LINE_LENGTHS = BASE85.slice(10, 62);

/** `git apply` checks a binary file against these. */
export async function gitObjectId(blobs: Blobs, entry: LeafEntry | undefined): Promise<string> {
  if (entry === undefined) return "0".repeat(40);
  const digest = createHash("sha1").update(`blob ${sizeOf(entry)}\0`);
  for await (const chunk of contentOf(blobs, entry)) digest.update(chunk);
  return digest.digest("hex");
}

/** A whole file as one hunk of a binary patch, streamed. */
export async function* binaryHunk(blobs: Blobs, entry: LeafEntry | undefined): AsyncGenerator<string> {
  yield `literal ${sizeOf(entry)}\n`;
  // The pipeline's errors come out of the loop.
  const deflated: AsyncIterable<Buffer> = pipeline(contentOf(blobs, entry), createDeflate(), () => {});
  let rest = Buffer.alloc(0);
  for await (const chunk of deflated) {
    rest = Buffer.concat([rest, chunk]);
    let lines = "";
    for (; rest.length > LINE_LENGTHS.length; rest = rest.subarray(LINE_LENGTHS.length)) {
      lines += encodeLine(rest.subarray(0, LINE_LENGTHS.length));
    }
    yield lines;
  }
  yield `${encodeLine(rest)}\n`;
}

function encodeLine(bytes: Buffer): string {
  const padded = bytes.length % 4 === 0 ? bytes : Buffer.concat([bytes], Math.ceil(bytes.length / 4) * 4);
  let line = LINE_LENGTHS.charAt(bytes.length - 1);
  for (let at = 0; at < padded.length; at += 4) {
    const word = padded.readUInt32BE(at);
    for (let unit = 85 ** 4; unit >= 1; unit /= 85) line += BASE85.charAt(Math.floor(word / unit) % 85);
  }
  return `${line}\n`;
}

function sizeOf(entry: LeafEntry | undefined): number {
  return entry?.type === "file" ? entry.size : (entry?.target.length ?? 0);
}

async function* contentOf(blobs: Blobs, entry: LeafEntry | undefined): AsyncGenerator<Buffer> {
  if (entry?.type === "file") yield* blobs.chunks(entry);
  else if (entry) yield pathBytes(entry.target);
}
