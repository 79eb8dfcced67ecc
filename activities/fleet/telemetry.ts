import { isIPv6 } from "node:net";
import { type Logger as TemporalLogger, type LogLevel, Runtime as TemporalRuntime } from "@temporalio/worker";
import { type Logger, pino } from "pino";
import { errorMessage, UsageError } from "../../core/errors.ts";
import type { WorkerSettings } from "../../store/settings/worker.ts";
import { HISTOGRAM_BUCKETS } from "./metrics.ts";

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
