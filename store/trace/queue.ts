import { z } from "zod";
import { type Privacy, privacyOf } from "../../core/run/privacy.ts";
import type { Queued } from "../../core/run/run.ts";
import { Intervention } from "../../core/temporal/protocol.ts";
import { oneLine } from "../../core/text.ts";
import type { Queries } from "../database.ts";
import { RUN_CHANNEL } from "../notifications.ts";
import type { Store } from "../store.ts";
import { HAS_BEGUN } from "./intents.ts";
import type { Position } from "./steps.ts";

// Interventions that wait for their run's effect. Only the run's workflow adds to the queue, so its order is that of
// the workflow's history, whichever way each was sent.

/** Queues it if an effect is under way, or others wait already. Returns whether it did. */
export async function enqueue(
  store: Store,
  { run, state }: Position,
  request: { requestId: string; intervention: Intervention },
): Promise<boolean> {
  const { keyId } = privacyOf(state);
  const json = JSON.stringify(request.intervention);
  const queued = await store.database.run(
    `insert into drover.queue (run_id, request_id, intervention) select $1, $2, $3
     where exists (select from drover.queue where run_id = $1) or ${HAS_BEGUN}
     on conflict (run_id, request_id) do update set run_id = $1 returning pg_notify('${RUN_CHANNEL}', run_id)`,
    [run.id, request.requestId, await store.blobs.keys.seal(keyId, json, ERASED)],
  );
  return queued > 0;
}

const ERASED = JSON.stringify({ type: "ignored", signal: "?", reason: "It was erased." } satisfies Intervention);

const Row = z.object({ run_id: z.string(), request_id: z.string(), intervention: z.string(), queued_at: z.date() });

/** Oldest first. */
export async function readQueue({ database, blobs }: Store, runIds: string[], limit?: number) {
  const sql = "select * from drover.queue where run_id = any($1) order by position limit $2";
  return Promise.all(
    (await database.rows(Row, sql, [runIds, limit])).map(async (row) => ({
      runId: row.run_id,
      requestId: row.request_id,
      intervention: Intervention.parse(JSON.parse((await blobs.keys.open(row.intervention)) ?? ERASED)),
      queuedAt: row.queued_at.toISOString(),
    })),
  );
}

export async function hasQueue({ database }: Store, runId: string): Promise<boolean> {
  return (await database.run("select from drover.queue where run_id = $1 limit 1", [runId])) > 0;
}

export async function removeFromQueue(queries: Queries, runId: string, requestId: string): Promise<void> {
  await queries.run("delete from drover.queue where run_id = $1 and request_id = $2", [runId, requestId]);
}

/** For display. Undefined if nothing waits. */
export function describeQueue(all: Awaited<ReturnType<typeof readQueue>>, runId: string, privacy: Privacy) {
  const shown = all
    .filter((each) => each.runId === runId)
    .map(({ intervention: each, queuedAt }): Queued => ({
      type: each.type,
      text: each.type === "steer" ? oneLine(privacy.mask(each.text), 200) : undefined,
      by: each.by,
      queuedAt,
    }));
  return shown.length > 0 ? shown : undefined;
}

/** Whether this is still the run's head, and nothing is queued to follow it. */
export async function isSettledAt({ database }: Store, { run, step }: Position): Promise<boolean> {
  const sql =
    "select from drover.runs where id = $1 and (head > $2 or exists (select from drover.queue where run_id = $1))";
  return (await database.run(sql, [run.id, step.seq])) === 0;
}
