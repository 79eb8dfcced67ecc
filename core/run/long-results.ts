import type { Hash } from "../json.ts";
import { clip, plural } from "../text.ts";
import { MAX_RESULT_LENGTH, toolAnswer, toolError, type ToolOutcome } from "./tool-call.ts";

// A result that is too long for the prompt is cut. Its whole text is stored, and `read_file` pages through that as
// through a file. It is in no sandbox, so it outlasts a crash and is there in a fork.

/** Of the text that is stored. Both streams of a command fit. */
export const MAX_UNCUT_LENGTH = 4_000_000;
/** A stored result's longer lines count as several, so that each part of it can be reached. */
const LINE = /[^\n]{1,2000}\n?|\n/gu;
const PREFIX = "result:";

/** The start and the end of a text that may be too long. */
export function clipped(text: string): Pick<ToolOutcome, "text" | "uncut"> {
  return text.length <= MAX_RESULT_LENGTH ? { text } : { text: clip(text, MAX_RESULT_LENGTH), uncut: text };
}

/** What `read_file` takes as the path of a stored result. */
export function resultPath(uncut: Hash): string {
  return PREFIX + uncut.slice(0, 8);
}

export function isResultPath(path: string): boolean {
  return new RegExp(`^${PREFIX}[\\da-f]{8}$`).test(path);
}

/** For a model that has no `read_file`. */
export const ASK_FOR_LESS = "[To see what is left out, ask for less at a time.]";

export function readOnNote(uncut: Hash, offset: number): string {
  return `[To read what is left out, call read_file with path "${resultPath(uncut)}" and offset ${offset}.]`;
}

export function linesOfResult(uncut: string): string[] {
  return uncut.match(LINE) ?? [];
}

/** The first line of a result that `shown` does not have whole. */
export function firstLineCut(uncut: string, shown: string): number {
  let start = 0;
  for (const [index, line] of linesOfResult(uncut).entries()) {
    if (!shown.startsWith(line, start)) return index + 1;
    start += line.length;
  }
  return 1;
}

/** As many of the wanted lines as fit in one result. */
export function pageOf(
  lines: string[],
  { path, offset = 1, limit = Infinity }: { path: string; offset?: number; limit?: number },
): ToolOutcome {
  const [first] = lines.slice(offset - 1, offset);
  if (first === undefined) return toolError(`${path} has only ${plural(lines.length, "line")}.`);
  let [text, last] = [first, offset];
  for (const line of lines.slice(offset, offset - 1 + limit)) {
    if (text.length + line.length > MAX_RESULT_LENGTH) break;
    text += line;
    last++;
  }
  const shown = clipped(text);
  // The mark of a cut inside a line also lets a sensitive value that it splits be masked.
  const lead = lines[offset - 2]?.endsWith("\n") === false ? "…" : "";
  const end = text.endsWith("\n") ? "" : "…\n";
  const note = `${end}[Lines ${offset} to ${last} of ${lines.length}. Read on with offset ${last + 1}.]`;
  return { ...toolAnswer(lead + shown.text + (last < lines.length ? note : "")), uncut: shown.uncut };
}
