import { inspectorLink } from "../../store/settings/addresses.ts";
import type { Settings } from "../../store/settings/settings.ts";
import { openStore } from "../../store/store.ts";
import { NO_WORKER, presentWorkers } from "../../store/workers.ts";
import { type DiskUse, diskUse } from "./disk.ts";
import { layout } from "./home.ts";
import { checkOutsidePostgres } from "./outside.ts";
import { ownerOf } from "./owner.ts";
import { isAlive, type ProcessId } from "./processes.ts";
import { probeSandbox, type SandboxStatus } from "./sandbox.ts";
import { isSupervised, missingParts, readState, type State } from "./state.ts";

/** Ready for JSON, and free of secrets but for the inspector's link. A pid is null unless that process is alive now. */
export interface StackStatus {
  /** Every part is ready, and supervised. */
  running: boolean;
  home: string;
  supervisor: { pid: number | null };
  temporal: {
    outside: boolean;
    address: string | null;
    namespace: string;
    ui: string | null;
    cli: string | null;
    pid: number | null;
  };
  /** `url` is that of the local server only: an outside one's may hold a password. */
  postgres: { outside: boolean; url: string | null; pid: number | null };
  /** With outside workers, those of the task queue. */
  workers: { pid: number; host?: string }[];
  /** Its link, while the stack is up. The token in it lets a browser in. */
  inspector: string | null;
  sandbox: SandboxStatus;
  disk: DiskUse;
  /** The directory. */
  logs: string;
  /** Why a part that is down last failed to start. */
  problem: string | null;
}

export async function status(settings: Settings): Promise<StackStatus> {
  const state = readState(settings.home);
  const livePid = (id: ProcessId | undefined) => (id && isAlive(id) ? id.pid : null);
  const isOwned = settings.hasOutsideWorkers || ownerOf(settings.home) !== undefined;
  const supervised = isOwned && state !== undefined && isSupervised(state);
  // A running worker has the settings that it was started with, whatever this command's are.
  const sandbox = await probeSandbox(supervised ? { ...settings, ...sandboxSettingsOf(state) } : settings);
  const running = supervised && missingParts(state).length === 0;
  const workerPid = livePid(state?.parts.worker);
  const temporalIsOutside = supervised ? !state.temporal : settings.temporal !== undefined;
  const postgresIsOutside = supervised ? !state.postgres : settings.databaseUrl !== undefined;
  const outsideTemporal = temporalIsOutside ? settings.temporal : undefined;
  const localTemporal = temporalIsOutside ? undefined : state?.temporal;
  return {
    running,
    home: settings.home,
    supervisor: { pid: livePid(state?.supervisor) },
    temporal: {
      outside: temporalIsOutside,
      address: (outsideTemporal ?? localTemporal)?.address ?? null,
      namespace: outsideTemporal?.namespace ?? "default",
      ui: localTemporal?.ui ?? null,
      cli: localTemporal?.cli ?? null,
      pid: livePid(state?.parts.temporal),
    },
    postgres: {
      outside: postgresIsOutside,
      url: postgresIsOutside ? null : (state?.postgres?.url ?? null),
      pid: livePid(state?.parts.postgres),
    },
    workers: workerPid ? [{ pid: workerPid }] : [],
    inspector: (supervised && inspectorLink(settings.home)) || null,
    sandbox,
    disk: await diskUse(settings.home, postgresIsOutside ? settings.databaseUrl : state?.postgres?.url),
    logs: layout(settings.home).logs,
    problem: running ? null : (state?.failure?.message ?? null),
    ...(settings.hasOutsideWorkers && (await fleetStatus({ ...settings, databaseUrl: settings.databaseUrl ?? "" }))),
  };
}

async function fleetStatus(
  location: Settings & { databaseUrl: string },
): Promise<Pick<StackStatus, "running" | "workers" | "problem">> {
  await checkOutsidePostgres(location.databaseUrl);
  const store = await openStore(location);
  const workers = await presentWorkers(store, store.taskQueue).finally(() => store.database.close());
  const running = workers.length > 0;
  return { running, workers, problem: running ? null : NO_WORKER };
}

function sandboxSettingsOf({ sandbox }: State): Partial<Settings> {
  return { workspaceBackend: sandbox?.workspaceBackend, landlockAbi: sandbox?.landlockAbi };
}
