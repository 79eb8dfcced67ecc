import { ActivityFailure, type ActivityOptions, ApplicationFailure } from "@temporalio/workflow";
import { isCancellation, workflowInfo } from "@temporalio/workflow";
import type { Activities } from "../activities/index.ts";
import { HANDED_OVER, NO_SLOT, overflowQueue, workerQueue } from "../core/workflow-names.ts";
import { activities, DURABLE } from "./activities.ts";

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
