import {
  ActivityCancellationType,
  ActivityFailure,
  type ActivityOptions,
  ApplicationFailure,
  isCancellation,
  type LocalActivityOptions,
  proxyActivities,
  proxyLocalActivities,
  workflowInfo,
} from "@temporalio/workflow";
import type { Activities } from "../activities/index.ts";
import { asSummary } from "../core/temporal/details.ts";
import { HANDED_OVER, NO_SLOT, overflowQueue, workerQueue } from "../core/temporal/names.ts";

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

/** The failures after which another try on the same worker is pointless. */
const WORKER_IS_GONE = [HANDED_OVER, "TemporalTimeout:Heartbeat"];

/** Keeps a run's steps on the worker that has its files and services, for as long as that worker takes them. */
export class Placement {
  /** Undefined for a new run or fork, which any worker may take, and while there is only one worker. */
  worker: string | undefined;

  /** The name may be forged. It then leads to another of Drover's workers, or costs one timeout. */
  prefer(worker: unknown): void {
    this.worker = typeof worker === "string" && /^[\da-f]{12}$/.test(worker) ? worker : undefined;
  }

  /** Calls a step's activity on the run's worker, or else on any. */
  async step<Result>(summary: string, call: (on: Activities) => Promise<Result>): Promise<Result> {
    const { taskQueue } = workflowInfo();
    let options = this.worker === undefined ? DURABLE : onWorker(workerQueue(taskQueue, this.worker));
    for (;;) {
      try {
        return await call(activities(summary, options));
      } catch (error) {
        if (!(error instanceof ActivityFailure) || isCancellation(error)) throw error;
        if (error.cause instanceof ApplicationFailure && error.cause.type === NO_SLOT)
          options = { ...DURABLE, taskQueue: overflowQueue(taskQueue) };
        else if (options.scheduleToStartTimeout !== undefined) options = DURABLE;
        else throw error;
      }
    }
  }
}

function onWorker(taskQueue: string): ActivityOptions {
  return {
    ...DURABLE,
    taskQueue,
    scheduleToStartTimeout: "3 seconds",
    retry: { ...DURABLE.retry, nonRetryableErrorTypes: WORKER_IS_GONE },
  };
}
