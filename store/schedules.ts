import { z } from "zod";
import type { Hash } from "../core/json.ts";
import { Schedule } from "../core/schedule.ts";
import type { Store } from "./store.ts";

export interface StoredSchedule extends Schedule {
  name: string;
  lastRun?: string;
  lastProblem?: string;
}

const Row = z.object({
  name: z.string(),
  definition: z.string(),
  last_run: z.string().nullable(),
  last_problem: z.string().nullable(),
});

/** False if the name is taken. */
export async function insertSchedule(store: Store, name: string, definition: Hash): Promise<boolean> {
  const sql = "insert into drover.schedules values ($1, $2) on conflict do nothing";
  return (await store.database.run(sql, [name, definition])) > 0;
}

/** With no name, all of them. */
export async function readSchedules(store: Store, name?: string): Promise<StoredSchedule[]> {
  const sql = "select * from drover.schedules where name = coalesce($1, name) order by name";
  const rows = await store.database.rows(Row, sql, [name]);
  const read = await store.blobs.readManyJson(rows.map(({ definition }) => definition));
  return rows.map((row) => ({
    ...read(row.definition, Schedule),
    name: row.name,
    lastRun: row.last_run ?? undefined,
    lastProblem: row.last_problem ?? undefined,
  }));
}

export async function recordFiring(
  store: Store,
  name: string,
  result: { run?: string; problem?: string },
): Promise<void> {
  const sql = "update drover.schedules set last_run = coalesce($2, last_run), last_problem = $3 where name = $1";
  await store.database.run(sql, [name, result.run, result.problem]);
}

export async function deleteSchedule(store: Store, name: string): Promise<void> {
  await store.database.run("delete from drover.schedules where name = $1", [name]);
}
