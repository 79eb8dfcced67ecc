import { ActivityCancellationType, type ActivityOptions, proxyActivities } from "@temporalio/workflow";
import { type LocalActivityOptions, proxyLocalActivities } from "@temporalio/workflow";
import type { Activities } from "../activities/index.ts";
import { asSummary } from "../core/story.ts";

/**
 * Retries never run out: an activity fails only while something is down, and pauses the run itself when it is not
 * getting anywhere. A dead worker is noticed by its heartbeats, so the other timeout only has to outlast any effect.
 */
export const DURABLE: ActivityOptions = {
  startToCloseTimeout: "30 days",
  heartbeatTimeout: "10 seconds",
  retry: { initialInterval: "200 milliseconds", maximumInterval: "3 seconds" },
  // A cancelled attempt can do no harm, since its commit is fenced.
  cancellationType: ActivityCancellationType.TRY_CANCEL,
};

/** `summary` is what Temporal's UI shows for the activity. The text may be an agent's. */
export function activities(summary?: string, options: ActivityOptions = DURABLE): Activities {
  return proxyActivities<Activities>({ ...options, summary: summary && asSummary(summary) });
}

/** Saves a trip through Temporal's task queue. Only for short work that may be repeated. */
export function localActivities(summary: string): Activities {
  const { startToCloseTimeout, retry } = DURABLE;
  const options: LocalActivityOptions = { startToCloseTimeout, retry, localRetryThreshold: "1 second" };
  return proxyLocalActivities<Activities>({ ...options, summary: asSummary(summary) });
}
