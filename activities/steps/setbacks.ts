import { existsSync, statfsSync } from "node:fs";
import { homedir } from "node:os";
import { ApplicationFailure } from "@temporalio/common";
import { budgetsOf, outOfTime, type Spending } from "../../core/budget.ts";
import { DroverError, errorMessage } from "../../core/errors.ts";
import { excessOver } from "../../core/grants.ts";
import type { OutsideEffect } from "../../core/outside.ts";
import { masked, SEALED_FAILURE } from "../../core/shared-state-privacy.ts";
import type { StepContent } from "../../core/step.ts";
import { oneLine } from "../../core/text.ts";
import { isDatabaseUnavailable } from "../../store/database.ts";
import { Draft } from "../../store/draft.ts";
import { isDiskFull } from "../../store/files/disk.ts";
import { recordOutage, recordSetback } from "../../store/intents.ts";
import { BucketError } from "../../store/objects/types.ts";
import type { Position } from "../../store/trace.ts";
import { siteOf } from "../fleet/site.ts";
import type { Runtime } from "../runtime.ts";
import { withRealPaths } from "../workspace/policy.ts";
import type { Attempt } from "./attempt.ts";
import { Held, Setback } from "./effect.ts";
import { commit } from "./heads.ts";
import { holdOf } from "./holds.ts";

/** Attempts in a row that may fail before the run pauses. Waiting for Postgres or the bucket never pauses it. */
const MAX_ATTEMPTS = 8;
/**
 * An attempt that takes its worker down never reports a failure, so only their number shows it. A wait is exempt:
 * it can outlast any number of restarts.
 */
const MAX_STARTS = 2 * MAX_ATTEMPTS;
const NEVER_FINISHED = `This step was started ${MAX_STARTS} times and never finished. It may be crashing the worker: see the logs that \`drover status\` names.`;
/** Postgres must be left room to record the pause. */
const MIN_FREE_BYTES = 128 * 1024 * 1024;
const BUCKET_SECRETS = /^AWS_(SECRET_ACCESS_KEY|SESSION_TOKEN|CONTAINER_AUTHORIZATION_TOKEN)$/;
const DISK_FULL = "The disk that holds Drover's data is full. Free some space.";

/** Checked at every step, since the next one may be taken on another worker. */
export async function requireFitToRun(
  attempt: Attempt,
  { isWait, spending }: { isWait: boolean; spending: Spending },
): Promise<void> {
  const { runtime, draft, position, number } = attempt;
  const stop = number > MAX_STARTS && !isWait ? NEVER_FINISHED : outOfTime(budgetsOf(position.state), spending);
  if (stop !== undefined && draft.state.undo.length === 0) throw new Setback("pause", stop);
  const { bavail, bsize } = statfsSync(runtime.store.blobs.directory);
  if (bavail * bsize < MIN_FREE_BYTES) throw new Setback("pause", DISK_FULL);
  const grants = withRealPaths((await draft.task()).grants ?? {}, siteOf(position.run.spec).host.home);
  const excess = runtime.ceiling ? excessOver(withRealPaths(runtime.ceiling, homedir()), grants) : [];
  if (excess.length > 0) {
    throw new Setback(
      "fail",
      `The task asks for more than this worker's ceiling allows (${excess.join("; ")}). Grant less, or raise DROVER_GRANT_CEILING.`,
    );
  }
  const secret = runtime.settings.bucket && grants.env?.find((name) => BUCKET_SECRETS.test(name));
  if (secret) {
    throw new Setback(
      "fail",
      `grants.env names ${secret}, which opens Drover's own blob store. Give the task a key of its own, under another name.`,
    );
  }
  if (draft.state.undo.length === 0) await attempt.requireVariables();
  const missing = position.step.seq === 0 ? grants.read?.find((path) => !existsSync(path)) : undefined;
  if (missing) throw new Setback("fail", `grants.read names ${missing}, which does not exist. Mend it in the task.`);
}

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
