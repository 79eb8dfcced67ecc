import { z } from "zod";
import { Json } from "../../core/json.ts";
import type { Store } from "../store.ts";

/** One execution of a run's workflow. */
export interface Execution {
  runId: string;
  executionId: string;
  startedAt: Date;
}

/** `history` is in Temporal's JSON form. */
export async function archiveHistory(
  store: Store,
  closed: Execution & { closedAt: Date },
  history: string,
): Promise<void> {
  const { runId, executionId, startedAt, closedAt } = closed;
  const values = [runId, executionId, startedAt, closedAt, await store.blobs.saveJson(JSON.parse(history))];
  await store.database.run("insert into drover.histories values ($1, $2, $3, $4, $5) on conflict do nothing", values);
}

export async function isArchived(store: Store, { runId, executionId }: Execution): Promise<boolean> {
  const sql = "select from drover.histories where run_id = $1 and execution_id = $2";
  return (await store.database.run(sql, [runId, executionId])) > 0;
}

export async function archivedHistories(
  store: Store,
  runId: string,
): Promise<(Execution & { read: () => Promise<Json> })[]> {
  const rows = await store.database.rows(
    z.object({ executionId: z.string(), startedAt: z.date(), history: z.string() }),
    `select execution_id as "executionId", started_at as "startedAt", history from drover.histories where run_id = $1`,
    [runId],
  );
  return rows.map(({ history, ...row }) => ({ runId, ...row, read: () => store.blobs.readJson(history, Json) }));
}
