import { statfsSync } from "node:fs";
import { ApplicationFailure } from "@temporalio/common";
import { ActiveClock } from "../../core/active-clock.ts";
import { DroverError, errorMessage } from "../../core/errors.ts";
import { addUsage } from "../../core/limits.ts";
import { blockedBy, headOf } from "../../core/progress.ts";
import type { EffectRequest, Head } from "../../core/protocol.ts";
import { type NextEffect, statusOf } from "../../core/state.ts";
import type { ContentOf, StepContent, StepKind } from "../../core/step.ts";
import { oneLine } from "../../core/text.ts";
import { isDatabaseUnavailable } from "../../store/database.ts";
import { Draft } from "../../store/draft.ts";
import { isDiskFull } from "../../store/files/disk.ts";
import { recordIntent, recordSetback } from "../../store/intents.ts";
import { findRun, type Run } from "../../store/runs.ts";
import { headPosition, type Position } from "../../store/trace.ts";
import type { Runtime } from "../runtime.ts";
import { Attempt } from "./attempt.ts";

/** Attempts in a row that may fail before the run pauses. Those that wait for Postgres are not counted. */
const MAX_ATTEMPTS = 8;
/** Postgres must be left room to record the pause. */
const MIN_FREE_BYTES = 128 * 1024 * 1024;
const DISK_FULL = "The disk that holds Drover's data is full. Free some space.";

/** One kind of effect. `intent` only reads; `act` changes nothing but the attempt's draft and workspace. */
export interface Effect<Kind extends StepKind & NextEffect["type"]> {
  kind: Kind;
  intent(attempt: Attempt): Promise<ContentOf<Kind>["intent"]>;
  act(attempt: Attempt, intent: ContentOf<Kind>["intent"]): Promise<ContentOf<Kind>["outcome"]>;
}

/** Thrown by an effect that has no outcome this time. Nothing of the attempt is kept. */
export class Setback extends Error {
  constructor(
    readonly response: "retry" | "pause" | "fail",
    reason: string,
    readonly retryAfterMs?: number,
  ) {
    super(reason);
  }
}

/** Takes one step: record the intent, act from the parent's snapshot, and commit, or leave no trace. */
export async function perform<Kind extends StepKind & NextEffect["type"]>(
  runtime: Runtime,
  effect: Effect<Kind>,
  request: EffectRequest & { signal: AbortSignal },
): Promise<Head> {
  const position = await positionOf(runtime, request.runId, request.seq);
  const { run, step, state } = position;
  const isDue = step.seq === request.seq && state.next.type === effect.kind && statusOf(state) === "running";
  if (!isDue || blockedBy(state) !== undefined) return headOf(await positionOf(runtime, run.id));

  const superseded = new AbortController();
  const attempt = new Attempt(runtime, position, AbortSignal.any([request.signal, superseded.signal]));
  const intent = await effect.intent(attempt);
  const attempts = await recordIntent(runtime.store, position, { kind: effect.kind, intent });
  if (attempts === undefined) return headOf(await positionOf(runtime, run.id));
  runtime.attempts.get(run.id)?.abort();
  runtime.attempts.set(run.id, superseded);

  let committed: Position | undefined;
  try {
    requireFreeSpace(runtime);
    using clock = new ActiveClock();
    const outcome = await effect.act(attempt, intent);
    const { draft } = attempt;
    const steps = effect.kind === "setup" || effect.kind === "baseline" ? 0 : 1;
    draft.state.usage = addUsage(draft.state.usage, { steps, activeMs: Math.round(clock.elapsedMs) });
    committed = await commit(runtime, { draft, run }, { kind: effect.kind, intent, outcome } as StepContent);
  } catch (error) {
    request.signal.throwIfAborted();
    if (!superseded.signal.aborted) await respond(runtime, position, { error, attempts });
  } finally {
    attempt.finish(committed);
    if (runtime.attempts.get(run.id) === superseded) runtime.attempts.delete(run.id);
  }
  // A newer attempt has this step now, so an answer with the old head would start a third.
  if (committed === undefined) superseded.signal.throwIfAborted();
  return arrive(runtime, committed ?? (await positionOf(runtime, run.id)));
}

/** The position after step `seq` if this worker has it at hand, and otherwise the head. */
export async function positionOf(runtime: Runtime, runId: string, seq?: number): Promise<Position> {
  const known = runtime.positions.get(runId);
  if (known && known.step.seq === seq) return known;
  const run = known?.run ?? (await findRun(runtime.store, runId));
  if (run === undefined) throw ApplicationFailure.nonRetryable("The store has no such run.", "UnknownRun");
  return headPosition(runtime.store, run);
}

/** A run's keys go before its end is visible: after that, the owner may be saving new ones to continue it. */
export async function commit(
  runtime: Runtime,
  step: { draft: Draft; run: Run; requestId?: string },
  content: StepContent,
): Promise<Position | undefined> {
  if (step.draft.state.ending) await runtime.credentials.forget(step.run.id);
  return step.draft.commit(step.run, content, step.requestId);
}

/** Notes a new head, and gives back what a run that has stopped no longer needs. */
export function arrive(runtime: Runtime, position: Position): Head {
  const head = headOf(position);
  runtime.positions.set(position.run.id, position);
  if (head.status !== "running") runtime.workspaces.release(position.run.id);
  return head;
}

/** Throws to have Temporal retry, or commits the pause or the failure. */
async function respond(
  runtime: Runtime,
  position: Position,
  failure: { error: unknown; attempts: number },
): Promise<void> {
  const { error, attempts } = failure;
  if (isDatabaseUnavailable(error)) throw error;
  const setback = asSetback(error);
  const reason = setback.message;
  if (!(error instanceof Setback)) runtime.log.error({ err: error, runId: position.run.id }, "an effect failed");
  if (setback.response === "retry" && attempts < MAX_ATTEMPTS) {
    await recordSetback(runtime.store, position, reason);
    const nextRetryDelay = setback.retryAfterMs ?? Math.min(500 * 2 ** (attempts - 1), 30_000);
    throw ApplicationFailure.create({ message: reason, nextRetryDelay: Math.max(nextRetryDelay, 1) });
  }
  const draft = new Draft(runtime.store, position);
  if (setback.response === "fail") draft.state.ending = { status: "failed", summary: reason };
  else draft.state.pause = reason;
  await commit(
    runtime,
    { draft, run: position.run },
    { kind: setback.response === "fail" ? "fail" : "pause", intent: { reason }, outcome: {} },
  );
}

function asSetback(error: unknown): Setback {
  if (error instanceof Setback) return error;
  if (isDiskFull(error)) return new Setback("pause", DISK_FULL);
  return new Setback(error instanceof DroverError ? "pause" : "retry", oneLine(errorMessage(error), 1000));
}

function requireFreeSpace({ store }: Runtime): void {
  const { bavail, bsize } = statfsSync(store.blobs.directory);
  if (bavail * bsize < MIN_FREE_BYTES) throw new Setback("pause", DISK_FULL);
}
