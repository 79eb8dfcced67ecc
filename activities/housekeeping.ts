import { setTimeout } from "node:timers/promises";
import { type Client, WorkflowExecutionAlreadyStartedError, WorkflowNotFoundError } from "@temporalio/client";
import { historyToJSON } from "@temporalio/common/proto-utils";
import { SCHEDULE_KEYS } from "../core/schedule.ts";
import { statusOf } from "../core/state.ts";
import { hasEnded } from "../core/status.ts";
import { taskQueueOf, workflowOptions } from "../core/workflow-names.ts";
import { archiveHistory, isArchived } from "../store/histories.ts";
import { idleAmong } from "../store/intents.ts";
import { findRun, quietRuns } from "../store/runs.ts";
import type { Runtime } from "./runtime.ts";
import { positionOf } from "./steps/heads.ts";
import { intervene } from "./steps/intervene.ts";

const INTERVAL_MS = 5000;
/** Temporal's listing is eventually consistent, so each look overlaps the last. */
const LISTING_LAG_MS = 60_000;

/** Keeps the store and Temporal in step, for as long as the worker lives. */
export async function keepHouse(runtime: Runtime): Promise<void> {
  const [client, signal] = [runtime.temporal, runtime.member.draining];
  let closedAfter = new Date(0);
  while (await setTimeout(INTERVAL_MS, true, { signal }).catch(() => false)) {
    try {
      const began = Date.now();
      await releaseIdle(runtime);
      await releaseAgents(runtime);
      await forgetStrayCredentials(runtime);
      await reviveStranded(runtime, client);
      await archiveClosed(runtime, client, closedAfter);
      closedAfter = new Date(began - LISTING_LAG_MS);
    } catch (error) {
      runtime.log.warn({ err: error }, "housekeeping failed, and will be tried again");
    }
  }
}

/** A run may be held, may be waiting, or may have been stopped by a step on another worker. */
async function releaseIdle({ store, workspaces }: Runtime): Promise<void> {
  const kept = workspaces.runIds();
  if (kept.length > 0) for (const runId of await idleAmong(store, kept, INTERVAL_MS)) workspaces.release(runId);
}

/** An outside agent's program is kept through holds and waits. Its run may have been stopped on another worker. */
async function releaseAgents(runtime: Runtime): Promise<void> {
  for (const runId of runtime.agents.runIds()) {
    const status = statusOf((await positionOf(runtime, runId)).state);
    if (status !== "running" && status !== "waiting") runtime.agents.release(runId);
  }
}

/** A client that dies between saving a key and starting its run leaves the key behind. */
async function forgetStrayCredentials(runtime: Runtime): Promise<void> {
  for (const runId of await runtime.credentials.olderThan(60_000)) {
    if (runId.startsWith(SCHEDULE_KEYS)) continue;
    const run = await findRun(runtime.store, runId);
    const isLive = run && !hasEnded(statusOf((await positionOf(runtime, runId)).state));
    if (!isLive) await runtime.credentials.forget(runId);
  }
}

/** A run has no workflow if its client died just after writing it, or if Temporal lost its data. */
async function reviveStranded(runtime: Runtime, client: Client): Promise<void> {
  for (const runId of await quietRuns(runtime.store, INTERVAL_MS)) {
    try {
      const workflow = await client.workflow
        .getHandle(runId)
        .describe()
        .catch((error: unknown) => (error instanceof WorkflowNotFoundError ? undefined : Promise.reject(error)));
      if (workflow?.status.name === "RUNNING") continue;
      // Someone who terminates the workflow in Temporal's UI means the run to stop, once.
      const stop = { runId, requestId: `terminated-${workflow?.runId}`, intervention: { type: "cancel" } as const };
      if (workflow?.status.name === "TERMINATED" && (await intervene(runtime, stop)).head.status !== "running")
        continue;
      await client.workflow.start("run", { ...workflowOptions(runtime.store.id, runId), args: [{}] });
    } catch (error) {
      if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
    }
  }
}

/** Temporal drops a closed history after its retention, which on a local stack is a day. Replay needs it for good. */
async function archiveClosed({ store }: Runtime, client: Client, closedAfter: Date): Promise<void> {
  // Temporal's SQL stores give an open workflow a close time in the far future, so that alone would match it.
  const query = `TaskQueue = '${taskQueueOf(store.id)}' and WorkflowType = 'run' and ExecutionStatus != 'Running' and CloseTime > '${closedAfter.toISOString()}'`;
  for await (const { workflowId, runId, startTime, closeTime } of client.workflow.list({ query })) {
    const execution = { runId: workflowId, executionId: runId, startedAt: startTime, closedAt: closeTime ?? startTime };
    if ((await isArchived(store, execution)) || (await findRun(store, workflowId)) === undefined) continue;
    try {
      await archiveHistory(
        store,
        execution,
        historyToJSON(await client.workflow.getHandle(workflowId, runId).fetchHistory()),
      );
    } catch (error) {
      if (!(error instanceof WorkflowNotFoundError)) throw error;
    }
  }
}
