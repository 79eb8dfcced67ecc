import { type ChildProcess, spawn } from "node:child_process";
import { statfsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { RefusedError } from "../../core/errors.ts";
import { isDiskFull } from "../../store/database.ts";
import type { Settings } from "../../store/settings/settings.ts";
import { readGrantCeiling, readWorkerSettings } from "../../store/settings/worker.ts";
import { withFile } from "../files.ts";
import { type Build, currentBuild, wantedBuild } from "./build.ts";
import { checkExternalServers } from "./external.ts";
import { refuseFleet } from "./fleet.ts";
import { layout, prepareHome, replaceJson } from "./home.ts";
import { stackOwner } from "./lock.ts";
import { excerpt, logPath, logSize, readLogSince } from "./logs.ts";
import { postgresAccount } from "./parts/postgres.ts";
import { isAlive, POLL_MS, signalProcess } from "./processes.ts";
import { findGuard, obtainProgram, postgresSpec, temporalSpec } from "./programs/find.ts";
import { backgroundEnvironment, checkSameSettings } from "./settings.ts";
import { isReady, isSupervised, missingParts, readState, type Stack, stackOf } from "./state.ts";
import type { Programs, SupervisorRequest } from "./supervisor.ts";

/** Gets one line at a time, and only when there is something to wait for. */
export type Progress = (message: string) => void;

export interface StartOptions {
  /** If not, only the servers are started and waited for. */
  needsWorker: boolean;
  onProgress: Progress;
}

const START_TIMEOUT_MS = 120_000;
const NUDGE_INTERVAL_MS = 500;
const MAX_SUPERVISOR_STARTS = 3;

export async function start(settings: Settings, options: StartOptions): Promise<Stack> {
  const { home } = settings;
  const build = currentBuild();
  // The worker would fail on these, with the cause only in its log.
  readGrantCeiling(settings);
  readWorkerSettings(process.env);
  prepareHome(home);
  await refuseFleet(settings);
  try {
    options.onProgress(stackOwner(home) ? "Waiting for the local stack" : "Starting the local stack");
    replaceJson(layout(home).wantedBuild, build);
    return await waitUntilUp(settings, options);
  } catch (cause) {
    if (!isDiskFull(cause) && statfsSync(home).bavail > 0) throw cause;
    const cure = "Free some space, as `drover gc` does, and try again.";
    throw new RefusedError(`The disk that holds ${home} is full. ${cure}`, { cause });
  }
}

/** Brings back a stack whose supervisor has died, as it was. It makes no new request, and so never undoes a stop. */
export async function repair(settings: Settings, onProgress: Progress): Promise<Stack> {
  const state = readState(settings.home);
  if (state) checkSameSettings(settings, state);
  return waitUntilUp(settings, { needsWorker: !state?.withoutWorker, onProgress });
}

async function waitUntilUp(settings: Settings, options: StartOptions): Promise<Stack> {
  const { home } = settings;
  const { needsWorker } = options;
  const startSupervisor = supervisorStarter(settings, currentBuild(), options);
  const sinceMs = Date.now();
  // Counting polls, not reading the clock, leaves out fetching and the time for which the machine slept.
  for (let waitedMs = 0; waitedMs < START_TIMEOUT_MS; waitedMs += POLL_MS) {
    // If two installations race, the later request stands for both.
    const buildId = wantedBuild(home)?.id;
    if (buildId === undefined) throw new RefusedError("The local stack was stopped as it started.");
    const state = readState(home);
    if (state?.failure && state.failure.atMs >= sinceMs && state.failure.atMs <= Date.now()) {
      throw new RefusedError(state.failure.message);
    }
    if (state && isSupervised(state)) {
      checkSameSettings(settings, state);
      if (!state.isPrivate) signalProcess(state.supervisor, "SIGTERM");
      else if (isReady(state, { needsWorker, buildId })) return stackOf(settings, state);
      const mayNudge = needsWorker || !state.withoutWorker;
      if (mayNudge && waitedMs % NUDGE_INTERVAL_MS === 0) signalProcess(state.supervisor, "SIGUSR2");
    } else if (!stackOwner(home)) await startSupervisor();
    await sleep(POLL_MS);
  }
  const state = readState(home);
  const [name = "supervisor"] = state ? missingParts(state) : [];
  throw new RefusedError(
    `The local stack's ${name} was not ready after ${START_TIMEOUT_MS / 1000} s. Run \`drover down\` and try again. ` +
      `The log is ${logPath(home, name)}.${excerpt(readLogSince(logPath(home, name), 0))}`,
  );
}

/** Racing commands each start a supervisor. One gets the home's lock, and the others exit. */
function supervisorStarter(settings: Settings, build: Build, { needsWorker, onProgress }: StartOptions) {
  // A worker that has outlived its supervisor is stopped by the next, and so must be replaced.
  const orphan = readState(settings.home);
  const hasWorker = orphan?.parts.worker !== undefined && !orphan.stopping && isAlive(orphan.parts.worker);
  const log = logPath(settings.home, "supervisor");
  const offset = logSize(log);
  let programs: Programs | undefined;
  let child: ChildProcess | undefined;
  let starts = 0;
  return async () => {
    if (child?.exitCode === null && child.signalCode === null) return;
    if (++starts > MAX_SUPERVISOR_STARTS) {
      throw new RefusedError(
        `The stack's supervisor could not start. See ${log}.${excerpt(readLogSince(log, offset))}`,
      );
    }
    programs ??= await gatherPrograms(settings, { needsWorker, onProgress });
    const request: SupervisorRequest = { programs, withoutWorker: !needsWorker && !hasWorker };
    const args = [join(build.dist, "client/stack/supervisor.js"), JSON.stringify(request)];
    const options = { cwd: "/", env: backgroundEnvironment(settings), detached: true };
    child = withFile(log, "a", (file) => spawn(build.node, args, { ...options, stdio: ["ignore", file, file] }));
    // A failed spawn sets the exit code, and counts like any other.
    child.on("error", () => {}).unref();
  };
}

/** Here and not in the supervisor, where nobody would see the progress and the user's npm and conda settings are gone. */
async function gatherPrograms(settings: Settings, { needsWorker, onProgress }: StartOptions): Promise<Programs> {
  const { cacheDirectory, databaseUrl, temporal } = settings;
  await Promise.all([checkExternalServers(settings), databaseUrl ?? postgresAccount()]);
  const [postgresProgram, temporalProgram, guard] = await Promise.all([
    databaseUrl ? undefined : obtainProgram(postgresSpec(settings), { cacheDirectory, onProgress }),
    temporal ? undefined : obtainProgram(temporalSpec(settings), { cacheDirectory, onProgress }),
    temporal ? undefined : findGuard(cacheDirectory, { needsWorker }),
  ]);
  return { postgresBin: postgresProgram?.bin, temporal: temporalProgram, guard };
}
