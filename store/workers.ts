import { z } from "zod";
import type { Store } from "./store.ts";

/** How often a worker reports. */
export const ROLL_CALL_MS = 2000;
const PRESENT = "seen_at > now() - interval '10 seconds'";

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
): Promise<void> {
  await database.run(
    `with pruned as (delete from drover.workers where seen_at < now() - interval '1 hour' and id <> $1)
     insert into drover.workers (id, host, pid, task_queue, ports) values ($1, $2, $3, $4, $5)
     on conflict (id) do update set seen_at = now()`,
    [id, host, pid, taskQueue, ports],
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
