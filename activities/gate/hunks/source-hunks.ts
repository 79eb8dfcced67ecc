import { posix } from "node:path";
import type { Hunk, HunkReport } from "../../../core/gate/hunks.ts";
import { clip } from "../../../core/text.ts";
import { type BytePath, displayPath } from "../../../core/tree.ts";
import type { BlobBatch } from "../../../store/blobs/blobs.ts";
import type { LeafEntry } from "../../../store/blobs/trees.ts";
import { diffLines, readText, splitLines } from "../../../store/diff/lines.ts";
import { groupIntoHunks, hunk as renderHunk } from "../../../store/diff/patch.ts";
import { type LeafChange, selectChanges } from "../../../store/diff/select.ts";
import type { Store } from "../../../store/store.ts";
import { comparisonFrom } from "../../../store/trace/comparison.ts";
import type { Position } from "../../../store/trace/steps.ts";
import { isTestPath, LOCK_FILE } from "../protection/paths.ts";
import { withTestsOf } from "../runners/index.ts";
import { differsInCommentsOnly, isProse } from "./prose.ts";

const MAX_DIFF_LENGTH = 20_000;

export interface SourceHunk {
  shown: Omit<Hunk, "outcome">;
  path: BytePath;
  /** Its file as it is without it. */
  takenBack(batch: BlobBatch): Promise<LeafEntry | undefined>;
}

type Skipped = HunkReport["skipped"];

/** The hunks of a run's diff that tests could hold. */
export async function sourceHunks(
  store: Store,
  position: Position,
): Promise<{ hunks: SourceHunk[]; skipped: Skipped }> {
  const { files } = await selectChanges(store, await comparisonFrom(store, position, position.state.origin.tree));
  const [hunks, skipped]: [SourceHunk[], Skipped] = [[], []];
  for (const change of files) {
    const path = displayPath(change.path);
    const found = reasonToSkip(path) ?? (await hunksOf(store, change));
    if (typeof found === "string") skipped.push({ path, reason: found });
    else hunks.push(...found);
  }
  return { hunks, skipped };
}

function reasonToSkip(path: string): Skipped[number]["reason"] | undefined {
  const name = posix.basename(path);
  if (isTestPath(path) || name === "conftest.py") return "test";
  return isProse(path) ? "prose" : LOCK_FILE.test(name) ? "lock file" : undefined;
}

async function hunksOf(
  { blobs }: Store,
  { path, before, after }: LeafChange,
): Promise<SourceHunk[] | "test" | "prose"> {
  const file = { path: displayPath(path), status: before ? (after ? "modified" : "deleted") : "added" } as const;
  const [older, newer] = await Promise.all(
    [before, after].map(async (entry) => (entry?.type === "file" ? readText(blobs, entry) : (entry?.target ?? ""))),
  );
  const whole = (shown: Pick<Hunk, "lines" | "diff"> = { diff: "" }) => [
    { shown: { ...file, ...shown }, path, takenBack: () => Promise.resolve(before) },
  ];
  if (older === undefined || newer === undefined || older === newer) return whole();
  if (before?.type !== "file" || after?.type !== "file") {
    const { lines, diff } = splitIntoHunks(older, newer)[0] ?? { diff: "" };
    return whole({ lines: after && lines, diff });
  }
  // Tests that lie among the source stay as they are now.
  const source = withTestsOf(file.path, older, newer) ?? older;
  const hunks = splitIntoHunks(source, newer).filter(
    ({ without }) => !differsInCommentsOnly(file.path, without(), newer),
  );
  if (hunks.length === 0) return source === older ? "prose" : "test";
  return hunks.map(({ lines, diff, without }) => ({
    shown: { ...file, lines, diff },
    path,
    takenBack: async (batch) => ({ ...after, ...(await batch.putFile(Buffer.from(without(), "latin1"))) }),
  }));
}

/** As `drover diff` groups them. The texts have one character for each byte. */
export function splitIntoHunks(oldText: string, newText: string) {
  const [older, newer] = [splitLines(oldText), splitLines(newText)];
  return groupIntoHunks(diffLines(older, newer)).flatMap((edits) => {
    const [first, last] = [edits[0], edits.at(-1)];
    if (!first || !last) return [];
    // Lines that were only removed are placed at the one that follows them.
    const line = Math.max(Math.min(first.newStart + 1, newer.length), 1);
    return {
      lines: { first: line, last: Math.max(last.newEnd, line) },
      diff: clip(Buffer.from(renderHunk({ older, newer, edits }), "latin1").toString(), MAX_DIFF_LENGTH),
      without: () =>
        [newer.slice(0, first.newStart), older.slice(first.start, last.end), newer.slice(last.newEnd)].flat().join(""),
    };
  });
}
