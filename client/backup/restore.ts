import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { z } from "zod";
import { RefusedError, unless, UsageError } from "../../core/errors.ts";
import { neededObjects } from "../../store/blobs/inventory.ts";
import { Database, SCHEMA_VERSION } from "../../store/database.ts";
import { withMaintenanceLock } from "../../store/gc/barrier.ts";
import { copyObjects } from "../../store/gc/copy-objects.ts";
import { pauseOutsideActors, renumberTransactions } from "../../store/moves/after-restore.ts";
import { DirectoryObjects } from "../../store/objects/objects.ts";
import { PRESENT } from "../../store/presence.ts";
import { readSchedules } from "../../store/schedules.ts";
import { readSettings, type Settings, type TemporalTarget } from "../../store/settings/settings.ts";
import { storeOn } from "../../store/store.ts";
import type { ConnectOptions } from "../context.ts";
import { readJson } from "../files.ts";
import { checkExternalServers } from "../stack/external.ts";
import { layout } from "../stack/home.ts";
import { withPostgresAlone } from "../stack/postgres-alone.ts";
import { type DumpLine, loadDump, readDump } from "./dump.ts";
import { backupLayout, Manifest } from "./layout.ts";
import { obtainPgRestore, readPgDump } from "./pg-dump.ts";

export interface Restored {
  takenAt: string;
  /** Unfinished runs that could have acted outside since the backup. Each waits for `resume` or `cancel`. */
  paused: string[];
  /** The other unfinished runs. They go on as they were, once a worker is up. */
  live: string[];
  /** These do not fire until they are resumed. */
  schedules: string[];
}

const STATE_TABLES = ["state_scopes", "state_log"];

export async function restoreFrom(source: string, options: ConnectOptions): Promise<Restored> {
  const { env = process.env, onProgress = () => {} } = options;
  const directory = resolve(source);
  const manifest = readManifest(directory);
  const settings = readSettings(env);
  if (!settings.temporal && existsSync(layout(settings.home).temporal))
    throw new RefusedError(`${settings.home} has been used. Set DROVER_HOME to a new directory.`);
  await checkExternalServers(settings);
  const { rows, pgDump } = backupLayout(directory);
  const isOld = !existsSync(rows) && existsSync(pgDump);
  const lines = isOld ? readPgDump(await obtainPgRestore(pgDump, settings, onProgress), pgDump) : readDump(rows);
  return withPostgresAlone(settings, onProgress, (url) =>
    withMaintenanceLock(url, async () => {
      const database = await Database.open(url);
      return fill(database, settings, { directory, manifest, lines }).finally(() => database.close());
    }),
  );
}

function readManifest(directory: string): Manifest {
  const manifest = readJson(backupLayout(directory).manifest, Manifest);
  if (manifest === undefined)
    throw new UsageError(`${directory} holds no finished backup. \`drover backup\` makes one.`);
  // A backup holds only rows, and no migration since the first release has changed a table that it fills.
  if (manifest.format <= SCHEMA_VERSION) return manifest;
  throw new RefusedError(
    `This backup has format ${manifest.format}, and this Drover restores up to ${SCHEMA_VERSION}. Upgrade Drover.`,
  );
}

async function fill(
  database: Database,
  settings: Settings,
  { directory, manifest, lines }: { directory: string; manifest: Manifest; lines: AsyncIterable<DumpLine> },
): Promise<Restored> {
  const paths = backupLayout(directory);
  if ((await database.run(`select from drover.workers where ${PRESENT}`)) > 0)
    throw new RefusedError("A worker is using the database in DROVER_DATABASE_URL. Stop it, or name a new database.");
  await claim(database, manifest);
  const store = await storeOn(database, settings, { isRestoring: true });
  // Row-level security would refuse the rows of shared state, even from the tables' owner.
  for (const table of STATE_TABLES) await database.run(`alter table drover.${table} no force row level security`);
  await database.transaction((queries) => loadDump(queries, lines));
  for (const table of STATE_TABLES) await database.run(`alter table drover.${table} force row level security`);

  const copies = new DirectoryObjects(paths.objects);
  const names = await copyObjects({ from: copies, to: store.blobs.objects, staging: store.blobs.directory });
  const lost = (await database.transaction(neededObjects)).find((name) => !names.has(name));
  if (lost !== undefined)
    throw new RefusedError(`The backup lacks ${paths.objects}/${lost}. Copy it whole, and try again.`);
  await renumberTransactions(store);
  // The one worker of a local stack polls no other queue.
  if (!settings.hasExternalWorkers)
    await database.run("update drover.runs set task_queue = $1 where id = root_id", [store.taskQueue]);
  const runs = await pauseOutsideActors(store, manifest.takenAt);
  if (settings.temporal) await requireNoWorkflows(settings.temporal, [...runs.paused, ...runs.live]);
  await database.run("update drover.store set is_restoring = false");
  return { takenAt: manifest.takenAt, ...runs, schedules: (await readSchedules(store)).map(({ name }) => name) };
}

/**
 * Marks the store as being restored, and clears the rows that an earlier try left. Its objects get a new folder, so
 * that a `gc` here cannot take those of the original, nor the other way round.
 */
function claim(database: Database, { storeId, generation }: Manifest): Promise<void> {
  return database.transaction(async (queries) => {
    await queries.run("select set_config('drover.backup', 'on', true)");
    const claimed = await queries.run(
      `update drover.store set id = $1, generation = $2, is_restoring = true,
         blob_folder = case when is_restoring and id = $1 and blob_folder is not null then blob_folder else gen_random_uuid() end,
         blob_marker = null, blob_location = null, blob_routes = '{}', has_objects = false
       where is_restoring or not (exists (select from drover.blobs) or exists (select from drover.state_scopes))`,
      [storeId, generation],
    );
    if (claimed === 0)
      throw new RefusedError("This store is not empty. Set DROVER_HOME, or DROVER_DATABASE_URL, to a new one.");
    const tables = await queries.column(
      z.string(),
      `select format('drover.%I', tablename) from pg_tables
       where schemaname = 'drover' and tablename not in ('store', 'migrations')`,
    );
    await queries.run("alter table drover.state_log disable trigger append_only");
    await queries.run(`truncate ${tables.join()}`);
    await queries.run("alter table drover.state_log enable trigger append_only");
  });
}

/** A workflow that is further on than the store would lead its run astray. */
async function requireNoWorkflows({ namespace, ...target }: TemporalTarget, runIds: string[]): Promise<void> {
  const { Client, Connection, WorkflowNotFoundError } = await import("@temporalio/client");
  const connection = await Connection.connect(target);
  try {
    for (const id of runIds) {
      const found = await new Client({ connection, namespace }).workflow
        .getHandle(id)
        .describe()
        .catch(unless(WorkflowNotFoundError));
      if (found) {
        throw new RefusedError(
          `Temporal's namespace ${namespace} knows run ${id} already. Set TEMPORAL_NAMESPACE to a new one, and restore again.`,
        );
      }
    }
  } finally {
    await connection.close();
  }
}
