// Every command loads this module, so all but the check that the stack is up is imported on demand.
import type { Settings } from "../../store/settings/settings.ts";
import { currentBuild, wantedBuild } from "./build.ts";
import { checkSameSettings } from "./settings.ts";
import type { StartOptions } from "./start.ts";
import { isReady, isSupervised, readState, type Stack, stackOf } from "./state.ts";

/** Starts or repairs whatever is not running, and resolves once a worker of this build is polling. Safe to race. */
export async function ensureStack(settings: Settings, options: Partial<StartOptions> = {}): Promise<Stack> {
  const { needsWorker = true, onProgress = () => {} } = options;
  const { home, hasExternalWorkers, databaseUrl, temporal } = settings;
  if (hasExternalWorkers && databaseUrl && temporal) return { databaseUrl, temporal };
  const state = readState(home);
  if (state && isSupervised(state)) {
    checkSameSettings(settings, state);
    const buildId = currentBuild().id;
    if (wantedBuild(home)?.id === buildId && isReady(state, { needsWorker, buildId })) return stackOf(settings, state);
  }
  const { start } = await import("./start.ts");
  return start(settings, { needsWorker, onProgress });
}
