import { setTimeout } from "node:timers/promises";
import { ActiveClock } from "../../core/active-clock.ts";
import { errorMessage } from "../../core/errors.ts";
import type { Message } from "../../core/model/message.ts";
import { fundsOf } from "../../core/run/budget.ts";
import { tokensOf } from "../../core/task/limits.ts";
import { costOf, type PricedModel, requirePrice } from "../../store/prices.ts";
import { reserve } from "../../store/trace/spending.ts";
import type { Attempt } from "./context.ts";
import { Setback } from "./effect.ts";

/** Both err on the high side. Too much only makes branches take turns a little sooner. */
const BYTES_PER_TOKEN = 3;
const ASSUMED_OUTPUT_TOKENS = 32_000;

/**
 * Returns once the budgets have room for a model's turn. Near their end, branches take turns, so that they do not each
 * spend what is left. A run with no limit on tokens or cost pays nothing for this.
 */
export async function reserveTurn(attempt: Attempt, priced: PricedModel, messages: Message[]): Promise<void> {
  const { runtime, position, signal } = attempt;
  const budgets = fundsOf(position.state);
  if (budgets.length === 0) return;
  if (budgets.some(({ cost }) => cost !== undefined))
    await requirePrice(priced).catch((error: unknown) => Promise.reject(new Setback("fail", errorMessage(error))));
  const inputTokens = Math.ceil(Buffer.byteLength(JSON.stringify(messages)) / BYTES_PER_TOKEN);
  const outputTokens = priced.options.maxOutputTokens ?? ASSUMED_OUTPUT_TOKENS;
  const usage = { inputTokens, outputTokens, cacheReadTokens: 0, cacheWriteTokens: inputTokens };
  const most = { tokens: tokensOf(usage), cost: (await costOf(usage, priced)) ?? 0 };

  using clock = new ActiveClock();
  for (;;) {
    const reservation = await reserve(runtime.store, position, { budgets, most });
    if (reservation.type === "refused") throw new Setback("pause", reservation.reason);
    if (reservation.type === "granted") break;
    // The run that has reserved what is left may need a slot to try its turn again.
    const waitMs = Math.min(50 + clock.elapsedMs / 4, 2000);
    await runtime.slots.lendDuring(() => setTimeout(waitMs, undefined, { signal }));
  }
  attempt.waitedMs += clock.elapsedMs;
}
