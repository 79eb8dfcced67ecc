import { existsSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import pg from "pg";
import { z } from "zod";
import { RefusedError } from "../../core/errors.ts";
import type { Database } from "../../store/database.ts";
import type { Settings } from "../../store/settings/settings.ts";
import { excerpt } from "../stack/logs.ts";
import { programsDirectory } from "../stack/programs/fetch.ts";
import { obtainProgram, postgresSpec } from "../stack/programs/find.ts";
import { condaSources } from "../stack/programs/sources.ts";

/** The first two are made anew, and the rest is of use only to the processes that wrote it. */
const LEFT_OUT = [
  "migrations",
  "migrations_id_seq",
  "store",
  "writes",
  "workers",
  "execs",
  "exec_output",
  "grant_requests",
];

export interface DumpFile {
  database: Database;
  settings: Settings;
  path: string;
  onProgress?: (message: string) => void;
}

/** One consistent moment of the store. Only rows: tables and roles are made to suit the server that they come to. */
export function writeDump(file: DumpFile): Promise<void> {
  const tables = ["--schema=drover", ...LEFT_OUT.map((table) => `--exclude-table=drover.${table}`)];
  const format = ["--format=custom", "--data-only", "--enable-row-security"];
  return run("pg_dump", file, [...format, ...tables, "--file", file.path]);
}

export function loadDump(file: DumpFile): Promise<void> {
  return run("pg_restore", file, ["--data-only", "--single-transaction", file.path]);
}

async function run(program: string, file: DumpFile, args: string[]): Promise<void> {
  const { url } = file.database;
  // The password stays out of the list of processes. The option opens every scope of shared state to reading.
  const bare = url.replace(/^(\w+:\/\/[^:@/]*):[^/]*@/, "$1@").replace(/(?<=[?&])password=[^&]*&?/, "");
  const target = `${bare}${/[?&]$/.test(bare) ? "" : bare.includes("?") ? "&" : "?"}options=-cdrover.backup%3Don`;
  const env = { PGPASSWORD: new pg.Client({ connectionString: url }).password ?? undefined };
  const path = join(await obtainTools(file), program);
  const result = await execa(path, ["--no-password", "--dbname", target, ...args], { env, reject: false });
  if (result.failed) throw new RefusedError(`${program} failed.${excerpt(result.stderr || "It was killed.")}`);
}

/** Those of the server's own version: older ones refuse it, and newer ones write what it may not understand. */
async function obtainTools({ database, settings, onProgress = () => {} }: DumpFile): Promise<string> {
  const sql = "select current_setting('server_version_num')::integer / 10000";
  const [major] = await database.column(z.number(), sql);
  const { cacheDirectory } = settings;
  const cacheName = `postgresql_tools-${major}`;
  const inspect = async (directory: string) => {
    if (!["pg_dump", "pg_restore"].every((name) => existsSync(join(directory, name)))) return undefined;
    const { stdout } = await execa(join(directory, "pg_dump"), ["--version"], { reject: false });
    return /\(PostgreSQL\) (\d+)/.exec(stdout)?.[1] === String(major) ? directory : undefined;
  };
  return obtainProgram(
    {
      title: `pg_dump and pg_restore ${major}`,
      cacheName,
      directories: [...postgresSpec(settings).directories, join(programsDirectory(cacheDirectory), cacheName)],
      inspect,
      sources: condaSources(`postgresql=${major}`),
      cure: `Install the client programs of Postgres ${major}, and put them on the PATH.`,
    },
    { cacheDirectory, onProgress },
  );
}

/** Written last: a directory without it holds no backup. */
export const Manifest = z.object({
  /** The number of migrations, whose tables the dump has the rows of. */
  format: z.number(),
  storeId: z.uuid(),
  generation: z.number(),
  /** All that was committed before this is in the backup. */
  takenAt: z.iso.datetime(),
});
export type Manifest = z.infer<typeof Manifest>;

export function backupLayout(directory: string) {
  return {
    manifest: join(directory, "backup.json"),
    dump: join(directory, "store.dump"),
    objects: join(directory, "objects"),
  };
}
