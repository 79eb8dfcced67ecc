import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import {
  type Client,
  WithStartWorkflowOperation,
  WorkflowNotFoundError,
  WorkflowUpdateFailedError,
} from "@temporalio/client";
import { z } from "zod";
import { errorMessage, RefusedError } from "../core/errors.ts";
import { parseInput } from "../core/parse.ts";
import { hasEnded } from "../core/run/status.ts";
import { INTERVENE_SIGNAL, INTERVENE_UPDATE } from "../core/temporal/names.ts";
import { Intervention, type InterventionResult } from "../core/temporal/protocol.ts";
import type { Notifications } from "./notifications.ts";
import type { Store } from "./store.ts";
import { presentWorkers, queueOf } from "./workers.ts";

// How a client or a meta-agent has a run's workflow take an intervention. A run with no workflow gets one.

/** Each adds events to a history that cannot start anew while an effect runs. */
const MAX_QUEUED = 1000;

interface Sender {
  store: Store;
  notifications: Notifications;
  temporal: Client;
}

export interface SendOptions {
  /** An intervention is taken once for each id, however often it is sent. */
  requestId?: string;
  /** Return as soon as it is queued. */
  mayQueue?: boolean;
  signal?: AbortSignal;
}

/** Returns the step that it became, or undefined if it is queued. Throws `RefusedError` if it cannot be followed. */
export async function sendIntervention(
  { store, notifications, temporal: { workflow } }: Sender,
  { runId, given }: { runId: string; given: Intervention },
  { requestId = randomUUID(), mayQueue = false, signal }: SendOptions = {},
): Promise<number | undefined> {
  const intervention = parseInput(Intervention, given, `The ${given.type}`);
  const options = { workflowId: runId, taskQueue: await queueOf(store, runId) };
  if (intervention.type === "steer" || intervention.type === "pause") {
    // A signal has no answer, so what is sure to be refused is refused here, and leaves no step.
    const { seq, status, isQueued, length } = await fateOf(store, runId, requestId);
    if (seq !== null) return seq;
    if (intervention.type === "pause" && status === "paused") throw new RefusedError("The run is paused already.");
    if (!isQueued && length >= MAX_QUEUED && !("interrupt" in intervention && intervention.interrupt))
      throw new RefusedError(`${length} interventions are queued for this run already. Wait, or interrupt it.`);
    const signalArgs = [{ ...intervention, requestId }];
    await workflow.signalWithStart("run", { ...options, args: [{}], signal: INTERVENE_SIGNAL, signalArgs });
    if (mayQueue && (await presentWorkers(store, options.taskQueue)).length === 0) return undefined;
  } else {
    const update = () =>
      workflow.executeUpdateWithStart<() => Promise<unknown>, InterventionResult, [Intervention]>(INTERVENE_UPDATE, {
        args: [intervention],
        updateId: requestId,
        startWorkflowOperation: new WithStartWorkflowOperation("run", {
          ...options,
          workflowIdConflictPolicy: "USE_EXISTING",
        }),
      });
    const { seq, refusal } = await onceReady(update, signal).catch((error: unknown) => {
      // The workflow closed just as the update reached it.
      if (error instanceof WorkflowNotFoundError || error instanceof WorkflowUpdateFailedError)
        return onceReady(update, signal);
      throw error;
    });
    if (refusal !== undefined) throw new RefusedError(refusal);
    if (seq !== undefined) return seq;
  }

  using changes = await notifications.subscribe(runId);
  for (; ; await changes.changed()) {
    signal?.throwIfAborted();
    const { seq, isQueued } = await fateOf(store, runId, requestId);
    if (seq !== null || (isQueued && mayQueue)) return seq ?? undefined;
  }
}

/** Temporal's pause between two tries at a workflow task grows, but a workflow that is broken must not be waited for. */
const NOT_READY_LIMIT_MS = 120_000;
const NOT_READY_PAUSE_MS = 500;

/**
 * Temporal turns updates away while a workflow's task keeps failing. That of a task's code reads the store, so it does
 * during an outage of Postgres, and until its next try after one.
 */
async function onceReady<Result>(update: () => Promise<Result>, signal: AbortSignal | undefined): Promise<Result> {
  for (let waitedMs = 0; ; waitedMs += NOT_READY_PAUSE_MS) {
    try {
      return await update();
    } catch (error) {
      if (!/Workflow Task in failed state/.test(errorMessage(error)) || waitedMs >= NOT_READY_LIMIT_MS) throw error;
      await setTimeout(NOT_READY_PAUSE_MS, undefined, { signal });
    }
  }
}

const Fate = z.object({
  status: z.string(),
  seq: z.number().nullable(),
  /** Set if it became an `ignored` step. */
  outcome: z.string().nullable(),
  isQueued: z.boolean(),
  length: z.number(),
});

/** Throws if it was not followed, or no longer can be. */
async function fateOf({ database, blobs }: Store, runId: string, requestId: string): Promise<z.infer<typeof Fate>> {
  const [fate] = await database.rows(
    Fate,
    `select status, seq, case when kind = 'ignored' then outcome end as outcome, queue.*
     from drover.runs left join drover.steps on run_id = id and request_id = $2,
     (select count(*)::integer as length, coalesce(bool_or(request_id = $2), false) as "isQueued"
      from drover.queue where run_id = $1) as queue
     where id = $1`,
    [runId, requestId],
  );
  if (fate === undefined) throw new RefusedError(`Run ${runId} is no longer in the store.`);
  if (fate.seq === null && hasEnded(fate.status))
    throw new RefusedError(`The run has already ended: it is ${fate.status}.`);
  if (fate.outcome === null) return fate;
  const Reason = z.object({ reason: z.string() }).catch({ reason: "The run has been erased." });
  throw new RefusedError((await blobs.readJson(fate.outcome, Reason)).reason);
}
