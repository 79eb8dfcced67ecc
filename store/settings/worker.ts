import { readFileSync } from "node:fs";
import { parse } from "yaml";
import { errorMessage, UsageError } from "../../core/errors.ts";
import { parseInput } from "../../core/parse.ts";
import { Grants } from "../../core/sandbox/grants.ts";
import { durationMs } from "../../core/units.ts";
import { type Settings, variableReader } from "./settings.ts";

export interface WorkerSettings {
  /** The most steps that work at once. Those that only wait do not count. */
  concurrency: number;
  /** How long running steps may go on after SIGTERM. */
  drainMs: number;
  /** The variables of the worker's own that a task may name. */
  sharedVariables: string[];
  logLevel: (typeof LOG_LEVELS)[number];
  metrics?: ListenAddress;
  health?: ListenAddress;
}

export interface ListenAddress {
  host: string;
  port: number;
}

const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;
const MAX_CONCURRENCY = 10_000;
const MAX_DRAIN_MS = 86_400_000;

/** An empty variable counts as unset. */
export function readWorkerSettings(env: NodeJS.ProcessEnv): WorkerSettings {
  const read = variableReader(env);
  const address = "a port on loopback such as 9464, or an IP address and port such as 0.0.0.0:9464";
  return {
    concurrency: read("DROVER_CONCURRENCY", `a whole number from 1 to ${MAX_CONCURRENCY}`, concurrency) ?? 200,
    drainMs: read("DROVER_DRAIN_TIME", "a duration of up to a day, such as 90s or 10m", drainMs) ?? 25_000,
    sharedVariables: env.DROVER_SHARED_VARIABLES ? names(env.DROVER_SHARED_VARIABLES) : [],
    logLevel:
      read("DROVER_LOG_LEVEL", "debug, info, warn or error", (text) => LOG_LEVELS.find((level) => level === text)) ??
      "info",
    metrics: read("DROVER_METRICS_ADDRESS", address, listenAddress),
    health: read("DROVER_HEALTH_ADDRESS", address, listenAddress),
  };
}

function concurrency(text: string): number | undefined {
  return /^[1-9]\d*$/.test(text) && Number(text) <= MAX_CONCURRENCY ? Number(text) : undefined;
}

function drainMs(text: string): number | undefined {
  return durationMs(text) <= MAX_DRAIN_MS ? durationMs(text) : undefined;
}

function names(text: string): string[] {
  const given = text.split(",").map((name) => name.trim());
  // It is not quoted, since what is wrong with it may be that it holds a value.
  if (given.every((name) => /^[A-Za-z_]\w*$/.test(name))) return given;
  throw new UsageError("DROVER_SHARED_VARIABLES must hold only the names of variables, with commas between them.");
}

function listenAddress(text: string): ListenAddress | undefined {
  const [, v4, v6, port] = /^(?:(\d+(?:\.\d+){3}):|\[([\da-f:]+)\]:)?([1-9]\d*)$/i.exec(text) ?? [];
  return Number(port) <= 65_535 ? { host: v4 ?? v6 ?? "127.0.0.1", port: Number(port) } : undefined;
}

/** The most that any task may be granted. Throws `UsageError` for a file that is missing or wrong. */
export function readGrantCeiling({ grantCeilingFile: file }: Settings): Grants | undefined {
  if (file === undefined) return undefined;
  let content: unknown;
  try {
    content = parse(readFileSync(file, "utf8"), { prettyErrors: false });
  } catch (cause) {
    const cure = "It must name a YAML or JSON file in the form of a task's `grants`.";
    throw new UsageError(`DROVER_GRANT_CEILING: cannot read ${file} (${errorMessage(cause)}). ${cure}`, { cause });
  }
  return parseInput(Grants, content ?? {}, `DROVER_GRANT_CEILING (${file})`);
}
