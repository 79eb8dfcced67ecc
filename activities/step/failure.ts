import { ApplicationFailure } from "@temporalio/common";
import { DroverError, errorMessage } from "../../core/errors.ts";
import type { OutsideEffect } from "../../core/run/outside.ts";
import { oneLine } from "../../core/text.ts";
import { isDatabaseUnavailable, isDiskFull } from "../../store/database.ts";
import { BucketError } from "../../store/objects/objects.ts";
import { Draft } from "../../store/trace/draft.ts";
import { recordFailure, recordOutage } from "../../store/trace/intents.ts";
import type { StepContext, StepHost } from "./context.ts";
import { Held, holdOf, StepFailure } from "./effect.ts";
import { commit } from "./heads.ts";

/** Attempts in a row that may fail before the run pauses. Waiting for Postgres or the bucket never pauses it. */
export const MAX_ATTEMPTS = 8;
export const DISK_FULL = "The disk that holds Drover's data is full. Free some space.";

/** All that Temporal is told of a sealed run's failed attempt, since an error may quote a value. */
export const PRIVATE_FAILURE = "A step of a run with sensitive state failed, and is tried again.";

/** For an attempt with no outcome: throws to have Temporal retry, or commits the hold, the pause or the failure. */
export async function handleFailure(
  host: StepHost,
  context: StepContext,
  { error, failures, outside }: { error: unknown; failures: number; outside: OutsideEffect[] },
): Promise<unknown> {
  const { store, position } = context;
  const { run } = position;
  if (isDatabaseUnavailable(error)) throw error;
  if (error instanceof BucketError) {
    await recordOutage(store, position, { attempt: context.outside.attempt, reason: error.message });
    throw error;
  }
  const draft = new Draft(store, position);
  // The attempt may have been the first to meet a sensitive value, and its error may quote that.
  draft.emit({ type: "sealed", seal: context.draft.state.seal });
  await draft.addOutside(outside);
  if (error instanceof Held) {
    const hold = await holdOf(draft, run, error);
    draft.emit({ type: "held", hold });
    const outcome = { id: hold.id, reason: hold.reason, summary: hold.summary };
    return commit(host, { draft, run }, { kind: "hold", intent: error.intent, outcome });
  }

  const { privacy, state } = draft;
  const { response, message: reason, retryAfterMs } = asStepFailure(error);
  if (!(error instanceof StepFailure))
    host.log.error({ err: privacy.inTheOpen(error, privacy.mask(reason)), runId: run.id }, "an effect failed");
  // A run with compensations to run counts as running whatever its state says, so those are tried until they can be.
  if ((response === "retry" && failures < MAX_ATTEMPTS) || state.undo.length > 0) {
    await recordFailure(store, { ...position, state }, reason);
    const nextRetryDelay = Math.max(retryAfterMs ?? Math.min(500 * 2 ** (failures - 1), 30_000), 1);
    throw ApplicationFailure.create({ message: privacy.inTheOpen(reason, PRIVATE_FAILURE), nextRetryDelay });
  }
  const isFatal = response === "fail";
  draft.emit(isFatal ? { type: "ended", ending: { status: "failed", summary: reason } } : { type: "paused", reason });
  return commit(host, { draft, run }, { kind: isFatal ? "fail" : "pause", intent: { reason }, outcome: {} });
}

function asStepFailure(error: unknown): StepFailure {
  if (error instanceof StepFailure) return error;
  if (isDiskFull(error)) return new StepFailure("pause", DISK_FULL);
  return new StepFailure(error instanceof DroverError ? "pause" : "retry", oneLine(errorMessage(error), 1000));
}
