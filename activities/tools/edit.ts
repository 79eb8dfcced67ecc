import { toBytePath } from "../../core/tree.ts";

export type Edit = { content: Buffer; lines: number[] } | { problem: string; isMiss?: true };

const MAX_NAMED_LINES = 10;

/**
 * Replaces the one place where `old` stands, or with `all` each. It works on bytes, so nothing else changes whatever the
 * file's encoding. Models write LF, so a line break in `old` also matches CRLF, and `new` gets the line breaks of the
 * text it replaces.
 */
export function replaceText(file: Buffer, change: { old: string; new: string; all?: boolean }): Edit {
  const content = file.toString("latin1");
  const [old, replacement] = [toBytePath(change.old), toBytePath(change.new)];
  if (old === replacement) return { problem: "`old` and `new` are the same." };

  // An `old` with a CR in it was written with line endings in mind, and is taken as it is. So is such a `new`.
  const isLiteral = old.includes("\r");
  const isNewLiteral = isLiteral || replacement.includes("\r");
  const searched = isLiteral ? content : content.replaceAll("\r\n", "\n");
  // Two places that overlap make a single edit ambiguous too.
  const places = placesOf(old, searched, change.all ? old.length : 1);
  if (places.length === 0) return { problem: "`old` is not in it.", isMiss: true };
  const lines = linesAt(places, searched);
  if (places.length > 1 && !change.all) {
    return {
      problem: `\`old\` is there more than once (${describeLines(lines)}). Give more of the text around it, or set \`all\`.`,
    };
  }

  // What `old` and `new` share at either end is left alone, which keeps mixed line endings as they were.
  const { prefix, suffix } = isNewLiteral ? { prefix: 0, suffix: 0 } : sharedEnds(old, replacement);
  const middle = replacement.slice(prefix, replacement.length - suffix);
  const needsEndings = !isNewLiteral && middle.includes("\n");
  const offsetOf = isLiteral ? (index: number) => index : offsetsIn(content);
  let [edited, copied] = ["", 0];
  for (const place of places) {
    const start = offsetOf(place + prefix);
    edited += content.slice(copied, start);
    edited += needsEndings && usesCrlf(content, start) ? middle.replaceAll("\n", "\r\n") : middle;
    copied = offsetOf(place + old.length - suffix);
  }
  return { content: Buffer.from(edited + content.slice(copied), "latin1"), lines };
}

/** One number for each place, such as `line 4` or `lines 4, 4, 9`. */
export function describeLines(lines: number[]): string {
  const more = lines.length > MAX_NAMED_LINES ? ` and ${lines.length - MAX_NAMED_LINES} more places` : "";
  return `line${lines.length > 1 ? "s" : ""} ${lines.slice(0, MAX_NAMED_LINES).join(", ")}${more}`;
}

function placesOf(part: string, text: string, stride: number): number[] {
  const places: number[] = [];
  for (let at = text.indexOf(part); at >= 0; at = text.indexOf(part, at + stride)) places.push(at);
  return places;
}

function linesAt(places: number[], text: string): number[] {
  let [line, end] = [1, text.indexOf("\n")];
  return places.map((place) => {
    for (; end >= 0 && end < place; end = text.indexOf("\n", end + 1)) line++;
    return line;
  });
}

function usesCrlf(content: string, offset: number): boolean {
  const lineEnd = content.indexOf("\n", offset);
  return content[(lineEnd < 0 ? content.lastIndexOf("\n") : lineEnd) - 1] === "\r";
}

function sharedEnds(a: string, b: string): { prefix: number; suffix: number } {
  const shortest = Math.min(a.length, b.length);
  let [prefix, suffix] = [0, 0];
  while (prefix < shortest && a[prefix] === b[prefix]) prefix++;
  while (prefix + suffix < shortest && a.at(-1 - suffix) === b.at(-1 - suffix)) suffix++;
  return { prefix, suffix };
}

/** Gives the offset in `content` that a count of characters reaches, where a CRLF counts as one. Counts must not fall. */
function offsetsIn(content: string): (count: number) => number {
  let [offset, seen] = [0, 0];
  return (count) => {
    for (; seen < count; seen++) offset += content.startsWith("\r\n", offset) ? 2 : 1;
    return offset;
  };
}
