import { workflowInfo } from "@temporalio/workflow";
import { activities, DURABLE } from "./activities.ts";

/** Runs the command that the store holds under this workflow's id. Its output has been seen, so it is not retried. */
export function exec(): Promise<number> {
  return activities(undefined, { ...DURABLE, retry: { maximumAttempts: 1 } }).exec(workflowInfo().workflowId);
}
