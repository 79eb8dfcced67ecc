import { ApplicationFailure } from "@temporalio/common";
import { DroverError, errorMessage } from "../../core/errors.ts";
import type { OutsideEffect } from "../../core/run/outside.ts";
import { masked, SEALED_FAILURE } from "../../core/run/privacy.ts";
import type { StepContent } from "../../core/run/step.ts";
import { oneLine } from "../../core/text.ts";
import { isDatabaseUnavailable, isDiskFull } from "../../store/database.ts";
import { BucketError } from "../../store/objects/types.ts";
import { Draft } from "../../store/trace/draft.ts";
import { recordOutage, recordSetback } from "../../store/trace/intents.ts";
import type { Position } from "../../store/trace/steps.ts";
import type { Runtime } from "../runtime.ts";
import { Held, Setback } from "./effect.ts";
import { commit } from "./heads.ts";
import { holdOf } from "./holds.ts";

/** Attempts in a row that may fail before the run pauses. Waiting for Postgres or the bucket never pauses it. */
export const MAX_ATTEMPTS = 8;
export const DISK_FULL = "The disk that holds Drover's data is full. Free some space.";

/** For an attempt with no outcome: throws to have Temporal retry, or commits the hold, the pause or the failure. */
export async function respond(
  runtime: Runtime,
  position: Position,
  failure: { error: unknown; attempt: number; failures: number; outside: OutsideEffect[] },
): Promise<void> {
  const { error, failures } = failure;
  const { run } = position;
  if (isDatabaseUnavailable(error)) throw error;
  if (error instanceof BucketError) {
    await recordOutage(runtime.store, position, { attempt: failure.attempt, reason: error.message });
    throw error;
  }
  const draft = new Draft(runtime.store, position);
  await draft.addOutside(failure.outside);
  const settle = (content: StepContent) => commit(runtime, { draft, run }, content).then(() => {});
  if (error instanceof Held) {
    const { id, reason, summary } = (draft.state.hold = await holdOf(draft, run, error));
    return settle({ kind: "hold", intent: error.intent, outcome: { id, reason, summary } });
  }

  const { seal } = position.state;
  const { response, message: reason, retryAfterMs } = asSetback(error);
  if (!(error instanceof Setback))
    runtime.log.error({ err: seal ? masked(reason, seal) : error, runId: run.id }, "an effect failed");
  // A run with compensations to run counts as running whatever its state says, so those are tried until they can be.
  if ((response === "retry" && failures < MAX_ATTEMPTS) || draft.state.undo.length > 0) {
    await recordSetback(runtime.store, position, reason);
    const nextRetryDelay = retryAfterMs ?? Math.min(500 * 2 ** (failures - 1), 30_000);
    throw ApplicationFailure.create({
      message: seal ? SEALED_FAILURE : reason,
      nextRetryDelay: Math.max(nextRetryDelay, 1),
    });
  }
  if (response === "fail") draft.state.ending = { status: "failed", summary: reason };
  else draft.state.pause = reason;
  return settle({ kind: response === "fail" ? "fail" : "pause", intent: { reason }, outcome: {} });
}

function asSetback(error: unknown): Setback {
  if (error instanceof Setback) return error;
  if (isDiskFull(error)) return new Setback("pause", DISK_FULL);
  return new Setback(error instanceof DroverError ? "pause" : "retry", oneLine(errorMessage(error), 1000));
}
