import { z } from "zod";
import { RefusedError } from "../core/errors.ts";
import { Grants } from "../core/sandbox/grants.ts";
import type { Store } from "./store.ts";

/** How often a worker reports. */
export const WORKER_REPORT_MS = 2000;
export const PRESENT = "seen_at > now() - interval '10 seconds'";

export const NO_WORKER =
  "No worker is serving this store's task queue, so runs will wait. Start one with `drover worker`, or set DROVER_LOCAL_WORKER=true.";

export const WorkerInfo = z.object({
  id: z.string(),
  host: z.string(),
  pid: z.number(),
  taskQueue: z.string(),
  ports: z.array(z.number()),
});
export type WorkerInfo = z.infer<typeof WorkerInfo>;

export async function reportPresent(
  { database }: Store,
  { id, host, pid, taskQueue, ports }: WorkerInfo,
  ceiling: Grants | undefined,
): Promise<void> {
  await database.run(
    `with pruned as (delete from drover.workers where seen_at < now() - interval '1 hour' and id <> $1)
     insert into drover.workers (id, host, pid, task_queue, ports, ceiling) values ($1, $2, $3, $4, $5, $6)
     on conflict (id) do update set seen_at = now()`,
    [id, host, pid, taskQueue, ports, ceiling && JSON.stringify(ceiling)],
  );
}

export async function reportGone({ database }: Store, id: string): Promise<void> {
  await database.run("delete from drover.workers where id = $1", [id]);
}

/** Those that have reported lately, newest first. No step's safety depends on this being right. */
export function presentWorkers({ database }: Store, taskQueue?: string): Promise<WorkerInfo[]> {
  return database.rows(
    WorkerInfo,
    `select id, host, pid, task_queue as "taskQueue", ports from drover.workers
     where ${PRESENT} and task_queue = coalesce($1, task_queue) order by started_at desc, id`,
    [taskQueue],
  );
}

/** That of each worker that is present. Undefined for one that has none. */
export async function presentCeilings({ database }: Store, taskQueue: string): Promise<(Grants | undefined)[]> {
  const sql = `select ceiling from drover.workers where ${PRESENT} and task_queue = $1`;
  return (await database.column(Grants.nullable(), sql, [taskQueue])).map((ceiling) => ceiling ?? undefined);
}

// A tree of runs stays on the task queue that its root was started on, whichever queue a later client names.

/**
 * Where a run's workflows go. Another queue than this process's is refused while nobody serves it, since the caller
 * would wait with no word.
 */
export async function queueOf(store: Store, runId: string): Promise<string> {
  const { taskQueue, problem } = await findQueue(store, runId);
  if (problem !== undefined) throw new RefusedError(problem);
  return taskQueue;
}

export async function findQueue(store: Store, runId: string): Promise<{ taskQueue: string; problem?: string }> {
  const sql =
    "select root.task_queue from drover.runs run join drover.runs root on root.id = run.root_id where run.id = $1";
  const taskQueue = (await store.database.column(z.string().nullable(), sql, [runId]))[0] ?? store.taskQueue;
  if (taskQueue === store.taskQueue || (await presentWorkers(store, taskQueue)).length > 0) return { taskQueue };
  const problem = `No worker serves this run's task queue. Start one with DROVER_TASK_QUEUE=${taskQueue}.`;
  return { taskQueue, problem };
}
