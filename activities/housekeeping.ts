import { setTimeout } from "node:timers/promises";
import { WorkflowExecutionAlreadyStartedError, WorkflowNotFoundError } from "@temporalio/client";
import { historyToJSON } from "@temporalio/common/proto-utils";
import { RefusedError, unless } from "../core/errors.ts";
import { MCP_CLIENT, NO_CLIENT } from "../core/model/agent.ts";
import { statusOf } from "../core/run/machine.ts";
import { hasEnded } from "../core/run/status.ts";
import { SCHEDULE_KEYS } from "../core/schedule.ts";
import { hasClient } from "../store/clients.ts";
import { sendIntervention } from "../store/intervene.ts";
import { archiveHistory, type Execution } from "../store/trace/histories.ts";
import { quietRuns, readProgress, unarchived, untouchedRuns, wakeUnwatched } from "../store/trace/housekeeping.ts";
import { findRun } from "../store/trace/runs.ts";
import { intervene } from "./effects/intervene.ts";
import { wake } from "./effects/waits.ts";
import type { Runtime } from "./runtime.ts";

const INTERVAL_MS = 5000;
/** Temporal's listing is eventually consistent, so each look overlaps the last. */
const LISTING_LAG_MS = 60_000;
/** Runs to ask about at a time. */
const BATCH = 100;

/**
 * Keeps the store and Temporal in step. Each worker tidies what it holds itself, also while it drains, and one does the
 * rest for all. It is harmless if two do.
 */
export function keepHouse(runtime: Runtime): void {
  const { member, log } = runtime;
  const repeat = async (chore: () => Promise<void>, { forAll = false, everyMs = INTERVAL_MS } = {}) => {
    for (;;) {
      await setTimeout(everyMs);
      if (forAll && !member.isHousekeeper) continue;
      await chore().catch((error: unknown) => log.warn({ err: error }, "housekeeping failed, and will be tried again"));
    }
  };
  void repeat(() => releaseUnused(runtime));
  void repeat(() => forgetStrayCredentials(runtime));
  void repeat(() => wakeUnwatched(runtime.store, (id) => wake(runtime, id)), { forAll: true, everyMs: 1000 });
  void repeat(reviver(runtime), { forAll: true });
  void repeat(abandonedPauser(runtime), { forAll: true });
  void repeat(archiver(runtime), { forAll: true });
}

/** A run may have stopped, may be held or waiting, or may have gone on at another worker. */
async function releaseUnused({ store, workspaces, agents, toolProcesses, member: { begun } }: Runtime): Promise<void> {
  const kept = [...new Set([...workspaces.runIds(), ...agents.runIds(), ...toolProcesses.runIds()])];
  for (const { id, status, seq, isIdle } of kept.length > 0 ? await readProgress(store, kept, INTERVAL_MS) : []) {
    const hasMoved = seq > (begun.get(id) ?? Infinity);
    if (hasMoved || status !== "running" || isIdle) workspaces.release(id);
    // An outside agent's program is kept through holds and waits, and so is the process of a task's tools.
    if (!hasMoved && (status === "running" || status === "waiting")) continue;
    agents.release(id);
    toolProcesses.release(id);
  }
}

/** A client that dies between saving a key and starting its run leaves the key behind. */
async function forgetStrayCredentials({ store, credentials }: Runtime): Promise<void> {
  const saved = (await credentials.olderThan(60_000)).filter((name) => !name.startsWith(SCHEDULE_KEYS));
  if (saved.length === 0) return;
  for (const { id, status } of await readProgress(store, saved, 0))
    if (status === null || hasEnded(status)) await credentials.forget(id);
}

/**
 * A run has no workflow if its client died just after writing it, and those are found at once. The rest, whose
 * workflow was terminated or lost, are found by a round that takes one batch at a time.
 */
function reviver(runtime: Runtime): () => Promise<void> {
  let after = "";
  return async () => {
    const page = { quietMs: INTERVAL_MS, limit: BATCH };
    const round = await quietRuns(runtime.store, { ...page, after });
    after = round[BATCH - 1] ?? "";
    for (const runId of new Set([...(await untouchedRuns(runtime.store, page)), ...round]))
      await revive(runtime, runId);
  };
}

async function revive(runtime: Runtime, runId: string): Promise<void> {
  const { workflow } = runtime.temporal;
  const found = await workflow.getHandle(runId).describe().catch(unless(WorkflowNotFoundError));
  if (found?.status.name === "RUNNING") return;
  // Someone who terminates the workflow in Temporal's UI means the run to stop, once.
  const stop = { runId, requestId: `terminated-${found?.runId}`, intervention: { type: "cancel" } as const };
  if (found?.status.name === "TERMINATED" && statusOf((await intervene(runtime, stop)).position.state) !== "running")
    return;
  await workflow
    .start("run", { workflowId: runId, taskQueue: runtime.store.taskQueue, args: [{}] })
    .catch(unless(WorkflowExecutionAlreadyStartedError));
}

/** An MCP client that is killed cannot pause its run. It must be missed twice, since it may only be reconnecting. */
function abandonedPauser(runtime: Runtime): () => Promise<void> {
  const { store } = runtime;
  let missed: string[] = [];
  return async () => {
    const missedBefore = missed;
    missed = [];
    for (const runId of await untouchedRuns(store, { quietMs: INTERVAL_MS, limit: BATCH })) {
      if ((await findRun(store, runId))?.spec.model !== MCP_CLIENT || (await hasClient(store, runId))) continue;
      missed.push(runId);
      if (!missedBefore.includes(runId)) continue;
      const given = { type: "pause", reason: NO_CLIENT } as const;
      await sendIntervention(runtime, { runId, given }, { mayQueue: true }).catch(unless(RefusedError));
    }
  };
}

type Closed = Execution & { closedAt: Date };

/** Temporal drops a closed history after its retention, which on a local stack is a day. Replay needs it for good. */
export function archiver(runtime: Runtime): () => Promise<void> {
  let closedAfter = new Date(0);
  return async () => {
    const beganMs = Date.now();
    // Temporal's SQL stores give an open workflow a close time in the far future, so that alone would match it.
    const query = `TaskQueue = '${runtime.store.taskQueue}' and WorkflowType = 'run' and ExecutionStatus != 'Running' and CloseTime > '${closedAfter.toISOString()}'`;
    const batch: Closed[] = [];
    for await (const { workflowId, runId, startTime, closeTime } of runtime.temporal.workflow.list({ query })) {
      batch.push({ runId: workflowId, executionId: runId, startedAt: startTime, closedAt: closeTime ?? startTime });
      if (batch.length === BATCH) await archive(runtime, batch.splice(0));
    }
    if (batch.length > 0) await archive(runtime, batch);
    closedAfter = new Date(beganMs - LISTING_LAG_MS);
  };
}

async function archive({ store, temporal }: Runtime, executions: Closed[]): Promise<void> {
  for (const execution of await unarchived(store, executions)) {
    const workflow = temporal.workflow.getHandle(execution.runId, execution.executionId);
    const history = await workflow.fetchHistory().catch(unless(WorkflowNotFoundError));
    if (history) await archiveHistory(store, execution, historyToJSON(history));
  }
}
