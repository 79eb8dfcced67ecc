import { once } from "node:events";
import { createServer } from "node:http";
import { isIPv6 } from "node:net";
import { setTimeout } from "node:timers/promises";
import type { MetricMeter } from "@temporalio/common";
import { type Logger as TemporalLogger, type LogLevel, Runtime as TemporalRuntime } from "@temporalio/worker";
import { type Logger, pino } from "pino";
import { errorMessage, UsageError } from "../../core/errors.ts";
import { statusOf } from "../../core/run/machine.ts";
import { hasEnded } from "../../core/run/status.ts";
import type { ListenAddress, WorkerSettings } from "../../store/settings/worker.ts";
import type { Position } from "../../store/trace/steps.ts";
import type { StepHost } from "../step/context.ts";
import type { FleetMember } from "./member.ts";

/** One JSON object a line, on standard output. */
export function createLog({ logLevel }: WorkerSettings): Logger {
  // A line that cannot be written, as on a full disk, is dropped.
  process.stdout.removeAllListeners("error").on("error", () => {});
  const formatters = { level: (level: string) => ({ level }) };
  return pino({ level: logLevel, timestamp: pino.stdTimeFunctions.isoTime, formatters }, process.stdout);
}

/** Sends the SDK's logs to `log`, and serves the metrics. Once in a process. */
export function installTelemetry(log: Logger, { metrics }: WorkerSettings): TemporalRuntime {
  const bindAddress = metrics && `${isIPv6(metrics.host) ? `[${metrics.host}]` : metrics.host}:${metrics.port}`;
  const prometheus = {
    countersTotalSuffix: true,
    unitSuffix: true,
    useSecondsForDurations: true,
    histogramBucketOverrides: HISTOGRAM_BUCKETS,
  };
  try {
    return TemporalRuntime.install({
      logger: forwardingTo(log),
      shutdownSignals: [],
      telemetryOptions: {
        logging: { filter: { core: "WARN", other: "ERROR" }, forward: {} },
        ...(bindAddress && { metrics: { prometheus: { bindAddress, ...prometheus } } }),
      },
    });
  } catch (cause) {
    if (bindAddress === undefined) throw cause;
    throw new UsageError(
      `Cannot serve metrics on ${bindAddress} (${errorMessage(cause)}). Give each worker its own DROVER_METRICS_ADDRESS.`,
      { cause },
    );
  }
}

/** What the SDK calls information is its own change of state, once for each queue. */
const LEVELS = { TRACE: "trace", DEBUG: "trace", INFO: "debug", WARN: "warn", ERROR: "error" } as const;

function forwardingTo(log: Logger): TemporalLogger {
  const write = (level: LogLevel, message: string, meta: Record<string, unknown> = {}) => {
    // Two of the three queues are meant to have no workflows.
    if (!log.isLevelEnabled(LEVELS[level]) || message.startsWith("No workflows registered")) return;
    // Whoever has a task's token can answer for it.
    const { workflowId, runId, error, taskToken: _, ...rest } = meta;
    log[LEVELS[level]]({ ...rest, runId: workflowId, executionId: runId, err: error }, message);
  };
  const at = (level: LogLevel) => write.bind(undefined, level);
  return { log: write, trace: at("TRACE"), debug: at("DEBUG"), info: at("INFO"), warn: at("WARN"), error: at("ERROR") };
}

type Parts = Pick<StepHost, "store" | "temporal" | "workspaces"> & { member: FleetMember };

const ANSWER_MS = 5000;

/** `GET /health` is 200 while the worker can take a step, and 503 otherwise. It says nothing but that. */
export async function serveHealth(runtime: Parts, { host, port }: ListenAddress): Promise<void> {
  const server = createServer((request, response) => {
    if (request.url !== "/health") return void response.writeHead(404).end();
    void healthOf(runtime).then((health) =>
      response.writeHead(health.ok ? 200 : 503, { "content-type": "application/json" }).end(JSON.stringify(health)),
    );
  });
  await once(server.listen(port, host), "listening").catch((cause: unknown) => {
    throw new UsageError(
      `Cannot serve health checks (${errorMessage(cause)}). Give each worker its own DROVER_HEALTH_ADDRESS.`,
      { cause },
    );
  });
}

async function healthOf({ store, temporal, workspaces, member }: Parts) {
  const { connection, workflowService, options } = temporal;
  const describe = () => workflowService.describeNamespace({ namespace: options.namespace });
  const [postgres, reachesTemporal, sandbox] = await Promise.all([
    succeeds(store.database.run("select")),
    succeeds(connection.withDeadline(Date.now() + ANSWER_MS, describe)),
    succeeds(workspaces.confinement()),
  ]);
  const draining = member.draining.aborted;
  const ok = postgres && reachesTemporal && sandbox && !draining;
  return { ok, postgres, temporal: reachesTemporal, sandbox, draining };
}

function succeeds(check: Promise<unknown>): Promise<boolean> {
  return Promise.race([check.then(() => true), setTimeout(ANSWER_MS, false)]).catch(() => false);
}

export type Metrics = ReturnType<typeof createMetrics>;

/** They are served beside those of Temporal's SDK, and cost nothing while they are not. */
export function createMetrics(meter: MetricMeter) {
  return {
    steps: meter.createHistogram("drover_step_seconds", "float", undefined, "Committed steps, by kind"),
    runsEnded: meter.createCounter("drover_runs_ended", undefined, "Runs that a step on this worker ended, by status"),
    slots: meter.createGauge("drover_slots", "int", undefined, "The worker's concurrency"),
    slotsUsed: meter.createGauge("drover_slots_used", "int", undefined, "Steps at work"),
    stepsQueued: meter.createGauge("drover_steps_queued", "int", undefined, "Steps that wait for a slot"),
  };
}

export const HISTOGRAM_BUCKETS = { drover_step_seconds: [0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600] };

/** Nothing that a task or a model wrote goes into either. */
export function reportStep(
  { log, metrics }: { log: Logger; metrics: Metrics },
  { run, step, state }: Position,
  elapsedMs: number,
): void {
  const [{ seq, kind }, status] = [step, statusOf(state)];
  log.info({ runId: run.id, seq, kind, status, durationMs: Math.round(elapsedMs) }, "step");
  metrics.steps.record(elapsedMs / 1000, { kind });
  if (hasEnded(status)) metrics.runsEnded.add(1, { status });
}
