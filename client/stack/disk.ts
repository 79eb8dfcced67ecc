import { existsSync, lstatSync, readdirSync, statfsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { layout } from "./home.ts";

/** In bytes. What is in the store is null while Postgres does not answer. */
export interface DiskUse {
  database: number | null;
  /** The large blobs, in their directory or bucket. */
  blobs: number | null;
  temporal: number;
  /** What can be made again from the store. */
  caches: number;
  /** There was no time to count all the caches. */
  areCachesLarger: boolean;
  /** On the home's disk. */
  free: number | null;
}

const CACHES = ["stat-cache", "work", "pool", "layers"];
const WALK_MS = 200;
const QUERY_TIMEOUT_MS = 2000;

export async function diskUse(home: string, databaseUrl: string | undefined): Promise<DiskUse> {
  const stored = databaseUrl === undefined ? undefined : await storeSizes(databaseUrl);
  const caches = measure(CACHES.map((name) => join(home, name)));
  const disk = existsSync(home) ? statfsSync(home) : undefined;
  return {
    database: stored?.database ?? null,
    blobs: stored?.blobs ?? null,
    temporal: measure([layout(home).temporal]).bytes,
    caches: caches.bytes,
    areCachesLarger: !caches.isWhole,
    free: disk ? disk.bavail * disk.bsize : null,
  };
}

async function storeSizes(connectionString: string): Promise<{ database: number; blobs: number } | undefined> {
  const { Client } = await import("pg");
  const timeouts = { connectionTimeoutMillis: QUERY_TIMEOUT_MS, query_timeout: QUERY_TIMEOUT_MS };
  const client = new Client({ connectionString, ...timeouts }).on("error", () => {});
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
