import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import { pipeline } from "node:stream";
import { createDeflate } from "node:zlib";
import { type BytePath, displayPath, pathBytes } from "../../core/tree.ts";
import type { Blobs } from "../blobs/blobs.ts";
import type { LeafEntry } from "../blobs/trees.ts";
import type { Store } from "../store.ts";
import { diffLines, type Edit, readText, splitLines } from "./lines.ts";
import { type Comparison, type LeafChange, selectChanges } from "./select.ts";

const CONTEXT_LINES = 3;

const BASE85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/** A line's first letter says how many bytes it holds. */
const LINE_LENGTHS = BASE85.slice(10, 62);

export interface Changes {
  files: { path: string; status: "added" | "modified" | "deleted"; binary: boolean; added: number; removed: number }[];
  /** Ignored files, summed up under the outermost ignored path. */
  skipped: { path: string; files: number }[];
}

interface TextDiff {
  older: string[];
  newer: string[];
  edits: Edit[];
}

export async function listChanges(store: Store, comparison: Comparison): Promise<Changes> {
  const selection = await selectChanges(store, comparison);
  const files: Changes["files"] = [];
  for (const change of selection.files) files.push(summaryOf(change, await diffText(store, change)));
  return { files, skipped: selection.skipped.map(({ path, files }) => ({ path, files })) };
}

/** One file's change, for a reader. */
export async function readChange(store: Store, change: LeafChange) {
  const diff = await diffText(store, change);
  const hunks = diff ? groupIntoHunks(diff.edits).map((edits) => hunk({ ...diff, edits })) : [];
  const [before, after] = [change.before, change.after].map((entry) => entry && gitMode(entry));
  const isPlain = [before, after].every((mode) => mode === undefined || mode === "100644");
  return {
    ...summaryOf(change, diff),
    modes: isPlain ? undefined : { before, after },
    hunks: Buffer.from(hunks.join(""), "latin1").toString(),
  };
}

function summaryOf({ path, before, after }: LeafChange, diff: TextDiff | undefined): Changes["files"][number] {
  const total = (count: (edit: Edit) => number) => diff?.edits.reduce((sum, edit) => sum + count(edit), 0) ?? 0;
  return {
    path: displayPath(path),
    status: before ? (after ? "modified" : "deleted") : "added",
    binary: diff === undefined,
    added: total((edit) => edit.newEnd - edit.newStart),
    removed: total((edit) => edit.end - edit.start),
  };
}

/** A patch for `git apply`. With `forReading`, it only says of binary files that they differ. */
export async function* renderPatch(
  store: Store,
  comparison: Comparison,
  options: { forReading?: boolean } = {},
): AsyncIterable<Buffer> {
  for (const change of (await selectChanges(store, comparison)).files) {
    const changesType = change.before && change.after && change.before.type !== change.after.type;
    const parts = changesType
      ? [
          { ...change, after: undefined },
          { ...change, before: undefined },
        ]
      : [change];
    for (const part of parts) {
      for await (const text of filePatch(store, part, options)) yield Buffer.from(text, "latin1");
    }
  }
}

async function* filePatch(store: Store, change: LeafChange, options: { forReading?: boolean }): AsyncGenerator<string> {
  const { path, before, after } = change;
  const [oldMode, newMode] = [before && gitMode(before), after && gitMode(after)];
  const sameBytes = before?.type === "file" && after?.type === "file" && before.hash === after.hash;
  if (sameBytes && oldMode === newMode) return;

  const [oldName, newName] = [quote(`a/${path}`), quote(`b/${path}`)];
  yield `diff --git ${oldName} ${newName}\n`;
  if (!before) yield `new file mode ${newMode}\n`;
  else if (!after) yield `deleted file mode ${oldMode}\n`;
  else if (oldMode !== newMode) yield `old mode ${oldMode}\nnew mode ${newMode}\n`;
  if (sameBytes) return;

  const diff = await diffText(store, change);
  const ids = await Promise.all([before, after].map((entry) => gitObjectId(store.blobs, entry)));
  const shownIds = diff || options.forReading ? ids.map((id) => id.slice(0, 12)) : ids;
  yield `index ${shownIds.join("..")}${oldMode === newMode ? ` ${newMode}` : ""}\n`;
  const [from, to] = [before ? oldName : "/dev/null", after ? newName : "/dev/null"];
  if (diff) {
    // A tab ends a name that holds spaces.
    const ended = (name: string) => (name.includes(" ") ? `${name}\t` : name);
    if (diff.edits.length > 0) yield `--- ${ended(from)}\n+++ ${ended(to)}\n`;
    for (const edits of groupIntoHunks(diff.edits)) yield hunk({ ...diff, edits });
  } else if (options.forReading) {
    yield `Binary files ${from} and ${to} differ\n`;
  } else {
    yield "GIT binary patch\n";
    yield* binaryHunk(store.blobs, after);
    yield* binaryHunk(store.blobs, before);
  }
}

