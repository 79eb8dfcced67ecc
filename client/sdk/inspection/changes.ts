import type { ChangesPage, FileChange } from "../../../core/inspection.ts";
import { joinedSeal, privacyOf } from "../../../core/run/privacy.ts";
import type { Seal } from "../../../core/shared-state.ts";
import { clip } from "../../../core/text.ts";
import { readChange } from "../../../store/diff/patch.ts";
import { selectChanges } from "../../../store/diff/select.ts";
import type { Store } from "../../../store/store.ts";
import { resolveRun, type Run } from "../../../store/trace/runs.ts";
import { headPosition, positionAt } from "../../../store/trace/steps.ts";
import { comparisonOf } from "../../changes/run-changes.ts";

export interface ChangesRequest {
  /** Default: the head. */
  at?: number;
  /** A step of this run or another. Default: the owner's files as the run took them in. */
  from?: { run?: string; at?: number };
  /** How many files to pass over. */
  offset?: number;
}

const FILES_PER_PAGE = 25;
const MAX_LINES = 1000;
const MAX_LINE_LENGTH = 2000;

export async function changesPage(store: Store, run: Run, request: ChangesRequest): Promise<ChangesPage> {
  const { at, from, offset = 0 } = request;
  const other = from?.run === undefined ? run : await resolveRun(store, from.run);
  const [to, start, ours, theirs] = await Promise.all([
    positionAt(store, run, at),
    from && positionAt(store, other, from.at),
    headPosition(store, run),
    headPosition(store, other),
  ]);
  const seal = byLine(joinedSeal(ours.state.seal, theirs.state.seal));
  const selection = await selectChanges(store, await comparisonOf(store, to, { from: start }));
  const end = offset + FILES_PER_PAGE;
  const files: FileChange[] = [];
  for (const change of selection.files.slice(offset, end)) {
    const { hunks, ...file } = await readChange(store, change);
    const lines = hunks.split(/\r?\n/).slice(0, -1);
    const shown = lines.slice(0, MAX_LINES).map((line) => clip(line, MAX_LINE_LENGTH));
    files.push({ ...file, lines: shown, linesLeftOut: lines.length - shown.length });
  }
  const total = selection.files.length;
  const skipped = selection.skipped.slice(0, FILES_PER_PAGE).map(({ path, files }) => ({ path, files }));
  return privacyOf({ seal }).mask({ files, total, next: end < total ? end : undefined, skipped });
}

/** A diff takes a secret of several lines apart. */
function byLine(seal: Seal | undefined): Seal | undefined {
  return seal && { ...seal, texts: seal.texts.flatMap((text) => [text, ...text.split(/\r?\n/)]) };
}
