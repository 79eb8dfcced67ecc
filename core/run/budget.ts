import { z } from "zod";
import { type LimitChanges, limitReached, Limits } from "../task/limits.ts";
import { durationMs, formatDuration } from "../units.ts";

// Tokens, money and time are counted for many runs together, so their sums are in the store and in no run's state.

export const Spent = z.object({ tokens: z.number(), cost: z.number(), activeMs: z.number() });
export type Spent = z.infer<typeof Spent>;

export const NOTHING_SPENT: Spent = { tokens: 0, cost: 0, activeMs: 0 };

export function addSpent(spent: Spent, { tokens = 0, cost = 0, activeMs = 0 }: Partial<Spent>): Spent {
  return { tokens: spent.tokens + tokens, cost: spent.cost + cost, activeMs: spent.activeMs + activeMs };
}

export const Budget = z.object({
  id: z.string(),
  tokens: Limits.shape.tokens,
  cost: Limits.shape.cost,
  duration: Limits.shape.duration,
});
export type Budget = z.infer<typeof Budget>;

/** What each budget has been charged, by its id. */
export type Spending = Record<string, Spent>;

export interface Budgeted {
  /** Shared with its forks, hand-offs and merges. */
  budgetId: string;
  limits: Limits;
  /** Those of the runs whose code started it. */
  outerBudgets: readonly Budget[];
}

/** All that a run is charged to. */
export function budgetsOf({ budgetId, limits: { tokens, cost, duration }, outerBudgets }: Budgeted): Budget[] {
  return [{ id: budgetId, tokens, cost, duration }, ...outerBudgets];
}

/** Those that limit tokens or cost. */
export function fundsOf(state: Budgeted): Budget[] {
  return budgetsOf(state).filter(({ tokens, cost }) => (tokens ?? cost) !== undefined);
}

/** The outer budgets of a run that `starter`'s code starts. */
export function budgetsAround(child: Budgeted, starter: Budgeted): Budget[] {
  const byId = new Map([...child.outerBudgets, ...budgetsOf(starter)].map((budget) => [budget.id, budget]));
  byId.delete(child.budgetId);
  return [...byId.values()];
}

/** A limit that the owner gives one run lifts any lower one around it, or a sub-task could never go on. */
export function raised(budget: Budget, { tokens = 0, cost = 0, duration = 0 }: LimitChanges = {}): Budget {
  return {
    id: budget.id,
    tokens: budget.tokens && Math.max(budget.tokens, tokens),
    cost: budget.cost && Math.max(budget.cost, cost),
    duration: durationMs(duration) > durationMs(budget.duration) ? duration : budget.duration,
  };
}

/** Why no effect may begin, with the cure. */
export function outOfTime(budgets: Budget[], spending: Spending): string | undefined {
  for (const { id, duration } of budgets) {
    const { activeMs } = spending[id] ?? NOTHING_SPENT;
    if (activeMs >= durationMs(duration)) return limitReached("duration", duration, formatDuration(activeMs * 2));
  }
  return undefined;
}

/** Why no model may be called, with the cure. */
export function outOfFunds(budgets: Budget[], spending: Spending): string | undefined {
  for (const { id, tokens = Infinity, cost = Infinity } of budgets) {
    const spent = spending[id] ?? NOTHING_SPENT;
    if (spent.tokens >= tokens) return limitReached("tokens", tokens, spent.tokens * 2);
    if (spent.cost >= cost) return limitReached("cost", `$${cost}`, Number((spent.cost * 2).toPrecision(2)));
  }
  return undefined;
}

export function formatCost(dollars: number): string {
  return `$${dollars.toFixed(dollars > 0 && dollars < 0.1 ? 4 : 2)}`;
}
