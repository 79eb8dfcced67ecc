import { z } from "zod";
import { RefusedError } from "../core/errors.ts";
import { Grants } from "../core/sandbox/grants.ts";
import { plural } from "../core/text.ts";
import { PRESENT } from "./presence.ts";
import type { Store } from "./store.ts";

/** How often a worker reports. */
export const WORKER_REPORT_MS = 2000;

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

/** For an outside worker. The mark outlasts it, since a fleet may be scaled to nothing for a while. */
export async function recordFleet({ database }: Store): Promise<void> {
  await database.run("update drover.store set has_fleet = true where not has_fleet");
}

export async function hasFleet({ database }: Store): Promise<boolean> {
  return (await database.run("select from drover.store where has_fleet")) > 0;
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

/** What is held up while there is no worker, in words. Empty if nothing is. */
export async function waitingWork({ database }: Store): Promise<string> {
  const [counts = {}] = await database.rows(
    z.record(z.string(), z.number()),
    `select (select count(*) from drover.runs where status in ('running', 'waiting'))::integer as "open run",
            (select count(*) from drover.schedules)::integer as schedule`,
  );
  return Object.entries(counts)
    .flatMap(([noun, count]) => (count > 0 ? plural(count, noun) : []))
    .join(" and ");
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

const Queue = z.object({ taskQueue: z.string(), isServed: z.boolean() });

export async function findQueue(store: Store, runId: string): Promise<z.infer<typeof Queue> & { problem?: string }> {
  const [queue = { taskQueue: store.taskQueue, isServed: false }] = await store.database.rows(
    Queue,
    `select name as "taskQueue", exists (select from drover.workers where ${PRESENT} and task_queue = name) as "isServed"
     from (select coalesce(root.task_queue, $2) as name
           from drover.runs run join drover.runs root on root.id = run.root_id where run.id = $1) as queue`,
    [runId, store.taskQueue],
  );
  if (queue.isServed || queue.taskQueue === store.taskQueue) return queue;
  const problem = `No worker serves this run's task queue. Start one with DROVER_TASK_QUEUE=${queue.taskQueue}.`;
  return { ...queue, problem };
}
