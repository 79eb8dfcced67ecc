import { type CustomSlotSupplier, type NativeConnection, Worker, type WorkerOptions } from "@temporalio/worker";
import type { ActivitySlotInfo, WorkerTuner } from "@temporalio/worker";
import { overflowQueue, workerQueue } from "../../core/workflow-names.ts";
import { StoreCodec } from "../../store/codec.ts";
import { createActivities } from "../index.ts";
import type { Runtime } from "../runtime.ts";
import type { Slots } from "./slots.ts";

/** Far more than the slots for work: waits, and steps that queue for a slot, are activities too. */
const MAX_ACTIVITIES = 50_000;
/** After the drain time, steps are aborted. This is for them to report it. */
const ABORT_TIME_MS = 3000;

/** Temporal's workers for the three queues that a Drover worker polls: the shared one, its own, and the overflow. */
export function createPollers(
  runtime: Runtime,
  { connection, bundle }: { connection: NativeConnection; bundle: string },
): Promise<Worker[]> {
  const { id, host, pid, taskQueue } = runtime.member.info;
  const { drainMs } = runtime.workerSettings;
  const common = {
    connection,
    namespace: runtime.temporal.options.namespace,
    identity: `${pid}@${host}`,
    activities: createActivities(runtime),
    dataConverter: { payloadCodecs: [new StoreCodec(runtime.store)] },
    // A cancellation arrives with a heartbeat, so none is held back.
    maxHeartbeatThrottleInterval: "1 second",
    shutdownGraceTime: drainMs,
    shutdownForceTime: drainMs + ABORT_TIME_MS,
  } satisfies Partial<WorkerOptions>;
  return Promise.all([
    Worker.create({
      ...common,
      taskQueue,
      workflowBundle: { codePath: bundle },
      sinks: { trace: { reached: { fn: () => {} } } },
      maxConcurrentActivityTaskExecutions: MAX_ACTIVITIES,
      // How long a dead worker holds up a signal. A busy one that misses it must replay the whole history.
      stickyQueueScheduleToStartTimeout: "5 seconds",
    }),
    Worker.create({
      ...common,
      taskQueue: workerQueue(taskQueue, id),
      maxConcurrentActivityTaskExecutions: MAX_ACTIVITIES,
    }),
    Worker.create({
      ...common,
      taskQueue: overflowQueue(taskQueue),
      tuner: pollingWhileVacant(runtime.slots),
      maxConcurrentActivityTaskPolls: 1,
    }),
  ]);
}

function pollingWhileVacant(slots: Slots): WorkerTuner {
  const activityTaskSlotSupplier: CustomSlotSupplier<ActivitySlotInfo> = {
    type: "custom",
    reserveSlot: (_, signal) => slots.vacancy(signal).then(() => ({})),
    tryReserveSlot: () => null,
    markSlotUsed() {},
    releaseSlot() {},
  };
  const unused = { type: "fixed-size", numSlots: 2 } as const;
  return {
    activityTaskSlotSupplier,
    workflowTaskSlotSupplier: unused,
    localActivityTaskSlotSupplier: unused,
    nexusTaskSlotSupplier: unused,
  };
}
