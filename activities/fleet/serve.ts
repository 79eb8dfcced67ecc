import { Client } from "@temporalio/client";
import { NativeConnection, type Worker } from "@temporalio/worker";
import { UsageError } from "../../core/errors.ts";
import { readSettings } from "../../store/settings.ts";
import { openStore } from "../../store/store.ts";
import { readWorkerSettings } from "../../store/worker-settings.ts";
import { keepHouse } from "../housekeeping.ts";
import { createRuntime, type Runtime } from "../runtime.ts";
import { createPollers } from "./pollers.ts";
import { createLog, installTelemetry } from "./telemetry.ts";

/** Makes this process a worker, until SIGTERM or SIGINT has drained it. `bundle` is the file of workflow code. */
export async function serve(env: NodeJS.ProcessEnv, bundle: string): Promise<void> {
  const [settings, workerSettings] = [readSettings(env), readWorkerSettings(env)];
  const { databaseUrl, temporal } = settings;
  if (!databaseUrl || !temporal) throw new UsageError("A worker needs DROVER_DATABASE_URL and TEMPORAL_ADDRESS.");
  const log = createLog(workerSettings);
  installTelemetry(log, workerSettings);

  const { namespace, ...target } = temporal;
  const [store, connection] = await Promise.all([
    openStore({ ...settings, databaseUrl }),
    NativeConnection.connect(target),
  ]);
  const client = new Client({ connection, namespace });
  const runtime = createRuntime({ store, settings, workerSettings, log, temporal: client });
  const { member } = runtime;
  const [pollers] = await Promise.all([createPollers(runtime, { connection, bundle }), member.rollCall()]);
  const polling = pollers.map((poller) => poller.run());
  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => drain(runtime, pollers));
  void member.attend(log);
  void keepHouse(runtime);
  log.info({ worker: member.info.id, taskQueue: member.info.taskQueue }, "ready");
  process.send?.("ready");

  await Promise.all(
    // A step that will not stop is Temporal's to hand over, and no failure of the drain.
    polling.map((stopped) => stopped.catch((error: unknown) => member.draining.aborted || Promise.reject(error))),
  );
  log.info("drained");
}

function drain({ member, slots, log, workerSettings }: Runtime, pollers: Worker[]): void {
  if (member.draining.aborted) return;
  log.info({ steps: slots.taken, drainMs: workerSettings.drainMs }, "draining");
  // First, so that this worker is not given back what it hands over.
  for (const poller of pollers) if (poller.getState() === "RUNNING") poller.shutdown();
  member.drain();
}
