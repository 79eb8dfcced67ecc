import { join } from "node:path";
import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import { RefusedError } from "../core/errors.ts";
import { Credentials } from "../store/credentials.ts";
import type { Settings } from "../store/settings.ts";
import type { Store } from "../store/store.ts";
import type { Position } from "../store/trace.ts";
import { Launcher, probeSandbox } from "./sandbox/index.ts";
import { CacheWarming } from "./steps/cache-warming.ts";
import { OverlayBackend } from "./workspace/overlay.ts";
import { Scratch } from "./workspace/scratch.ts";
import type { WorkspaceBackend } from "./workspace/types.ts";
import { Workspaces } from "./workspace/workspaces.ts";

/** What a worker's activities share. */
export interface Runtime {
  store: Store;
  log: Logger;
  credentials: Credentials;
  workspaces: Workspaces;
  cacheWarming: CacheWarming;
  /** The last position that this worker saw of each run. Steps never change, so it saves reading them back. */
  positions: LRUCache<string, Position>;
  /** The attempt that each run has under way here. */
  attempts: Map<string, AbortController>;
}

export function createRuntime({ store, settings, log }: { store: Store; settings: Settings; log: Logger }): Runtime {
  const scratch = new Scratch(join(settings.home, "work"), log);
  const backend = retriedUntilItWorks(async () => {
    const places = { cacheDirectory: settings.cacheDirectory, stateDirectory: scratch.make() };
    const probe = await probeSandbox(places);
    if (!probe.ok) throw new RefusedError(`This machine cannot confine the agent's commands. ${probe.problem}`);
    const launcher = await Launcher.start(places);
    return new OverlayBackend({ store, launcher, scratch, settings });
  });
  return {
    store,
    log,
    credentials: new Credentials(settings.home),
    workspaces: new Workspaces({ backend, scratch, log }),
    cacheWarming: new CacheWarming(),
    positions: new LRUCache({ max: 10_000 }),
    attempts: new Map(),
  };
}

/** A machine with no sandbox still serves its old runs, and a compiler that is installed later needs no restart. */
function retriedUntilItWorks(start: () => Promise<WorkspaceBackend>): WorkspaceBackend {
  let started = start();
  started.catch(() => {});
  return { mount: async (request) => (await (started = started.catch(start))).mount(request) };
}
