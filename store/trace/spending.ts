import { z } from "zod";
import { type Budget, type Budgeted, budgetsOf, outOfFunds, type Spending, Spent } from "../../core/run/budget.ts";
import type { Queries } from "../database.ts";
import type { Store } from "../store.ts";
import type { Position } from "./steps.ts";

// Each run has a row of its own in each of its budgets, so branches that commit at once never wait for one another.

export const SpendingColumn = z
  .record(z.string(), Spent)
  .nullable()
  .transform((spending) => spending ?? {});

/** An expression for the `Spending` of these budgets, so that a statement which a step makes anyway can read it. */
export function spendingSql(ids: string): string {
  return `(select json_object_agg(budget_id, sums) from (
             select budget_id, sum(tokens) as tokens, sum(cost) as cost, sum(active_ms) as "activeMs"
             from drover.spending where budget_id = any(${ids}) group by budget_id) as sums)`;
}

export function idsOf(budgets: Budget[]): string[] {
  return budgets.map(({ id }) => id);
}

/** A statement that charges the run in `runs`, to go inside another. `chargeValues` are its parameters from `first` on. */
export function chargeSql(runs: string, first: number): string {
  return `insert into drover.spending as old (budget_id, run_id, root_id, tokens, cost, active_ms)
          select budget_id, id, root_id, $${first + 1}, $${first + 2}, $${first + 3}
          from ${runs}, unnest($${first}::text[]) as budget_id
          on conflict (budget_id, run_id) do update set tokens = old.tokens + excluded.tokens,
            cost = old.cost + excluded.cost, active_ms = old.active_ms + excluded.active_ms`;
}

export function chargeValues(state: Budgeted, { tokens, cost, activeMs }: Spent): unknown[] {
  return [tokens + cost + activeMs > 0 ? idsOf(budgetsOf(state)) : [], tokens, cost, activeMs];
}

/** For an attempt that was paid for and did not commit. */
export async function charge({ database }: Store, { run, state }: Position, spent: Spent): Promise<void> {
  const sql = chargeSql("(select id, root_id from drover.runs where id = $1) as run", 2);
  await database.run(sql, [run.id, ...chargeValues(state, spent)]);
}

export async function readSpending(queries: Queries, ids: string[]): Promise<Spending> {
  return (await queries.column(SpendingColumn, `select ${spendingSql("$1")}`, [ids]))[0] ?? {};
}

/** `contended`: what is left has been set aside for other runs' turns, which may turn out to need less. */
export type Reservation = { type: "granted" } | { type: "contended" } | { type: "refused"; reason: string };

/**
 * Sets aside the most that a model's turn may take, unless the budgets are spent or set aside already. It lapses when
 * the run's head moves, which is when the turn is charged, so nothing has to be given back after a crash.
 */
export function reserve(
  { database }: Store,
  { run, step }: Position,
  { budgets, most }: { budgets: Budget[]; most: Omit<Spent, "activeMs"> },
): Promise<Reservation> {
  const ids = idsOf(budgets).sort();
  return database.transaction(async (queries): Promise<Reservation> => {
    await queries.run("select pg_advisory_xact_lock(hashtextextended(id, 0)) from unnest($1::text[]) as id", [ids]);
    // One statement, so that a turn which commits meanwhile is seen as either charged or reserved.
    const [row] = await queries.rows(
      z.object({ spent: SpendingColumn, claimed: SpendingColumn }),
      `select ${spendingSql("$1")} as spent, (select json_object_agg(budget_id, sums) from (
         select budget_id, 0 as "activeMs",
           sum(tokens + case when is_live then reserved_tokens else 0 end) as tokens,
           sum(cost + case when is_live then reserved_cost else 0 end) as cost
         from drover.spending left join drover.runs on id = run_id,
           lateral (select reserved_at = head and id <> $2 as is_live) as live
         where budget_id = any($1) group by budget_id) as sums) as claimed`,
      [ids, run.id],
    );
    const reason = outOfFunds(budgets, row?.spent ?? {});
    if (reason !== undefined) return { type: "refused", reason };
    const isFree = outOfFunds(budgets, row?.claimed ?? {}) === undefined;
    // A run that waits gives up what an earlier attempt had reserved, or two could wait for each other.
    await queries.run(
      `insert into drover.spending as old (budget_id, run_id, root_id, reserved_at, reserved_tokens, reserved_cost)
       select budget_id, $2, $3, $4, $5, $6 from unnest($1::text[]) as budget_id
       on conflict (budget_id, run_id) do update set reserved_at = $4, reserved_tokens = $5, reserved_cost = $6
       where $4::integer is not null or old.reserved_at is not null`,
      [ids, run.id, run.rootId, isFree ? step.seq : null, most.tokens, most.cost],
    );
    return { type: isFree ? "granted" : "contended" };
  });
}