/** Undefined if either side is binary. */
async function diffText(store: Store, { before, after }: LeafChange): Promise<TextDiff | undefined> {
  const [oldText, newText] = await Promise.all(
    [before, after].map(async (entry) =>
      entry?.type === "file" ? readText(store.blobs, entry) : (entry?.target ?? ""),
    ),
  );
  if (oldText === undefined || newText === undefined) return undefined;
  const [older, newer] = [splitLines(oldText), splitLines(newText)];
  return { older, newer, edits: diffLines(older, newer) };
}

export function groupIntoHunks(edits: Edit[]): Edit[][] {
  const hunks: Edit[][] = [];
  for (const edit of edits) {
    const last = hunks.at(-1);
    if (last && edit.start - (last.at(-1)?.end ?? 0) <= 2 * CONTEXT_LINES) last.push(edit);
    else hunks.push([edit]);
  }
  return hunks;
}

export function hunk({ older, newer, edits }: TextDiff): string {
  const [first, last] = [edits[0], edits.at(-1)];
  if (!first || !last) return "";
  const lead = Math.min(CONTEXT_LINES, first.start);
  const trail = Math.min(CONTEXT_LINES, older.length - last.end);
  const range = (start: number, end: number) => `${start === end ? start : start + 1},${end - start}`;
  const marked = (mark: string, lines: string[]) =>
    lines.map((line) => mark + (line.endsWith("\n") ? line : `${line}\n\\ No newline at end of file\n`)).join("");

  let position = first.start - lead;
  let text = `@@ -${range(position, last.end + trail)} +${range(first.newStart - lead, last.newEnd + trail)} @@\n`;
  for (const { start, end, newStart, newEnd } of edits) {
    text += marked(" ", older.slice(position, start));
    text += marked("-", older.slice(start, end)) + marked("+", newer.slice(newStart, newEnd));
    position = end;
  }
  return text + marked(" ", older.slice(position, position + trail));
}

function gitMode(entry: LeafEntry): string {
  if (entry.type === "link") return "120000";
  return entry.mode & 0o100 ? "100755" : "100644";
}

/** Readable names stay as they are, in any script. Git misreads a space after a slash or at the end, unquoted. */
function quote(path: BytePath): string {
  if (isUtf8(pathBytes(path)) && !/[\p{C}"\\]|\/ | $/u.test(displayPath(path))) return path;
  const escape = (byte: string) => `\\${byte.charCodeAt(0).toString(8).padStart(3, "0")}`;
  return `"${path.replace(/["\\]/g, "\\$&").replace(/[^ -~]/g, escape)}"`;
}

/** `git apply` checks a binary file against these. */
async function gitObjectId(blobs: Blobs, entry: LeafEntry | undefined): Promise<string> {
  if (entry === undefined) return "0".repeat(40);
  const digest = createHash("sha1").update(`blob ${sizeOf(entry)}\0`);
  for await (const chunk of contentOf(blobs, entry)) digest.update(chunk);
  return digest.digest("hex");
}

/** A whole file as one hunk of a binary patch, streamed. */
async function* binaryHunk(blobs: Blobs, entry: LeafEntry | undefined): AsyncGenerator<string> {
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
