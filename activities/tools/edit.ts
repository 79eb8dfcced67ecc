import { toBytePath } from "../../core/tree.ts";

export type Edit = { content: Buffer; line: number } | { problem: string };

/**
 * Replaces the one place where `old` stands. It works on bytes, so nothing else changes whatever the file's encoding.
 * Models write LF, so a line break in `old` also matches CRLF, and `new` gets the line breaks of the text it replaces.
 */
export function replaceOnce(file: Buffer, change: { old: string; new: string }): Edit {
  const content = file.toString("latin1");
  const [old, replacement] = [toBytePath(change.old), toBytePath(change.new)];
  if (old === replacement) return { problem: "`old` and `new` are the same." };

  // An `old` with a CR in it was written with line endings in mind, and is taken as it is.
  const isLiteral = old.includes("\r");
  const searched = isLiteral ? content : content.replaceAll("\r\n", "\n");
  const found = searched.indexOf(old);
  if (found < 0)
    return { problem: "`old` is not in it. Read the file, and copy the text exactly, with its indentation." };
  const lineAt = (index: number) => searched.slice(0, index).split("\n").length;
  const again = searched.indexOf(old, found + 1);
  if (again >= 0) {
    return {
      problem: `\`old\` is there more than once (lines ${lineAt(found)} and ${lineAt(again)}). Give more of the text around it.`,
    };
  }
  const spliced = (start: number, end: number, text: string) => ({
    content: Buffer.from(content.slice(0, start) + text + content.slice(end), "latin1"),
    line: lineAt(found),
  });
  if (isLiteral) return spliced(found, found + old.length, replacement);
  // A `new` with a CR in it is also written as it is.
  if (replacement.includes("\r")) {
    return spliced(offsetIn(content, found), offsetIn(content, found + old.length), replacement);
  }

  // What `old` and `new` share at either end is left alone, which keeps mixed line endings as they were.
  const { prefix, suffix } = sharedEnds(old, replacement);
  const start = offsetIn(content, found + prefix);
  const lineEnd = content.indexOf("\n", start);
  const usesCrlf = content[(lineEnd < 0 ? content.lastIndexOf("\n") : lineEnd) - 1] === "\r";
  const middle = replacement.slice(prefix, replacement.length - suffix);
  return spliced(
    start,
    offsetIn(content, found + old.length - suffix),
    usesCrlf ? middle.replaceAll("\n", "\r\n") : middle,
  );
}

function sharedEnds(a: string, b: string): { prefix: number; suffix: number } {
  const shortest = Math.min(a.length, b.length);
  let [prefix, suffix] = [0, 0];
  while (prefix < shortest && a[prefix] === b[prefix]) prefix++;
  while (prefix + suffix < shortest && a.at(-1 - suffix) === b.at(-1 - suffix)) suffix++;
  return { prefix, suffix };
}

/** The offset in `content` that `count` characters reach, where a CRLF counts as one. */
function offsetIn(content: string, count: number): number {
  let offset = 0;
  for (let seen = 0; seen < count; seen++) offset += content.startsWith("\r\n", offset) ? 2 : 1;
  return offset;
}
