// Every command loads this module, so all but the check that the stack is up is imported on demand.
import type { Settings } from "../../store/settings/settings.ts";
import { currentBuild } from "./build.ts";
import type { Diagnosis } from "./diagnose.ts";
import { checkSameSettings } from "./settings.ts";
import { isSupervised, missingParts, readState, type Stack, stackOf } from "./state.ts";
import type { StackStatus } from "./status.ts";

export type { Diagnosis, Stack, StackStatus };

interface EnsureOptions {
  /** Gets one line at a time, and only when there is something to wait for. */
  onProgress?: (message: string) => void;
}

/** Starts or repairs whatever is not running, and resolves once a worker of this build is polling. Safe to race. */
export async function ensureStack(settings: Settings, options: EnsureOptions = {}): Promise<Stack> {
  const { hasExternalWorkers, databaseUrl, temporal } = settings;
  if (hasExternalWorkers && databaseUrl && temporal) return { databaseUrl, temporal };
  const state = readState(settings.home);
  if (state && isSupervised(state)) {
    checkSameSettings(settings, state);
    if (missingParts(state).length === 0 && state.workerBuildId === currentBuild().id) return stackOf(settings, state);
  }
  const { start } = await import("./start.ts");
  return start(settings, options.onProgress ?? (() => {}));
}

/** Stops everything that the stack started, and resolves once it is gone. Data stays. */
export async function stopStack(settings: Settings): Promise<void> {
  const { stop } = await import("./stop.ts");
  await stop(settings.home);
}

/** Starts nothing. */
export async function stackStatus(settings: Settings): Promise<StackStatus> {
  const { status } = await import("./status.ts");
  return status(settings);
}

/** Checks what a run needs. Starts and downloads nothing. */
export async function diagnose(settings: Settings): Promise<Diagnosis[]> {
  const { runChecks } = await import("./diagnose.ts");
  return runChecks(settings);
}
