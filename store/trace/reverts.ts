import { z } from "zod";
import { ErasedError } from "../../core/run/privacy.ts";
import {
  afterTries,
  closed,
  type CrossedEffect,
  describeEffects,
  isLeft,
  type RevertReport,
} from "../../core/run/revert.ts";
import { selvesOf } from "../../core/run/run.ts";
import type { ContentOf, Step } from "../../core/run/step.ts";
import type { Notifications } from "../notifications.ts";
import type { Store } from "../store.ts";
import { Draft } from "./draft.ts";
import type { Run } from "./runs.ts";
import {
  headPosition,
  holderOf,
  type Position,
  positionAt,
  readSteps,
  STEP_COLUMNS,
  StepRow,
  stepsWithContent,
} from "./steps.ts";

// A revert is its own step and the compensations that follow it, so the trace alone says how it went.

type RevertStep = Step & { kind: "revert" | "diverge" };

/** The revert that is under way at this position. */
export async function revertBefore(store: Store, { run, step }: Position): Promise<RevertStep> {
  const [seq = 0] = await store.database.column(
    z.number(),
    "select seq from drover.steps where run_id = $1 and seq <= $2 and kind in ('revert', 'diverge') order by seq desc limit 1",
    [holderOf(run, step.seq), step.seq],
  );
  return revertAt(store, run, seq);
}

export async function revertAt(store: Store, run: Run, seq: number): Promise<RevertStep> {
  const [step] = await readSteps(store, run, seq, seq);
  if (step?.kind === "erased") throw new ErasedError();
  if (step?.kind !== "revert" && step?.kind !== "diverge") throw new Error(`Step ${seq} should be a revert.`);
  return step;
}

/** What a revert has come to by `head`. `next` is a compensation that is about to be committed. */
export async function progressOf(
  store: Store,
  revert: RevertStep,
  { head, next }: { head: Position; next?: ContentOf<"compensate"> },
): Promise<{ effects: CrossedEffect[]; otherNotes: string[]; isOver: boolean }> {
  const { run } = head;
  const rows = await store.database.rows(
    StepRow,
    `select ${STEP_COLUMNS} from drover.steps
     where run_id = $1 and seq > $2 and seq <= $3 and kind in ('compensate', 'revert', 'diverge') order by seq`,
    [run.id, revert.seq, head.step.seq],
  );
  const end = rows.findIndex(({ kind }) => kind !== "compensate");
  const steps = await stepsWithContent(store, end < 0 ? rows : rows.slice(0, end));
  const tries = [...steps.filter((step) => step.kind === "compensate"), ...(next ? [next] : [])];
  const { effects, notes } = revert.outcome;
  // The step's notes begin with its effects, as they stood before any compensation.
  const own = effects ? notes.slice(describeEffects(effects, []).length) : [];
  return {
    effects: afterTries(effects ?? (await queuedAt(store, run, revert.seq)), tries, run.id),
    otherNotes: [...own, ...tries.flatMap(({ outcome }) => outcome.notes ?? [])],
    isOver: end >= 0 || head.state.undo.length === 0,
  };
}

/** A revert that 0.1.0 stored has only words, and its state says what it had queued. */
async function queuedAt(store: Store, run: Run, seq: number): Promise<CrossedEffect[]> {
  const draft = new Draft(store, await positionAt(store, run, seq));
  const all = await draft.outside();
  return draft.state.undo.map(({ seq }) => {
    const { summary = "a call" } = all.find((effect) => effect.runId === run.id && effect.seq === seq) ?? {};
    return { run: run.id, seq, summary: draft.privacy.mask(summary), status: "pending" };
  });
}

interface Follower {
  store: Store;
  notifications: Notifications;
  /** Called with each head at which compensations are still to run. It may throw, to stop waiting. */
  onWaiting?: (head: Position) => unknown;
}

/** Waits until a revert has no compensation left to run. */
export async function awaitRevert(
  { store, notifications, onWaiting }: Follower,
  run: Run,
  revert: RevertStep,
): Promise<RevertReport> {
  const { effects: planned, notes } = revert.outcome;
  if (planned && !planned.some(isLeft)) return { isComplete: true, effects: planned, notes };
  using changes = await notifications.subscribe(run.id);
  for (; ; await changes.changed()) {
    const head = await headPosition(store, run);
    const progress = await progressOf(store, revert, { head });
    if (progress.isOver) {
      const effects = closed(progress.effects);
      const lines = describeEffects(effects, selvesOf(run));
      return { isComplete: !effects.some(isLeft), effects, notes: [...lines, ...progress.otherNotes] };
    }
    await onWaiting?.(head);
  }
}
