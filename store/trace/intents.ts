import { randomBytes } from "node:crypto";
import { z } from "zod";
import { ToolCall } from "../../core/model/message.ts";
import { budgetsOf } from "../../core/run/budget.ts";
import { actionsIn, OutsideAction } from "../../core/run/outside.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import { EffectKind } from "../../core/run/step.ts";
import { ToolIntent } from "../../core/run/tool-call.ts";
import type { Queries } from "../database.ts";
import { RUN_CHANNEL } from "../notifications.ts";
import type { Store } from "../store.ts";
import { idsOf, SpendingColumn, spendingSql } from "./spending.ts";
import type { Position } from "./steps.ts";

const Begun = z.object({
  attempts: z.number(),
  reached: z.array(z.string().transform((text) => OutsideAction.parse(JSON.parse(text)))),
});

const Asked = z.object({ asked: ToolIntent.optional() });
const Recorded = Begun.extend({ failures: z.number(), spending: SpendingColumn });

/**
 * Makes an intent durable before it runs. Returns which attempt at it this is, what earlier ones did outside, and what
 * its budgets have been charged.
 * Returns undefined if the head has moved on: the step was committed and never acknowledged, or someone stepped in.
 */
export async function recordIntent(
  store: Store,
  { run, step, state }: Position,
  { kind, ...content }: { kind: EffectKind; intent: unknown; asked?: ToolIntent },
): Promise<z.infer<typeof Recorded> | undefined> {
  const [row] = await store.database.rows(
    Recorded,
    `insert into drover.intents as old (run_id, seq, kind, intent)
     select id, head + 1, $3, $4 from drover.runs join drover.steps on run_id = id and seq = head
     where id = $1 and head = $2 and hash = $6
     on conflict (run_id) do update set
       seq = excluded.seq, kind = excluded.kind, intent = excluded.intent, is_idle = false, watcher = null,
       failures = case when old.seq = excluded.seq then old.failures else 0 end,
       attempts = case when old.seq = excluded.seq then old.attempts + 1 else 1 end,
       reached = case when old.seq = excluded.seq then old.reached else '{}' end,
       setback = case when old.seq = excluded.seq then old.setback end
     where old.seq <= excluded.seq
     returning attempts, failures, reached, ${spendingSql("$5")} as spending`,
    [
      run.id,
      step.seq,
      kind,
      await store.blobs.keys.seal(privacyOf(state).keyId, JSON.stringify(content)),
      idsOf(budgetsOf(state)),
      // A worker may remember a position of an earlier run with this id, which `gc` has removed.
      step.hash,
    ],
  );
  return row;
}

/**
 * Notes that the run waits. It has begun nothing, so whoever steps in goes ahead at once. `watcher` is the worker that
 * will wake it. Returns false if the head has moved on.
 */
export async function recordWait(
  store: Store,
  { run, step }: Position,
  { isIdle, watcher }: { isIdle: boolean; watcher: string | undefined },
): Promise<boolean> {
  const recorded = await store.database.run(
    `insert into drover.intents as old (run_id, seq, kind, intent, attempts, is_idle, watcher)
     select id, head + 1, 'tool', '{}', 0, $3, $4 from drover.runs where id = $1 and head = $2
     on conflict (run_id) do update set (seq, kind, intent, attempts, failures, reached, setback, is_idle, watcher) =
       (excluded.seq, 'tool', '{}', 0, 0, '{}', null, $3, $4)
     where old.seq < excluded.seq or old.seq = excluded.seq and old.reached = '{}'`,
    [run.id, step.seq, isIdle, watcher],
  );
  return recorded > 0;
}

/** Whether a run's next step has been begun, as an SQL condition on `$1`, its id. */
export const HAS_BEGUN = `exists (
  select from drover.intents join drover.runs on id = run_id
  where run_id = $1 and seq = head + 1 and (attempts > 0 or reached <> '{}'))`;

export async function hasBegun({ database }: Store, runId: string): Promise<boolean> {
  return (await database.run(`select where ${HAS_BEGUN}`, [runId])) > 0;
}

