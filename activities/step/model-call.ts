import { setTimeout } from "node:timers/promises";
import { ActiveClock } from "../../core/active-clock.ts";
import { errorMessage } from "../../core/errors.ts";
import type { Message } from "../../core/model/message.ts";
import { Script } from "../../core/model/script.ts";
import { fundsOf } from "../../core/run/budget.ts";
import type { ModelChoice } from "../../core/run/run.ts";
import { type PricedUsage, tokensOf } from "../../core/task/limits.ts";
import { costOf, type PricedModel, requirePrice } from "../../store/prices.ts";
import { reserve } from "../../store/trace/spending.ts";
import { readImages } from "../model/images.ts";
import { CacheWarming, callModel } from "../model/model.ts";
import type { ModelRequest, ModelTurn } from "../model/request.ts";
import type { StepContext } from "./context.ts";
import { Overflow, StepFailure } from "./effect.ts";

/** Both err on the high side. Too much only makes branches take turns a little sooner. */
const BYTES_PER_TOKEN = 3;
const ASSUMED_OUTPUT_TOKENS = 32_000;

const cacheWarming = new CacheWarming();

const RESPONSES = { retry: "retry", pause: "pause", fatal: "fail" } as const;

/** One turn of the run's model, or of another. It is added to the run's usage. */
export async function askModel(
  context: StepContext,
  { messages, choice }: { messages: Message[]; choice?: ModelChoice },
): Promise<ModelTurn & { usage: PricedUsage }> {
  const { store, position, signal } = context;
  const { run, state } = position;
  const { model, modelOptions: options, script } = choice ?? run.spec;
  const request: ModelRequest = {
    model,
    options,
    access: await context.secrets.modelAccess(model, options),
    script: script === undefined ? undefined : await store.blobs.readJson(script, Script),
    messages,
    images: await readImages(store.blobs, messages),
    cacheKey: run.rootId,
    signal,
  };
  const priced = { model, options, baseUrl: request.access.baseUrl };
  if (script === undefined) await reserveTurn(context, priced, messages);
  const { parent, ancestors } = run.spec;
  const result = await (parent && ancestors.length > 0 && state.usage.turns === 0
    ? cacheWarming.inTurn(`${parent.run}@${parent.seq} ${model}`, signal, (onResponseStart) =>
        callModel({ ...request, onResponseStart }),
      )
    : callModel(request));
  if (result.type === "overflow") throw new Overflow(result.reason, result.windowTokens);
  if (result.type !== "turn") {
    throw new StepFailure(RESPONSES[result.type], result.reason, result.type === "retry" ? result.afterMs : undefined);
  }
  const usage = { ...result.usage, cost: await costOf(result.usage, priced) };
  context.spend({ ...usage, turns: 1 });
  return { ...result, usage };
}

/**
 * Returns once the budgets have room for a model's turn. Near their end, branches take turns, so that they do not each
 * spend what is left. A run with no limit on tokens or cost pays nothing for this.
 */
export async function reserveTurn(context: StepContext, priced: PricedModel, messages: Message[]): Promise<void> {
  const { store, position, signal } = context;
  const budgets = fundsOf(position.state);
  if (budgets.length === 0) return;
  if (budgets.some(({ cost }) => cost !== undefined))
    await requirePrice(priced).catch((error: unknown) => Promise.reject(new StepFailure("fail", errorMessage(error))));
  const inputTokens = Math.ceil(Buffer.byteLength(JSON.stringify(messages)) / BYTES_PER_TOKEN);
  const outputTokens = priced.options.maxOutputTokens ?? ASSUMED_OUTPUT_TOKENS;
  const usage = { inputTokens, outputTokens, cacheReadTokens: 0, cacheWriteTokens: inputTokens };
  const most = { tokens: tokensOf(usage), cost: (await costOf(usage, priced)) ?? 0 };

  using clock = new ActiveClock();
  for (;;) {
    const reservation = await reserve(store, position, { budgets, most });
    if (reservation.type === "refused") throw new StepFailure("pause", reservation.reason);
    if (reservation.type === "granted") break;
    // The run that has reserved what is left may need a slot to try its turn again.
    const waitMs = Math.min(50 + clock.elapsedMs / 4, 2000);
    await context.worker.slots.lendDuring(() => setTimeout(waitMs, undefined, { signal }));
  }
  context.waitedMs += clock.elapsedMs;
}
