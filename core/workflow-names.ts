// This file imports no schema. Temporal evaluates a workflow's modules anew for each workflow, and
// building the schemas would be a large part of a fork's time.

export const INTERVENE_UPDATE = "intervene";
export const FORK_UPDATE = "fork";
/** Tells the workflow that a client has moved the head. */
export const WAKE_SIGNAL = "wake";

export function taskQueueOf(storeId: string): string {
  return `drover-${storeId}`;
}

export function workflowOptions(storeId: string, workflowId: string): { workflowId: string; taskQueue: string } {
  return { workflowId, taskQueue: taskQueueOf(storeId) };
}
