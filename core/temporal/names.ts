// This file imports no schema. Temporal evaluates a workflow's modules anew for each workflow, and
// building the schemas would be a large part of a fork's time.

export const INTERVENE_UPDATE = "intervene";
/** For what may be sent in any number: Temporal lets a workflow have only ten updates at a time. */
export const INTERVENE_SIGNAL = "intervention";
export const FORK_UPDATE = "fork";
/** Tells the workflow that a client has moved the head. */
export const WAKE_SIGNAL = "wake";
/** Tells it that an MCP client's call is in the store. */
export const OFFER_SIGNAL = "offer";
/** Tells it that its wait may be over. */
export const READY_SIGNAL = "ready";

/** Polled by one worker alone. */
export function workerQueue(taskQueue: string, workerId: string): string {
  return `${taskQueue}@${workerId}`;
}

/** Steps that found their worker full. Only workers with a free slot poll it. */
export function overflowQueue(taskQueue: string): string {
  return `${taskQueue}@overflow`;
}

/** The types of the failures by which a worker passes a step on: it is draining, or it is full. */
export const HANDED_OVER = "HandedOver";
export const NO_SLOT = "NoSlot";
