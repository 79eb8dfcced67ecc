import { z } from "zod";
import { RefusedError } from "../core/errors.ts";
import type { Store } from "./store.ts";
import { presentWorkers } from "./workers.ts";

// A tree of runs stays on the task queue that its root was started on, whichever queue a later client names.

/**
 * Where a run's workflows go. Another queue than this process's is refused while nobody serves it, since the caller
 * would wait with no word.
 */
export async function queueOf(store: Store, runId: string): Promise<{ taskQueue: string }> {
  const { taskQueue, problem } = await findQueue(store, runId);
  if (problem !== undefined) throw new RefusedError(problem);
  return { taskQueue };
}

export async function findQueue(store: Store, runId: string): Promise<{ taskQueue: string; problem?: string }> {
  const [row] = await store.database.rows(
    z.object({ task_queue: z.string().nullable() }),
    "select root.task_queue from drover.runs run join drover.runs root on root.id = run.root_id where run.id = $1",
    [runId],
  );
  const taskQueue = row?.task_queue ?? store.taskQueue;
  if (taskQueue === store.taskQueue || (await presentWorkers(store, taskQueue)).length > 0) return { taskQueue };
  const problem = `No worker serves this run's task queue. Start one with DROVER_TASK_QUEUE=${taskQueue}.`;
  return { taskQueue, problem };
}
