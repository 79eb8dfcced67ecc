import { executeChild, ParentClosePolicy, workflowInfo } from "@temporalio/workflow";
import { quoted } from "../core/temporal/details.ts";
import { activities, DURABLE } from "./activities.ts";

export { fork } from "./fork.ts";
export { run } from "./run.ts";

/** Runs the command that the store holds under this workflow's id. Its output has been seen, so it is not retried. */
export function exec(): Promise<number> {
  return activities(undefined, { ...DURABLE, retry: { maximumAttempts: 1 } }).exec(workflowInfo().workflowId);
}

/** The same for a request to try a run's files without each of their hunks. */
export function hunks(): Promise<void> {
  return activities(undefined, { ...DURABLE, retry: { maximumAttempts: 1 } }).hunks(workflowInfo().workflowId);
}

/** One firing of a schedule. It lasts as long as its run, since that is what the overlap policy goes by. */
export async function firing(schedule: string): Promise<void> {
  const runId = await activities("snapshot the source").fire({
    schedule,
    firingId: workflowInfo().firstExecutionRunId,
  });
  await executeChild("run", {
    workflowId: runId,
    args: [{}],
    staticSummary: `Scheduled by ${quoted(schedule)}`,
    parentClosePolicy: ParentClosePolicy.REQUEST_CANCEL,
  });
}
