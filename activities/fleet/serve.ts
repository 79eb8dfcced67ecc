import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { Client } from "@temporalio/client";
import { NativeConnection, type Worker } from "@temporalio/worker";
import { UsageError } from "../../core/errors.ts";
import type { Settings } from "../../store/settings.ts";
import { openStore } from "../../store/store.ts";
import { readWorkerSettings } from "../../store/worker-settings.ts";
import { keepHouse } from "../housekeeping.ts";
import { createRuntime, type Runtime } from "../runtime.ts";
import { serveHealth } from "./health.ts";
import { createMetrics } from "./metrics.ts";
import { createPollers } from "./pollers.ts";
import { createLog, installTelemetry } from "./telemetry.ts";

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
  if (workerSettings.health) await serveHealth(runtime, workerSettings.health);
  const [pollers] = await Promise.all([createPollers(runtime, { connection, bundle }), member.rollCall()]);
  const polling = pollers.map((poller) =>
    // A step that will not stop is Temporal's to hand over, and no failure of the drain.
    poller.run().catch((error: unknown) => member.draining.aborted || Promise.reject(error)),
  );
  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => drain(runtime, pollers));
  void member.attend();
  keepHouse(runtime);
  log.info({ worker: member.info.id, taskQueue: store.taskQueue }, "ready");
  process.send?.("ready");

  const overdue = once(member.draining, "abort").then(() => setTimeout(workerSettings.drainMs + LAST_RESORT_MS));
  await Promise.race([Promise.all(polling).then(() => runtime.workspaces.close()), overdue]);
  log.info("drained");
}

function drain({ member, slots, log, workerSettings }: Runtime, pollers: Worker[]): void {
  if (member.draining.aborted) return;
  log.info({ steps: slots.taken, drainMs: workerSettings.drainMs }, "draining");
  // First, so that this worker is not given back what it hands over.
  for (const poller of pollers) if (poller.getState() === "RUNNING") poller.shutdown();
  member.drain();
}
