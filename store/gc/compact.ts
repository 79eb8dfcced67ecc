import { z } from "zod";
import { errorCode } from "../../core/errors.ts";
import { Connection } from "../connection.ts";
import { isDiskFull } from "../database.ts";
import { freeBytes, RESERVE_BYTES } from "../disk.ts";
import type { Store } from "../store.ts";
import { LOCK_NOT_AVAILABLE } from "./barrier.ts";

// Only for a local stack's Postgres, whose disk is the user's own and on which Drover may do as it likes.

/** A rewrite holds up every step, so it must gain this much, and this share of what it copies. */
const MIN_GAIN_BYTES = 8 * 1024 * 1024;
const MIN_GAIN_SHARE = 0.25;
/** What a rewrite leaves free while both copies exist. */
const MARGIN_BYTES = 48 * 1024 * 1024;

/** `live` errs upwards: pages are not filled to the brim, and each row is in an index. */
const SIZES = `
  select pg_total_relation_size('drover.blobs')::float8 as total,
         (coalesce(sum(size) filter (where generation is null), 0) * 1.1 + count(*) * 300)::float8 as live
  from drover.blobs`;

/** Deleting rows fills the log, which only a checkpoint lets Postgres write over. */
export async function checkpointIfTight({ database, blobs }: Store): Promise<void> {
  const directory = blobs.disks.databaseDirectory;
  if (directory !== undefined && freeBytes(directory) < RESERVE_BYTES) await database.run("checkpoint");
}

/** Gives the room of deleted rows back to the system. Returns how much is worth giving back and could not be. */
export async function compact(store: Store): Promise<number> {
  const { database, blobs } = store;
  const directory = blobs.disks.databaseDirectory;
  if (directory === undefined) return 0;
  const measure = async () => {
    const Sizes = z.object({ total: z.number(), live: z.number() });
    const { total, live } = Sizes.parse((await database.rows(Sizes, SIZES))[0]);
    const share = freeBytes(directory) < RESERVE_BYTES ? 0 : MIN_GAIN_SHARE;
    return { live, gain: total - live >= Math.max(MIN_GAIN_BYTES, live * share) ? total - live : 0 };
  };
  const { live, gain } = await measure();
  if (gain === 0) return 0;
  const isRewritten = freeBytes(directory) >= live + MARGIN_BYTES && (await rewrite(database.url));
  // This needs no room. It frees the table's end, and lets later rows take the place of the others.
  if (!isRewritten) await database.run("vacuum drover.blobs");
  await database.run("checkpoint");
  return isRewritten ? 0 : Math.round((await measure()).gain);
}

async function rewrite(connectionString: string): Promise<boolean> {
  const connection = await new Connection({ connectionString }).connect();
  try {
    // Every step would queue behind this while it waits for a frozen reader.
    await connection.query("set lock_timeout = '5s'");
    await connection.query("vacuum full drover.blobs");
    return true;
  } catch (error) {
    // Whatever has filled the disk may have gone on since it was measured.
    if (errorCode(error) === LOCK_NOT_AVAILABLE || isDiskFull(error)) return false;
    throw error;
  } finally {
    await connection.end();
  }
}
