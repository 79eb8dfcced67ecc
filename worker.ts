import { rename, writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { readSettings } from "./store/settings.ts";

// `--bundle` is a step of the build, and `--probe` says whether this machine can confine a command. With neither, this
// is a worker, for the Postgres and Temporal that its environment names. Each mode loads only what it needs.

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));
const BUNDLE = here("workflow-bundle.js");

async function bundle(): Promise<void> {
  const { bundleWorkflowCode, DefaultLogger } = await import("@temporalio/worker");
  const { code } = await bundleWorkflowCode({
    workflowsPath: here("workflows/index.js"),
    logger: new DefaultLogger("ERROR"),
  });
  await writeFile(`${BUNDLE}.${process.pid}`, code);
  await rename(`${BUNDLE}.${process.pid}`, BUNDLE);
}

async function probe(): Promise<void> {
  const { chooseBackend } = await import("./activities/workspace/choice.ts");
  console.log(JSON.stringify(await chooseBackend(readSettings(process.env))));
}

async function serve(): Promise<void> {
  const [{ NativeConnection, Runtime, Worker }, { Client }, { pino }] = await Promise.all([
    import("@temporalio/worker"),
    import("@temporalio/client"),
    import("pino"),
  ]);
  const { keepHouse } = await import("./activities/housekeeping.ts");
  const { createActivities } = await import("./activities/index.ts");
  const { createRuntime } = await import("./activities/runtime.ts");
  const { taskQueueOf } = await import("./core/workflow-names.ts");
  const { StoreCodec } = await import("./store/codec.ts");
  const { openStore } = await import("./store/store.ts");

  const settings = readSettings(process.env);
  const { databaseUrl, temporal, blobDirectory } = settings;
  if (!databaseUrl || !temporal) throw new Error("A worker needs DROVER_DATABASE_URL and TEMPORAL_ADDRESS.");
  const log = pino();
  const forward = (level: "info" | "warn" | "error") => (message: string, meta?: object) => log[level](meta, message);
  const logger = {
    log() {},
    trace() {},
    debug() {},
    info: forward("info"),
    warn: forward("warn"),
    error: forward("error"),
  };
  Runtime.install({ logger });

  const { namespace, ...target } = temporal;
  const [store, connection] = await Promise.all([
    openStore({ databaseUrl, blobDirectory }),
    NativeConnection.connect(target),
  ]);
  const runtime = createRuntime({ store, settings, log, temporal: new Client({ connection, namespace }) });
  const worker = await Worker.create({
    connection,
    namespace,
    taskQueue: taskQueueOf(store.id),
    workflowBundle: { codePath: BUNDLE },
    activities: createActivities(runtime),
    dataConverter: { payloadCodecs: [new StoreCodec(store)] },
    // Runs that wait for other runs do so in an activity, and must not take all the slots.
    maxConcurrentActivityTaskExecutions: 2000,
    sinks: { trace: { reached: { fn: () => {} } } },
    // These two decide how soon a command is cancelled, and how soon a dead worker's runs go on elsewhere.
    maxHeartbeatThrottleInterval: "1 second",
    stickyQueueScheduleToStartTimeout: "2 seconds",
    // A step that is cut short is taken again, so there is little to wait for.
    shutdownGraceTime: "1 second",
    shutdownForceTime: "4 seconds",
  });
  const stopped = new AbortController();
  void keepHouse(runtime, runtime.temporal, stopped.signal);
  process.send?.("ready");
  await worker.run().finally(() => stopped.abort());
  // Sandboxes end with this process.
  process.exit(0);
}

await (process.argv.includes("--bundle") ? bundle() : process.argv.includes("--probe") ? probe() : serve());
