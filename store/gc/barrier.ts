import { setTimeout as sleep } from "node:timers/promises";
import { errorCode, RefusedError } from "../../core/errors.ts";
import { type Database, type Queries, withAdvisoryLock } from "../database.ts";

export const LOCK_NOT_AVAILABLE = "55P03";
const MAX_TRIES = 100;

/**
 * Runs `work` in a transaction, at a moment when no write is half done, and holds new ones up until it commits. Every
 * write notes its blobs in `drover.writes` and so takes a lock on that table, which makes this free for writers.
 */
export async function withWritesBlocked<Result>(
  database: Database,
  work: (queries: Queries) => Promise<Result>,
): Promise<Result> {
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    try {
      return await database.transaction(async (queries) => {
        // To wait behind a frozen writer would stop all runs. And in a deadlock, this gives way first.
        await queries.run("set local lock_timeout = '500ms'");
        await queries.run("lock table drover.writes in exclusive mode");
        return work(queries);
      });
    } catch (error) {
      if (errorCode(error) !== LOCK_NOT_AVAILABLE) throw error;
      await sleep(500);
    }
  }
  throw new RefusedError(
    "A write to the store has been open for over a minute. Stop the frozen process, and try again.",
  );
}

/** Waits until no collection, backup or restore is at work on the database. */
export function withMaintenanceLock<Result>(databaseUrl: string, work: () => Promise<Result>): Promise<Result> {
  return withAdvisoryLock(databaseUrl, { name: "drover upkeep" }, async (connection) => {
    const result = await work();
    // If the connection was lost, so was the lock.
    await connection.run("select");
    return result;
  });
}
