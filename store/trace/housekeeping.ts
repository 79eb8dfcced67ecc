import { z } from "zod";
import { PRESENT } from "../presence.ts";
import type { Store } from "../store.ts";
import type { Execution } from "./histories.ts";

// What housekeeping asks. Each question is one query, however many runs there are.

function ids({ database }: Store, sql: string, values: unknown[]): Promise<string[]> {
  return database.column(z.string(), sql, values);
}

/** Runs of this task queue that should be working and have committed nothing lately. */
const QUIET = `
  select run.id from drover.runs run join drover.runs root on root.id = run.root_id
  where (run.status in ('running', 'waiting') or run.id in (select run_id from drover.queue))
    and run.updated_at < now() - $1 * interval '1 millisecond' and root.task_queue = $2`;

export interface QuietPage {
  quietMs: number;
  limit: number;
}

/** In the order of their ids, from the one after `after`. */
export function quietRuns(store: Store, { quietMs, limit, after }: QuietPage & { after: string }): Promise<string[]> {
  return ids(store, `${QUIET} and run.id > $4 order by run.id limit $3`, [quietMs, store.taskQueue, limit, after]);
}

/** Those of them whose next step no worker has begun, newest first. */
export function untouchedRuns(store: Store, { quietMs, limit }: QuietPage): Promise<string[]> {
  return ids(
    store,
    `${QUIET} and run.status = 'running' and not exists (select from drover.intents where run_id = run.id and seq > run.head)
     order by run.updated_at desc limit $3`,
    [quietMs, store.taskQueue, limit],
  );
}

/** Has `wake` called for each run of this task queue that waits for a signal from a worker that is gone. */
export async function wakeUnwatched(store: Store, wake: (runId: string) => Promise<void>): Promise<void> {
  const lost = await store.database.rows(
    z.object({ id: z.string(), watcher: z.string() }),
    `select run.id, watcher from drover.intents join drover.runs run on run.id = run_id
     join drover.runs root on root.id = run.root_id
     where watcher is not null and watcher not in (select id from drover.workers where ${PRESENT}) and root.task_queue = $1`,
    [store.taskQueue],
  );
  for (const { id, watcher } of lost) {
    await wake(id);
    const sql = "update drover.intents set watcher = null where run_id = $1 and watcher = $2";
    await store.database.run(sql, [id, watcher]);
  }
}

/** `seq` is the last step that each run began, and `isIdle` says that it has only waited for `idleMs`. One that is gone has no status. */
export function readProgress({ database }: Store, runIds: string[], idleMs: number) {
  return database.rows(
    z.object({ id: z.string(), status: z.string().nullable(), seq: z.number(), isIdle: z.boolean() }),
    `select id, status, coalesce(seq, 0) as seq,
       (is_idle and seq > head and updated_at < now() - $2 * interval '1 millisecond') is true as "isIdle"
     from unnest($1::text[]) as kept(id) left join drover.runs using (id) left join drover.intents on run_id = id`,
    [runIds, idleMs],
  );
}

/** Leaves out the executions whose run is not in the store. */
export async function unarchived<Each extends Execution>(store: Store, executions: Each[]): Promise<Each[]> {
  const wanted = await ids(
    store,
    `select given.execution as id from unnest($1::text[], $2::text[]) as given(run, execution)
     join drover.runs on runs.id = given.run
     where not exists (select from drover.histories where run_id = given.run and execution_id = given.execution)`,
    [executions.map(({ runId }) => runId), executions.map(({ executionId }) => executionId)],
  );
  return executions.filter(({ executionId }) => wanted.includes(executionId));
}
