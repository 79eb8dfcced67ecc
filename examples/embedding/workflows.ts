import { ActivityCancellationType, CancellationScope, isCancellation } from "@temporalio/workflow";
import { proxyActivities, workflowInfo } from "@temporalio/workflow";
import type { createActivities } from "./activities.ts";

const { startAgent, awaitAgent, cancelAgent } = proxyActivities<ReturnType<typeof createActivities>>({
  startToCloseTimeout: "30 days",
  heartbeatTimeout: "30 seconds",
  cancellationType: ActivityCancellationType.TRY_CANCEL,
  retry: { nonRetryableErrorTypes: ["UsageError", "RefusedError"] },
});

export interface Ticket {
  number: string;
  prompt: string;
  workspace: string;
}

/** Your own workflow: it has an agent work on a ticket. If it is cancelled, so is the agent. */
export async function resolveTicket(ticket: Ticket): Promise<string> {
  // Every retry names the same run, so no second one is ever started.
  const id = `ticket-${workflowInfo().firstExecutionRunId}`;
  // A start that was cut short could still succeed, and nobody would cancel that run.
  await CancellationScope.nonCancellable(() => startAgent(id, ticket));
  try {
    return await awaitAgent(id);
  } catch (error) {
    if (isCancellation(error)) await CancellationScope.nonCancellable(() => cancelAgent(id));
    throw error;
  }
}
