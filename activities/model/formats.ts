import type { LanguageModelV3StreamResult } from "@ai-sdk/provider";
import { type ModelOptions, parseModel } from "../../core/model/model.ts";
import { withPatternsAsText } from "../../core/model/portable-schema.ts";
import { cacheBreakpoints } from "./cache-breakpoints.ts";
import { toPrompt, toTools } from "./prompt.ts";
import { createFetch } from "./transport.ts";
import type { Format, ModelRequest } from "./types.ts";

/** Anthropic demands a limit. Every model since Claude 4 accepts this one, and a large file fits in it. */
const ANTHROPIC_MAX_TOKENS = 32_000;
const LONGEST_CACHE_KEY = 64;

/**
 * Starts one streamed request. These call the provider's own `doStream`, which neither retries nor prints, and they
 * pass every setting explicitly, because the packages fall back on `process.env`.
 */
export const FORMATS: Record<Format, (request: ModelRequest) => Promise<LanguageModelV3StreamResult>> = {
  anthropic: streamAnthropic,
  openai: streamOpenAi,
  chat: streamChat,
};

/** Without a trailing slash. Anthropic's convention leaves `/v1` out of a base URL, and OpenAI's includes it. */
export function baseUrl(format: Format, { access }: ModelRequest): string {
  const fallback = { anthropic: "https://api.anthropic.com", openai: "https://api.openai.com/v1", chat: "" }[format];
  return (access.baseUrl ?? fallback).replace(/\/+$/, "");
}

async function streamAnthropic(request: ModelRequest): Promise<LanguageModelV3StreamResult> {
  const { createAnthropic } = await import("@ai-sdk/anthropic");
  const { name } = parseModel(request.model);
  const { betas = [], cache_control = { type: "ephemeral" }, ...fields } = bodyFields(request.options, "max_tokens");
  const breakpoints = cacheBreakpoints(request.messages);
  const betaHeader = [betas].flat().filter((beta) => typeof beta === "string");
  return createAnthropic({
    apiKey: request.access.apiKey ?? "",
    baseURL: `${baseUrl("anthropic", request)}/v1`,
    headers: betaHeader.length > 0 ? { "anthropic-beta": betaHeader.join(",") } : {},
    fetch: createFetch(request, fields),
  })(name).doStream({
    prompt: toPrompt(request, (index) =>
      breakpoints.includes(index) ? { anthropic: { cacheControl: cache_control } } : undefined,
    ),
    tools: toTools(request.messages),
    // The package knows the lower limits of the older models.
    maxOutputTokens: name.includes("claude-3") ? undefined : ANTHROPIC_MAX_TOKENS,
    // Eager streaming of arguments would switch off the service's check that they are JSON.
    providerOptions: { anthropic: { toolStreaming: false } },
    abortSignal: request.signal,
  });
}

async function streamOpenAi(request: ModelRequest): Promise<LanguageModelV3StreamResult> {
  const { createOpenAI } = await import("@ai-sdk/openai");
  const { name } = parseModel(request.model);
  const mayReason = !/gpt-[34]|chat/.test(name);
  return createOpenAI({
    apiKey: request.access.apiKey ?? "",
    baseURL: baseUrl("openai", request),
    fetch: createFetch(request, bodyFields(request.options, "max_output_tokens")),
  })
    .responses(name)
    .doStream({
      prompt: toPrompt(request),
      // The Responses API is strict unless told otherwise, which makes every optional argument required.
      tools: toTools(request.messages, withPatternsAsText).map((tool) => ({ ...tool, strict: false })),
      providerOptions: {
        openai: {
          store: false,
          promptCacheKey: request.cacheKey.slice(0, LONGEST_CACHE_KEY),
          include: mayReason ? ["reasoning.encrypted_content"] : undefined,
        },
      },
      abortSignal: request.signal,
    });
}

async function streamChat(request: ModelRequest): Promise<LanguageModelV3StreamResult> {
  const { createOpenAICompatible } = await import("@ai-sdk/openai-compatible");
  return createOpenAICompatible({
    // The package files Gemini's thought signatures under this name, and sends back only those under "google".
    name: "google",
    apiKey: request.access.apiKey,
    baseURL: baseUrl("chat", request),
    includeUsage: true,
    fetch: createFetch(request, bodyFields(request.options, "max_tokens")),
  })(parseModel(request.model).name).doStream({
    prompt: toPrompt(request),
    tools: toTools(request.messages, withPatternsAsText),
    includeRawChunks: true,
    abortSignal: request.signal,
  });
}

/** The user's fields bypass the packages, which drop or rewrite those that they think a model will not take. */
function bodyFields(options: ModelOptions, limitField: string): ModelOptions {
  const { baseUrl: _baseUrl, contextTokens: _contextTokens, prices: _prices, maxOutputTokens, ...fields } = options;
  return maxOutputTokens === undefined ? fields : { [limitField]: maxOutputTokens, ...fields };
}
