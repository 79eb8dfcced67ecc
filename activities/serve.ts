import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { Client } from "@temporalio/client";
import {
  type ActivitySlotInfo,
  type CustomSlotSupplier,
  NativeConnection,
  Worker,
  type WorkerOptions,
  type WorkerTuner,
} from "@temporalio/worker";
import { UsageError } from "../core/errors.ts";
import { overflowQueue, workerQueue } from "../core/temporal/names.ts";
import { StoreCodec } from "../store/codec.ts";
import type { Settings } from "../store/settings/settings.ts";
import { readWorkerSettings } from "../store/settings/worker.ts";
import { openStore } from "../store/store.ts";
import { recordFleet } from "../store/workers.ts";
import { failForFault } from "./code-fault.ts";
import type { Slots } from "./fleet/slots.ts";
import { createLog, createMetrics, installTelemetry, serveHealth } from "./fleet/telemetry.ts";
import { watchedWorker } from "./fleet/workflow-thread.ts";
import { archiver, keepHouse } from "./housekeeping.ts";
import { createActivities } from "./index.ts";
import { createRuntime, type Runtime } from "./runtime.ts";

/** Past the drain time and the pollers' own patience, which a Temporal that is down can outlast. */
const LAST_RESORT_MS = 4000;

export interface ServeOptions {
  /** The file of workflow code. */
  bundle: string;
  /** Refuse to start on a machine that cannot confine a command. */
  needsSandbox: boolean;
}

/** Makes this process a worker, until SIGTERM or SIGINT has drained it. */
export async function serve(settings: Settings, { bundle, needsSandbox }: ServeOptions): Promise<void> {
  const workerSettings = readWorkerSettings(process.env);
  const { databaseUrl, temporal } = settings;
  if (!databaseUrl || !temporal) throw new UsageError("A worker needs DROVER_DATABASE_URL and TEMPORAL_ADDRESS.");
  const log = createLog(workerSettings);
  const metrics = createMetrics(installTelemetry(log, workerSettings).metricMeter);

  const { namespace, ...target } = temporal;
  const [store, connection] = await Promise.all([
    openStore({ ...settings, databaseUrl }),
    NativeConnection.connect(target),
  ]);
  const client = new Client({ connection, namespace });
  const runtime = createRuntime({ store, settings, workerSettings, log, metrics, temporal: client });
  const { member } = runtime;
  if (needsSandbox) await runtime.workspaces.confinement();
  if (settings.hasExternalWorkers) await recordFleet(store);
  if (workerSettings.health) await serveHealth(runtime, workerSettings.health);
  const [pollers] = await Promise.all([createPollers(runtime, { connection, bundle }), member.report()]);
  const polling = pollers.map((poller) =>
    // A step that will not stop is Temporal's to hand over, and no failure of the drain.
    poller.run().catch((error: unknown) => member.draining.aborted || Promise.reject(error)),
  );
  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => drain(runtime, pollers));
  void member.keepReporting();
  keepHouse(runtime);
  log.info({ worker: member.info.id, taskQueue: store.taskQueue }, "ready");
  process.send?.("ready");

  const overdue = once(member.draining, "abort").then(() => setTimeout(workerSettings.drainMs + LAST_RESORT_MS));
  await Promise.race([Promise.all(polling).then(() => wrapUp(runtime, settings)), overdue]);
  log.info("drained");
}

/** A local stack may stay down for longer than Temporal keeps the histories that have just closed. */
async function wrapUp(runtime: Runtime, { hasExternalWorkers }: Settings): Promise<void> {
  const archiving = hasExternalWorkers ? undefined : archiver(runtime)();
  await Promise.all([
    runtime.workspaces.close(),
    archiving?.catch((error: unknown) => runtime.log.warn({ err: error }, "the last histories were not archived")),
  ]);
}

function drain({ member, slots, log, workerSettings }: Runtime, pollers: Worker[]): void {
  if (member.draining.aborted) return;
  log.info({ steps: slots.taken, drainMs: workerSettings.drainMs }, "draining");
  // First, so that this worker is not given back what it hands over.
  for (const poller of pollers) if (poller.getState() === "RUNNING") poller.shutdown();
  member.drain();
}

/** No limit in effect: `Slots` bounds the work, and interventions and errands must get in beside it. */
const MAX_ACTIVITIES = 50_000;
/** After the drain time, steps are aborted. This is for them to report it. */
const ABORT_TIME_MS = 3000;

/** Temporal's workers for the three queues that a Drover worker polls: the shared one, its own, and the overflow. */
function createPollers(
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
    watchedWorker((runId, fault) => failForFault(runtime, runId, fault)).create({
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
