import { accessSync, constants, existsSync, statfsSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { errorMessage } from "../../core/errors.ts";
import { formatSize } from "../../core/units.ts";
import type { Settings } from "../../store/settings/settings.ts";
import { readGrantCeiling } from "../../store/settings/worker.ts";
import { checkBucket, checkExternalPostgres, checkExternalTemporal } from "./external.ts";
import { checkHome } from "./home.ts";
import { stackOwner } from "./lock.ts";
import { postgresAccount } from "./parts/postgres.ts";
import type { ProgramSpec } from "./programs/fetch.ts";
import { findProgram, postgresSpec, temporalSpec } from "./programs/find.ts";
import { describeSandbox, probeSandbox } from "./sandbox.ts";
import { checkSameSettings } from "./settings.ts";
import { isSupervised, missingParts, readState } from "./state.ts";

export interface Diagnosis {
  name: string;
  ok: boolean;
  /** What was found; for a failure, also the cure. */
  detail: string;
}

const MIN_FREE_BYTES = 1e9;

/** A check returns what it found, or throws. */
const CHECKS: Record<string, (settings: Settings) => string | Promise<string>> = {
  node,
  home,
  disk,
  temporal,
  postgres,
  blobs: ({ bucket, blobDirectory }) => (bucket ? checkBucket(bucket) : blobDirectory),
  sandbox,
  ceiling,
  stack,
};

/** Checks what a run needs. Starts and downloads nothing. */
export function diagnose(settings: Settings): Promise<Diagnosis[]> {
  return Promise.all(Object.entries(CHECKS).map(([name, check]) => diagnosisOf(name, () => check(settings))));
}

export async function diagnosisOf(name: string, check: () => string | Promise<string>): Promise<Diagnosis> {
  try {
    return { name, ok: true, detail: await check() };
  } catch (error) {
    return { name, ok: false, detail: errorMessage(error) };
  }
}

function node(): string {
  if (process.versions.node.localeCompare("20.19", "en", { numeric: true }) >= 0) return process.version;
  throw new Error(`Node ${process.version} is too old. Install 20.19 or later.`);
}

function home(settings: Settings): string {
  const existing = nearestExisting(settings.home);
  try {
    if (!statSync(existing).isDirectory()) throw new Error("not a directory");
    accessSync(existing, constants.W_OK | constants.X_OK);
  } catch (cause) {
    throw new Error(`${existing} is not a writable directory. Set DROVER_HOME to one.`, { cause });
  }
  if (existing !== settings.home) return `${settings.home} (created on first use)`;
  checkHome(settings.home);
  return settings.home;
}

function disk(settings: Settings): string {
  const { bavail, bsize } = statfsSync(nearestExisting(settings.home));
  const free = `${formatSize(bavail * bsize)} free`;
  if (bavail * bsize >= MIN_FREE_BYTES) return free;
  throw new Error(`Only ${free} for ${settings.home}. Free some space, or set DROVER_HOME to a larger disk.`);
}

function nearestExisting(path: string): string {
  return existsSync(path) ? path : nearestExisting(dirname(path));
}

function temporal(settings: Settings): Promise<string> {
  if (settings.temporal) return checkExternalTemporal(settings.temporal);
  return describeProgram(temporalSpec(settings), ({ cli }) => cli);
}

async function postgres(settings: Settings): Promise<string> {
  if (settings.databaseUrl) return checkExternalPostgres(settings.databaseUrl);
  await postgresAccount();
  return describeProgram(postgresSpec(settings), ({ bin, major }) => `version ${major} in ${bin}`);
}

async function describeProgram<T>(spec: ProgramSpec<T>, describe: (program: T) => string): Promise<string> {
  const program = await findProgram(spec);
  if (program) return describe(program);
  const [source] = spec.sources;
  if (source) return `not installed; fetched on first use from ${source.name}`;
  throw new Error(`Drover cannot find or fetch ${spec.title}. ${spec.cure}`);
}

async function sandbox(settings: Settings): Promise<string> {
  const probe = await probeSandbox(settings);
  if (!probe.ok) throw new Error(probe.problem);
  const faster = probe.faster === undefined ? [] : [`To get the faster overlay back end: ${probe.faster}`];
  return [describeSandbox(probe), ...probe.enforced, ...faster].join("\n");
}

function ceiling(settings: Settings): string {
  const grants = readGrantCeiling(settings);
  return grants ? `no task gets more than ${JSON.stringify(grants)}` : "none; DROVER_GRANT_CEILING sets one";
}

function stack(settings: Settings): string {
  if (settings.hasExternalWorkers) return "none is needed; `drover status` lists the outside workers";
  const state = readState(settings.home);
  if (!stackOwner(settings.home) || !state || !isSupervised(state)) return "stopped; the next command starts it";
  checkSameSettings(settings, state);
  const missing = missingParts(state);
  if (missing.length === 0)
    return state.withoutWorker ? "running, with no worker until a command needs one" : "running";
  if (state.failure) throw new Error(state.failure.message);
  return `starting ${missing.join(", ")}`;
}
