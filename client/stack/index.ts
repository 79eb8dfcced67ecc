// Every command loads this module, so all but the check that the stack is up is imported on demand.
import type { Settings } from "../../store/settings/settings.ts";
import { currentBuild } from "./build.ts";
import { checkSameSettings } from "./settings.ts";
import type { Progress } from "./start.ts";
import { isSupervised, missingParts, readState, type Stack, stackOf } from "./state.ts";

/** Starts or repairs whatever is not running, and resolves once a worker of this build is polling. Safe to race. */
export async function ensureStack(settings: Settings, options: { onProgress?: Progress } = {}): Promise<Stack> {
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
