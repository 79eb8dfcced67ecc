import { z } from "zod";
import type { StepKind } from "../core/step.ts";
import { RUN_CHANNEL } from "./notifications.ts";
import type { Store } from "./store.ts";
import type { Position } from "./trace.ts";

/**
 * Makes an intent durable before it runs, and returns which attempt at it this is. Returns undefined if the head has
 * moved on: the step was committed and never acknowledged, or someone stepped in.
 */
export async function recordIntent(
  store: Store,
  { run, step }: Position,
  { kind, intent }: { kind: StepKind; intent: unknown },
): Promise<number | undefined> {
  const [row] = await store.database.rows(
    z.object({ attempts: z.number() }),
    `insert into drover.intents as old (run_id, seq, kind, intent)
     select id, head + 1, $3, $4 from drover.runs where id = $1 and head = $2
     on conflict (run_id) do update set
       seq = excluded.seq, kind = excluded.kind, intent = excluded.intent,
       attempts = case when old.seq = excluded.seq then old.attempts + 1 else 1 end,
       setback = case when old.seq = excluded.seq then old.setback end
     returning attempts`,
    [run.id, step.seq, kind, JSON.stringify(intent)],
  );
  return row?.attempts;
}

/** Lets whoever watches the run see why it is taking long. */
export async function recordSetback(store: Store, { run, step }: Position, setback: string): Promise<void> {
  await store.database.run(
    `update drover.intents set setback = $3 where run_id = $1 and seq = $2 returning pg_notify('${RUN_CHANNEL}', run_id)`,
    [run.id, step.seq + 1, setback],
  );
}

export async function readSetback(store: Store, { run, step }: Position): Promise<string | undefined> {
  const [row] = await store.database.rows(
    z.object({ setback: z.string() }),
    "select setback from drover.intents where run_id = $1 and seq = $2 and setback is not null",
    [run.id, step.seq + 1],
  );
  return row?.setback;
}
