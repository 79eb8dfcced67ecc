import { existsSync, lstatSync, readdirSync, statfsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { clientConfig } from "../../store/database-url.ts";
import { inspectorLink } from "../../store/settings/addresses.ts";
import type { Settings } from "../../store/settings/settings.ts";
import { openStore } from "../../store/store.ts";
import { NO_WORKER, presentWorkers } from "../../store/workers.ts";
import { checkExternalPostgres } from "./external.ts";
import { layout } from "./home.ts";
import { stackOwner } from "./lock.ts";
import { isAlive, type ProcessId } from "./processes.ts";
import { probeSandbox } from "./sandbox.ts";
import { isSupervised, missingParts, readState } from "./state.ts";

/** Ready for JSON, and free of secrets but for the inspector's link. A pid is null unless that process is alive now. */
export type StackStatus = Awaited<ReturnType<typeof stackStatus>>;

/** Starts nothing. */
export async function stackStatus(settings: Settings) {
  const state = readState(settings.home);
  const livePid = (id: ProcessId | undefined) => (id && isAlive(id) ? id.pid : null);
  const isOwned = settings.hasExternalWorkers || stackOwner(settings.home) !== undefined;
  const supervised = isOwned && state !== undefined && isSupervised(state);
  // A running worker has the settings that it was started with, whatever this command's are.
  const { workspaceBackend, landlockAbi } = supervised ? (state.sandbox ?? {}) : settings;
  const sandbox = await probeSandbox({ ...settings, workspaceBackend, landlockAbi });
  const running = supervised && !state.withoutWorker && missingParts(state).length === 0;
  const workerPid = livePid(state?.parts.worker);
  const workers: { pid: number; host?: string }[] = workerPid ? [{ pid: workerPid }] : [];
  const temporalIsExternal = supervised ? !state.temporal : settings.temporal !== undefined;
  const postgresIsExternal = supervised ? !state.postgres : settings.databaseUrl !== undefined;
  const externalTemporal = temporalIsExternal ? settings.temporal : undefined;
  const localTemporal = temporalIsExternal ? undefined : state?.temporal;
  return {
    running,
    home: settings.home,
    supervisor: { pid: livePid(state?.supervisor) },
    temporal: {
      outside: temporalIsExternal,
      address: (externalTemporal ?? localTemporal)?.address ?? null,
      namespace: externalTemporal?.namespace ?? "default",
      ui: localTemporal?.ui ?? null,
      cli: localTemporal?.cli ?? null,
      pid: livePid(state?.parts.temporal),
    },
    postgres: {
      outside: postgresIsExternal,
      // An outside server's may hold a password.
      url: postgresIsExternal ? null : (state?.postgres?.url ?? null),
      pid: livePid(state?.parts.postgres),
    },
    workers,
    inspector: (supervised && inspectorLink(settings.home)) || null,
    sandbox,
    disk: await diskUse(settings.home, postgresIsExternal ? settings.databaseUrl : state?.postgres?.url),
    logs: layout(settings.home).logs,
    /** Why a part that is down last failed to start. */
    problem: running ? null : (state?.failure?.message ?? null),
    ...(settings.hasExternalWorkers && (await fleetStatus({ ...settings, databaseUrl: settings.databaseUrl ?? "" }))),
  };
}

/** With outside workers, those of the task queue count. */
async function fleetStatus(location: Settings & { databaseUrl: string }) {
  await checkExternalPostgres(location.databaseUrl);
  const store = await openStore(location);
  const workers = await presentWorkers(store, store.taskQueue).finally(() => store.database.close());
  const running = workers.length > 0;
  return { running, workers, problem: running ? null : NO_WORKER };
}

/** What can be made again from the store. */
const CACHES = ["stat-cache", "work", "pool", "layers"];
const WALK_MS = 200;
const QUERY_TIMEOUT_MS = 2000;

/** In bytes. What is in the store is null while Postgres does not answer. */
async function diskUse(home: string, databaseUrl: string | undefined) {
  const stored = databaseUrl === undefined ? undefined : await storeSizes(databaseUrl);
  const caches = measure(CACHES.map((name) => join(home, name)));
  const disk = existsSync(home) ? statfsSync(home) : undefined;
  return {
    database: stored?.database ?? null,
    /** The large blobs, in their directory or bucket. */
    blobs: stored?.blobs ?? null,
    temporal: measure([layout(home).temporal]).bytes,
    caches: caches.bytes,
    /** There was no time to count all the caches. */
    areCachesLarger: !caches.isWhole,
    free: disk ? disk.bavail * disk.bsize : null,
  };
}

async function storeSizes(connectionString: string): Promise<{ database: number; blobs: number } | undefined> {
  const { Client } = await import("pg");
  const timeouts = { connectionTimeoutMillis: QUERY_TIMEOUT_MS, query_timeout: QUERY_TIMEOUT_MS };
  const client = new Client({ ...clientConfig(connectionString), ...timeouts }).on("error", () => {});
  try {
    await client.connect();
    const { rows } = await client.query(
      `select (select sum(pg_total_relation_size(oid)) from pg_class
               where relnamespace = 'drover'::regnamespace and relkind = 'r')::float8 as database,
              (select coalesce(sum(size), 0) from drover.blobs where generation is not null)::float8 as blobs`,
    );
    return z.object({ database: z.number(), blobs: z.number() }).parse(rows[0]);
  } catch {
    // The status of a broken stack is the one that is most wanted.
    return undefined;
  } finally {
    await client.end();
  }
}

/** A cache can hold millions of files, so this stops after a moment. */
function measure(roots: string[]): { bytes: number; isWhole: boolean } {
  const deadlineMs = performance.now() + WALK_MS;
  const pending = [...roots];
  let bytes = 0;
  for (let path = pending.pop(); path !== undefined; path = pending.pop()) {
    try {
      const stats = lstatSync(path);
      bytes += stats.blocks * 512;
      if (stats.isDirectory()) for (const name of readdirSync(path)) pending.push(join(path, name));
    } catch {
      // It has just been removed, or an agent made it unreadable.
    }
    if (performance.now() > deadlineMs) break;
  }
  return { bytes, isWhole: pending.length === 0 };
}
