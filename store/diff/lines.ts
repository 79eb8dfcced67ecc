import { diffArrays } from "diff";
import type { FileEntry, TreeEntry } from "../../core/tree.ts";
import type { Blobs } from "../blobs/blobs.ts";
import type { Store } from "../store.ts";

/** A larger file is compared and merged as a whole, like a binary one. */
export const MAX_TEXT_BYTES = 8 * 1024 * 1024;

/** The search for a shortest diff costs edits squared, and up to lines times edits. Counts keep it repeatable. */
const MAX_EDITS = 2500;
const MAX_COMPARISONS = 100_000_000;

/** Lines `[start, end)` of the old text give way to lines `[newStart, newEnd)` of the new. */
export interface Edit {
  start: number;
  end: number;
  newStart: number;
  newEnd: number;
}

/** A file's content with one character for each byte, or undefined if it is binary. */
export async function readText(blobs: Blobs, file: FileEntry): Promise<string | undefined> {
  return file.size > MAX_TEXT_BYTES ? undefined : asText(await blobs.read(file.hash));
}

export function asText(content: Buffer): string | undefined {
  return content.length > MAX_TEXT_BYTES || content.includes(0) ? undefined : content.toString("latin1");
}

/** Each line keeps its ending, so joining them gives the same bytes. */
export function splitLines(text: string): string[] {
  return text.match(/[^\n]*\n|[^\n]+/g) ?? [];
}

/** Always correct. When the shortest diff would cost too much, all between the first and last change is one edit. */
export function diffLines(older: string[], newer: string[]): Edit[] {
  let first = 0;
  let [end, newEnd] = [older.length, newer.length];
  while (first < end && first < newEnd && older[first] === newer[first]) first++;
  while (first < end && first < newEnd && older[end - 1] === newer[newEnd - 1]) [end, newEnd] = [end - 1, newEnd - 1];

  const edits: Edit[] = [];
  let [start, newStart] = [first, first];
  const keep = (line: number, newLine: number) => {
    if (line > start || newLine > newStart) edits.push({ start, end: line, newStart, newEnd: newLine });
    [start, newStart] = [line + 1, newLine + 1];
  };
  for (const [line, newLine] of commonLines(older.slice(first, end), newer.slice(first, newEnd))) {
    keep(first + line, first + newLine);
  }
  keep(end, newEnd);
  return edits;
}

function* commonLines(older: string[], newer: string[]): Generator<[number, number]> {
  // A line that the other side lacks cannot match. Leaving those out makes most large diffs small ones.
  const candidates = (lines: string[], other: Set<string>) => {
    const numbers: number[] = [];
    return { numbers, lines: lines.filter((line, number) => other.has(line) && numbers.push(number)) };
  };
  const [left, right] = [candidates(older, new Set(newer)), candidates(newer, new Set(older))];
  const maxEditLength = Math.min(MAX_EDITS, Math.ceil(MAX_COMPARISONS / (left.lines.length + right.lines.length)));
  let [leftAt, rightAt] = [0, 0];
  for (const { added, removed, count } of diffArrays(left.lines, right.lines, { maxEditLength }) ?? []) {
    if (added) rightAt += count;
    else if (removed) leftAt += count;
    else for (let n = 0; n < count; n++) yield [left.numbers[leftAt++] ?? 0, right.numbers[rightAt++] ?? 0];
  }
}

/** As in git, edits that overlap or touch are a conflict, unless they come to the same. The line is the base's. */
export function mergeText(texts: { base: string; ours: string; theirs: string }): { text: string } | { line: number } {
  const base = splitLines(texts.base);
  const sides = [splitLines(texts.ours), splitLines(texts.theirs)];
  const edits = sides.flatMap((lines) => diffLines(base, lines).map((edit) => ({ ...edit, lines })));

  const regions: { start: number; end: number; edits: typeof edits }[] = [];
  for (const edit of edits.sort((a, b) => a.start - b.start)) {
    const last = regions.at(-1);
    if (last && edit.start <= last.end) {
      last.end = Math.max(last.end, edit.end);
      last.edits.push(edit);
    } else {
      regions.push({ start: edit.start, end: edit.end, edits: [edit] });
    }
  }

  let text = "";
  let position = 0;
  for (const { start, end, edits } of regions) {
    const versions = sides.flatMap((lines) => {
      const own = edits.filter((edit) => edit.lines === lines);
      const [first, last] = [own[0], own.at(-1)];
      return first && last
        ? lines.slice(first.newStart - (first.start - start), last.newEnd + (end - last.end)).join("")
        : [];
    });
    if (new Set(versions).size > 1) return { line: start + 1 };
    text += base.slice(position, start).join("") + versions[0];
    position = end;
  }
  return { text: text + base.slice(position).join("") };
}

/** Empty for anything but a file of a size that text has. */
export async function textOf({ blobs }: Store, entry: TreeEntry | undefined): Promise<string> {
  return entry?.type === "file" && entry.size <= MAX_TEXT_BYTES ? (await blobs.read(entry.hash)).toString() : "";
}
