import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { ApplicationFailure } from "@temporalio/common";
import { LRUCache } from "lru-cache";
import { DroverError, errorMessage } from "../../core/errors.ts";
import { budgetsOf, outOfTime, type Spending } from "../../core/run/budget.ts";
import type { OutsideEffect } from "../../core/run/outside.ts";
import { BUCKET_SECRETS, ceilingProblem, type Grants, readProblem } from "../../core/sandbox/grants.ts";
import { oneLine } from "../../core/text.ts";
import { isDatabaseUnavailable, isDiskFull } from "../../store/database.ts";
import { MIN_FREE_BYTES } from "../../store/disk.ts";
import { BucketError } from "../../store/objects/objects.ts";
import { Draft } from "../../store/trace/draft.ts";
import { recordFailure, recordOutage } from "../../store/trace/intents.ts";
import type { Run } from "../../store/trace/runs.ts";
import type { Position } from "../../store/trace/steps.ts";
import { siteOf, withRealPaths } from "../workspace/site.ts";
import type { StepContext, StepHost } from "./context.ts";
import { Held, holdOf, StepFailure, WindowLearned } from "./effect.ts";
import { commit } from "./heads.ts";

/** Attempts in a row that may fail before the run pauses. Waiting for Postgres or the bucket never pauses it. */
const MAX_ATTEMPTS = 8;
const DISK_FULL = "The disk that holds Drover's data is full. Free some space, as `drover gc` does.";

/** The steps whose last attempt here failed for want of the bucket. */
const outages = new LRUCache<string, { reason: string; repeats: number }>({ max: 10_000 });
const keyOf = ({ run, step }: Position) => `${run.id}@${step.hash}`;

/** All that Temporal is told of a sealed run's failed attempt, since an error may quote a value. */
export const PRIVATE_FAILURE = "A step of a run with sensitive state failed, and is tried again.";

interface FailedAttempt {
  error: unknown;
  failures: number;
  outside: OutsideEffect[];
  /** Commits the failure as the step's outcome, for an effect that counts its own tries. */
  conclude?: (reason: string) => Promise<unknown>;
}

/** For an attempt with no outcome: throws to have Temporal retry, or commits the hold, the pause or the failure. */
export async function handleFailure(
  host: StepHost,
  context: StepContext,
  { error, failures, outside, conclude }: FailedAttempt,
): Promise<unknown> {
  const { store, position } = context;
  const { run } = position;
  if (isDatabaseUnavailable(error)) throw error;
  if (error instanceof BucketError) {
    await recordOutage(store, position, { attempt: context.outside.attempt, reason: error.message });
    outages.set(keyOf(position), { repeats: 0, ...outages.get(keyOf(position)), reason: error.message });
    host.log.warn({ runId: run.id }, error.message);
    if (!error.isRefusal) throw error;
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
  if (error instanceof WindowLearned) {
    draft.emit({ type: "overflowed", tokens: error.tokens });
    const outcome = { windowTokens: error.tokens };
    return commit(host, { draft, run }, { kind: "overflow", intent: { reason: error.message }, outcome });
  }

  const { privacy, state } = draft;
  const { response, message: reason, retryAfterMs } = asStepFailure(error);
  if (!(error instanceof StepFailure))
    host.log.error({ err: privacy.inTheOpen(error, privacy.mask(reason)), runId: run.id }, "an effect failed");
  if (conclude) return conclude(reason);
  if (response === "retry" && failures < MAX_ATTEMPTS) {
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
  if (error instanceof BucketError) return new StepFailure("pause", error.message);
  if (isDiskFull(error)) return new StepFailure("pause", DISK_FULL);
  return new StepFailure(error instanceof DroverError ? "pause" : "retry", oneLine(errorMessage(error), 1000));
}

/**
 * An attempt that takes its worker down never reports a failure, so only their number shows it. A wait is exempt:
 * it can outlast any number of restarts.
 */
const MAX_STARTS = 2 * MAX_ATTEMPTS;

const NEVER_FINISHED = `This step was started ${MAX_STARTS} times and never finished. It may be crashing the worker: see the logs that \`drover status\` names.`;

/** A command or a model's turn is not done again until its result can be stored, nor without end if it never can. */
async function requireBucket({ store }: StepHost, position: Position): Promise<void> {
  const outage = outages.get(keyOf(position));
  if (outage === undefined) return;
  await store.blobs.objects.has("probe");
  if (++outage.repeats >= MAX_ATTEMPTS) throw new StepFailure("pause", outage.reason);
}

/** Checked at every step, since the next one may be taken on another worker. */
export async function preflight(
  host: StepHost,
  { draft, position, outside, secrets }: StepContext,
  { isWait, spending }: { isWait: boolean; spending: Spending },
): Promise<void> {
  const isCrashing = outside.attempt > MAX_STARTS && !isWait;
  // What is to be undone is, however long the run has taken.
  const isUndoing = draft.state.undo.length > 0;
  const stop = isCrashing ? NEVER_FINISHED : isUndoing ? undefined : outOfTime(budgetsOf(position.state), spending);
  if (stop !== undefined) throw new StepFailure("pause", stop);
  if (host.store.blobs.disks.shortage({ rows: 1, files: 1 }, MIN_FREE_BYTES)) throw new StepFailure("pause", DISK_FULL);
  await requireBucket(host, position);
  const { grants = {}, secrets: names } = await draft.task();
  const problem =
    grantsProblem(host, position.run, grants, { areNew: position.step.seq === 0 }) ??
    bucketProblem(host, "secrets", names);
  if (problem !== undefined) throw new StepFailure("fail", problem);
  if (!isUndoing) await secrets.requireAll();
}

/** Why this worker will not give a run these grants. A path that goes missing once it is granted is let be. */
export function grantsProblem(
  host: StepHost,
  { spec }: Run,
  given: Grants,
  { areNew }: { areNew: boolean },
): string | undefined {
  const grants = withRealPaths(given, siteOf(spec).host.home);
  const ceiling = host.ceiling && withRealPaths(host.ceiling, homedir());
  const problem = ceilingProblem(ceiling, grants) ?? bucketProblem(host, "grants.env", grants.env);
  if (problem !== undefined) return problem;
  return (areNew ? (grants.read ?? []) : [])
    .map((path) => (existsSync(path) ? readProblem(path) : `grants.read names ${path}, which does not exist.`))
    .find(Boolean);
}

function bucketProblem({ settings }: StepHost, field: string, names: string[] = []): string | undefined {
  const secret = settings.bucket && names.find((name) => BUCKET_SECRETS.test(name));
  return (
    secret &&
    `${field} names ${secret}, which opens Drover's own blob store. Give the task a key of its own, under another name.`
  );
}
