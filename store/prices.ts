import { UsageError } from "../core/errors.ts";
import { NO_TOKENS, type TokenUsage } from "../core/model/message.ts";
import { type ModelOptions, parseModel, type Provider } from "../core/model/model.ts";

export interface PricedModel {
  model: string;
  options: ModelOptions;
  /** Where it is served, if that is not the provider's usual address. */
  baseUrl: string | undefined;
}

/** Where the price list has another name for a provider. */
const SELLERS: Partial<Record<Provider, string>> = { bedrock: "aws", gemini: "google", vertex: "google" };

/** In US dollars, at the task's prices or else the published ones. Undefined if there are neither. */
export async function costOf(usage: TokenUsage, { model, options, baseUrl }: PricedModel): Promise<number | undefined> {
  const { inputTokens, outputTokens, cacheReadTokens, cacheWriteTokens } = usage;
  const freshTokens = Math.max(inputTokens - cacheReadTokens - cacheWriteTokens, 0);
  if (options.prices) {
    const { input, output, cacheRead = input, cacheWrite = input } = options.prices;
    return (
      (freshTokens * input + outputTokens * output + cacheReadTokens * cacheRead + cacheWriteTokens * cacheWrite) / 1e6
    );
  }
  const { provider, name } = parseModel(model);
  if (provider === "script" || provider === "agent") return undefined;
  const { calcPrice } = await import("@pydantic/genai-prices");
  const { ttl } = Object(options.cache_control) as { ttl?: unknown };
  const counts = {
    input_tokens: freshTokens + cacheReadTokens + cacheWriteTokens,
    output_tokens: outputTokens,
    cache_read_tokens: cacheReadTokens,
    cache_write_tokens: cacheWriteTokens,
    ...(ttl === "1h" && { cache_write_1h_tokens: cacheWriteTokens }),
  };
  const { service_tier } = options;
  const priceContext = typeof service_tier === "string" ? { service_tier } : undefined;
  const atAddress = baseUrl === undefined ? null : calcPrice(counts, name, { providerApiUrl: baseUrl, priceContext });
  // A gateway passes on its provider's prices. A Chat Completions server could be anyone's, whatever it calls its model.
  return (
    atAddress ??
    (provider === "chat" ? null : calcPrice(counts, name, { providerId: SELLERS[provider] ?? provider, priceContext }))
  )?.total_price;
}

/** For a run under a limit on cost. A script costs nothing. */
export async function requirePrice(priced: PricedModel): Promise<void> {
  if (parseModel(priced.model).provider === "script" || (await costOf(NO_TOKENS, priced)) !== undefined) return;
  throw new UsageError(
    `There is a limit on cost, and no price is known for ${priced.model}. Set modelOptions.prices to ` +
      "{ input, output, cacheRead, cacheWrite }, in dollars for a million tokens, or limit tokens instead.",
  );
}
