import { z } from "zod";
import type { Branch, ChangesPage, FileChange, InspectedStep, Mark, UsageSample } from "../../../core/inspection.ts";
import { joinedSeal, privacyOf } from "../../../core/run/privacy.ts";
import { RunSpec } from "../../../core/run/run.ts";
import { RunState } from "../../../core/run/state.ts";
import type { Step, StepKind } from "../../../core/run/step.ts";
import type { Seal } from "../../../core/shared-state.ts";
import { clip, oneLine } from "../../../core/text.ts";
import { readChange } from "../../../store/diff/patch.ts";
import { selectChanges } from "../../../store/diff/select.ts";
import type { Store } from "../../../store/store.ts";
import { describeRuns } from "../../../store/trace/run-info.ts";
import { resolveRun, type Run } from "../../../store/trace/runs.ts";
import {
  headPosition,
  type Position,
  positionAt,
  readSteps,
  STEP_COLUMNS,
  StepRow,
  stepsWithContent,
} from "../../../store/trace/steps.ts";
import { comparisonOf } from "../../changes/run-changes.ts";

export async function inspectSteps(
  store: Store,
  run: Run,
  { from, to }: { from: number; to: number },
): Promise<InspectedStep[]> {
  await positionAt(store, run, to);
  const steps = await readSteps(store, run, from - 1, to);
  const trees = [...new Set(steps.map(({ tree }) => tree))];
  const workspaces = new Map(
    await Promise.all(trees.map(async (tree) => [tree, await store.trees.workspace(tree)] as const)),
  );
  const inspected = steps.map((step, index) => {
    const previous = steps[index - 1];
    return {
      ...step,
      changedFiles: previous !== undefined && workspaces.get(previous.tree) !== workspaces.get(step.tree),
      elapsedMs: previous && Date.parse(step.committedAt) - Date.parse(previous.committedAt),
    };
  });
  return inspected.filter(({ seq }) => seq >= from);
}

const MAX_SAMPLES = 100;

/** Each step's state holds the totals so far, so the steps between two samples need not be read. */
export async function usageSamples({ database, blobs }: Store, { run, step }: Position): Promise<UsageSample[]> {
  const first = (run.spec.ancestors.at(-1)?.upToSeq ?? -1) + 1;
  const stride = Math.max(Math.ceil((step.seq - first) / MAX_SAMPLES), 1);
  const wanted = Array.from({ length: MAX_SAMPLES + 1 }, (_, index) => Math.min(first + index * stride, step.seq));
  const rows = await database.rows(
    z.object({ seq: z.number(), state: z.string() }),
    `select seq, state from unnest($2::integer[]) as wanted,
     lateral (select * from drover.steps where run_id = $1 and seq = wanted offset 0) as step order by seq`,
    [run.id, [...new Set(wanted)]],
  );
  const read = await blobs.readManyJson(rows.map(({ state }) => state));
  return rows.map(({ seq, state }) => ({ seq, usage: read(state, RunState).usage }));
}

const MAX_MARKS_PER_RUN = 120;
const MAX_MARKED_RUNS = 40;
/** A mark says more of these than their kind. */
const DETAILED_KINDS = ["fork", "verify", "revert"];

const Row = StepRow.extend({ run_id: z.string() });

export async function branchesOf(store: Store, rootId: string): Promise<Branch[]> {
  const runs = (await describeRuns(store, { rootId })).reverse();
  const specs = await specsOf(store, rootId);
  const spans = runs.map((run) => {
    const spec = specs.get(run.id);
    const first = (spec?.ancestors.at(-1)?.upToSeq ?? -1) + 1;
    const isMarked = runs.length <= MAX_MARKED_RUNS && run.head - first < MAX_MARKS_PER_RUN;
    return { run, first, merged: spec?.merged, isMarked };
  });
  const rows = await store.database.rows(
    Row,
    `select run_id, ${STEP_COLUMNS} from unnest($1::text[], $2::integer[]) as span(owner, last),
     lateral (select * from drover.steps where run_id = owner and seq <= last order by seq) as step`,
    [spans.map(({ run }) => run.id), spans.map(({ run, first, isMarked }) => (isMarked ? run.head : first))],
  );
  const detailed = rows.filter(({ kind }) => DETAILED_KINDS.includes(kind));
  const steps = new Map((await stepsWithContent(store, detailed)).map((step) => [step.hash, step]));
  return spans.map(({ isMarked, ...span }) => {
    const own = rows.filter(({ run_id }) => run_id === span.run.id);
    const opening = steps.get(own[0]?.hash ?? "");
    const steer = opening?.kind === "fork" && opening.intent.steer ? oneLine(opening.intent.steer) : undefined;
    const marks = own.map(({ seq, kind, hash }) => ({ seq, kind: kind as StepKind, ...factsOf(steps.get(hash)) }));
    return { ...span, steer, marks: isMarked ? marks : [] };
  });
}

async function specsOf({ database, blobs }: Store, rootId: string): Promise<Map<string, RunSpec>> {
  const sql = "select id, spec from drover.runs where root_id = $1";
  const rows = await database.rows(z.object({ id: z.string(), spec: z.string() }), sql, [rootId]);
  const read = await blobs.readManyJson(rows.map(({ spec }) => spec));
  return new Map(rows.map(({ id, spec }) => [id, read(spec, RunSpec)]));
}

function factsOf(step: Step | undefined): Pick<Mark, "passed" | "to"> {
  if (step?.kind === "verify") return { passed: step.outcome.verdict?.passed };
  return step?.kind === "revert" ? { to: step.intent.to } : {};
}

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
