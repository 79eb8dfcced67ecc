/** Keeps the start and the end, where a long output says the most. */
export function clip(text: string, maxLength: number): string {
  if (text.length <= maxLength) return text;
  const half = Math.floor(maxLength / 2);
  const start = text.slice(0, half).replace(/\p{Cs}$/u, "");
  const end = text.slice(text.length - half).replace(/^\p{Cs}/u, "");
  return `${start}\n[${text.length - start.length - end.length} characters left out]\n${end}`;
}

/** One short line with no control character, fit for a list, a terminal or Temporal's history. */
export function oneLine(text: string, maxLength = 100): string {
  const characters = Array.from(
    text
      .slice(0, maxLength * 8)
      .replace(/[\s\p{Cc}\p{Cs}\p{Bidi_Control}]+/gu, " ")
      .trim(),
  );
  return characters.length <= maxLength ? characters.join("") : `${characters.slice(0, maxLength - 1).join("")}…`;
}

/** Some programs colour their output even for a pipe, and more do so when CI is set. */
export function withoutColours(text: string): string {
  // oxlint-disable-next-line no-control-regex
  return text.replace(/\u001b(\[[\d;]*m|\(B)/g, "");
}

const CONTROL = /[^\P{Cc}\n\t]|\p{Bidi_Control}/gu;

/** Agents' text and file names must not drive a terminal or reorder a line, so control characters are shown instead. */
export function printable(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(CONTROL, escaped);
}

/** As JSON writes it, so that a JSON document keeps its meaning. */
export function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

export function plural(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** The candidate that `word` is most likely a slip for, if any is close. */
export function closest(word: string, candidates: readonly string[]): string | undefined {
  const scored = candidates.map((candidate) => ({
    candidate,
    edits: editDistance(word.toLowerCase(), candidate.toLowerCase()),
  }));
  return scored.filter(({ edits }) => edits <= Math.min(2, word.length / 2)).sort((a, b) => a.edits - b.edits)[0]
    ?.candidate;
}

function editDistance(a: string, b: string): number {
  if (Math.abs(a.length - b.length) > 2) return Infinity;
  let row = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) {
      next.push(Math.min((next[j] ?? 0) + 1, (row[j + 1] ?? 0) + 1, (row[j] ?? 0) + (a[i] === b[j] ? 0 : 1)));
    }
    row = next;
  }
  return row[b.length] ?? 0;
}

/** The shortest form by which a command finds the run. An id that the owner chose has none. */
export function shortId(id: string): string {
  return /^[\da-f]{8}(-|$)/.test(id) ? id.slice(0, 8) : id;
}

/** One word of a shell command, in quotes only if it needs them. */
export function shellWord(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", String.raw`'\''`)}'`;
}

/** A check's base, such as `main (3f9c2ab)`. */
export function describeBase({ ref, commit }: { ref: string; commit: string }): string {
  return commit.startsWith(ref) ? commit.slice(0, 7) : `${oneLine(ref)} (${commit.slice(0, 7)})`;
}