/** Returns false, and the action must not happen, if a later attempt or an intervention has taken the step over. */
export async function recordAction(
  store: Store,
  { run, step, state }: Position,
  action: { attempt: number; reach: OutsideAction },
): Promise<boolean> {
  // This column is not encrypted, and a path may hold a sensitive value.
  const { target } = action.reach;
  const reach = { ...action.reach, target: privacyOf(state).inTheOpen(target, target?.replace(/\/.*/, "")) };
  const recorded = await store.database.run(
    `update drover.intents set reached = reached || $4::text
     where run_id = $1 and seq = $2 and attempts = $3 and (select head from drover.runs where id = $1 for share) = $2 - 1`,
    [run.id, step.seq + 1, action.attempt, JSON.stringify(reach)],
  );
  return recorded > 0;
}

/** Bars the attempt that is under way, if any, from reaching outside again. Returns what it had done there. */
export async function fenceIntent(store: Store, { run, step }: Position) {
  const [row] = await store.database.rows(
    Begun.extend({ kind: EffectKind, intent: z.string() }),
    "update drover.intents set attempts = attempts + 1 where run_id = $1 and seq = $2 returning *",
    [run.id, step.seq + 1],
  );
  if (row === undefined) return undefined;
  return { ...row, ...Asked.parse(JSON.parse((await store.blobs.keys.open(row.intent)) ?? "{}")) };
}

/** Lets whoever watches the run see why it is taking long. */
export async function recordFailure(store: Store, { run, step, state }: Position, reason: string): Promise<void> {
  const setback = await store.blobs.keys.seal(privacyOf(state).keyId, privacyOf(state).mask(reason));
  await store.database.run(
    `update drover.intents set setback = $3, failures = failures + 1
     where run_id = $1 and seq = $2 returning pg_notify('${RUN_CHANNEL}', run_id)`,
    [run.id, step.seq + 1, setback],
  );
}

/** An attempt that an outage has ended counts neither as a failure nor as a start. */
export async function recordOutage(
  store: Store,
  { run, step }: Position,
  { attempt, reason }: { attempt: number; reason: string },
): Promise<void> {
  await store.database.run(
    `update drover.intents set setback = $4, attempts = attempts - 1
     where run_id = $1 and seq = $2 and attempts = $3 returning pg_notify('${RUN_CHANNEL}', run_id)`,
    [run.id, step.seq + 1, attempt, reason],
  );
}

/** What the effect after this position has done outside so far. */
export async function actionsUnderWay(queries: Queries, { run, step }: Position): Promise<OutsideAction[]> {
  const sql = "select attempts, reached from drover.intents where run_id = $1 and seq = $2";
  return actionsIn((await queries.rows(Begun, sql, [run.id, step.seq + 1]))[0]?.reached ?? []);
}

export async function readFailure(store: Store, { run, step }: Position): Promise<string | undefined> {
  const sql = "select setback from drover.intents where run_id = $1 and seq = $2 and setback is not null";
  const [setback] = await store.database.column(z.string(), sql, [run.id, step.seq + 1]);
  return setback === undefined ? undefined : store.blobs.keys.open(setback);
}

// How an MCP client's call reaches a worker. An offer is for the turn after one step, and lapses if the head moves.

/** For an outside agent's call. Nine letters and digits suit every provider that a fork may go on with. */
export function newCallId(): string {
  return randomBytes(5).toString("hex").slice(1);
}

/** Does nothing if another client's call is there first. */
export async function offerCall(queries: Queries, { run, step }: Position, call: ToolCall): Promise<void> {
  await queries.run(
    `insert into drover.offers as old values ($1, $2, $3)
     on conflict (run_id) do update set seq = excluded.seq, call = excluded.call where old.seq < excluded.seq`,
    [run.id, step.seq, JSON.stringify(call)],
  );
}

export async function offeredCall(queries: Queries, { run, step }: Position): Promise<ToolCall | undefined> {
  const sql = "select call from drover.offers where run_id = $1 and seq = $2";
  const [call] = await queries.column(z.string(), sql, [run.id, step.seq]);
  return call === undefined ? undefined : ToolCall.parse(JSON.parse(call));
}

/** An offer is not sealed as a step can be, so none is kept. */
export async function dropOffer(queries: Queries, { run, step }: Position): Promise<void> {
  await queries.run("delete from drover.offers where run_id = $1 and seq <= $2", [run.id, step.seq]);
}
