import { clip } from "../../core/text.ts";

const MAX_LINES = 40;
const MAX_LENGTH = 4000;
/** Bounds the work on a huge file. */
const MAX_COMPARISONS = 500_000;
const LEAST_LIKENESS = 0.4;
/** Of a line that only one side has, in words. */
const GAP_COST = 0.5;

interface Match {
  score: number;
  start: number;
}

/** The lines of `content` that `wanted` was most likely meant to be, if any are close. */
export function nearestText(content: string, wanted: string): { line: number; text: string } | undefined {
  const lines = content.split(/\r?\n/);
  const sought = wanted.trim().split(/\r?\n/);
  const compared = sought.slice(0, Math.min(MAX_LINES, Math.ceil(MAX_COMPARISONS / lines.length))).map(wordsOf);
  const least = LEAST_LIKENESS * compared.reduce((sum, words) => sum + words.size, 0);
  // An alignment: for each count of wanted lines, the best run of lines up to here that matches them.
  let matches: Match[] = [];
  let best = { score: 0, start: 0, end: 0 };
  for (const [index, line] of lines.entries()) {
    const words = wordsOf(line);
    const fresh = { score: 0, start: index };
    const before = matches;
    matches = [];
    for (const [count, each] of compared.entries()) {
      const [paired, skipping, lacking] = [before[count - 1] ?? fresh, before[count] ?? fresh, matches.at(-1) ?? fresh];
      const options = [
        fresh,
        { ...paired, score: paired.score + likeness(words, each) },
        { ...skipping, score: skipping.score - GAP_COST },
        { ...lacking, score: lacking.score - GAP_COST },
      ];
      const match = options.reduce((a, b) => (b.score > a.score ? b : a));
      matches.push(match);
      if (match.score > best.score) best = { ...match, end: index + sought.length - count };
    }
  }
  if (best.score === 0 || best.score < least) return undefined;
  const start = Math.max(Math.min(best.start, best.end - sought.length), 0);
  return { line: start + 1, text: clip(lines.slice(start, best.end).join("\n"), MAX_LENGTH) };
}

function wordsOf(line: string): Set<string> {
  return new Set(line.slice(0, MAX_LENGTH).match(/[\p{L}\p{N}]+|\S/gu));
}

/** How many of the wanted words a line has, less a little for each other word. */
function likeness(line: Set<string>, wanted: Set<string>): number {
  let shared = 0;
  for (const word of wanted) if (line.has(word)) shared++;
  return shared === 0 ? 0 : shared - (line.size - shared) / (2 * line.size);
}
