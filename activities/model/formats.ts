import { ReadableStream } from "node:stream/web";
import type { LanguageModelV3StreamResult } from "@ai-sdk/provider";
import { Agent, request as send } from "undici";
import { z } from "zod";
import type { Message } from "../../core/model/message.ts";
import { type ModelOptions, parseModel } from "../../core/model/model.ts";
import { withPatternsAsText } from "../../core/model/portable-schema.ts";
import { sendableJson, toPrompt, toTools } from "./prompt.ts";
import type { Format, ModelRequest } from "./request.ts";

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

/** Node's own fetch gives up after five minutes, less than a CPU may need for a long prompt. */
const STALL_TIMEOUT_MS = 10 * 60_000;
const MAX_BREAKPOINTS = 4;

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
    prompt: toPrompt(request, {
      cacheMarker: (index) =>
        breakpoints.includes(index) ? { anthropic: { cacheControl: cache_control } } : undefined,
    }),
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
    prompt: toPrompt(request, { hasTextResults: true }),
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

const Body = z.record(z.string(), z.unknown());
const dispatcher = new Agent();

/** The `fetch` for a provider's package. It adds `fields` to the body, and follows no redirect: the key would too. */
function createFetch(
  { signal, stallTimeoutMs = STALL_TIMEOUT_MS }: ModelRequest,
  fields: Record<string, unknown>,
): typeof fetch {
  return async (url, init) => {
    const body = Body.parse(JSON.parse(z.string().parse(init?.body)));
    const response = await send(z.string().parse(url), {
      method: "POST",
      headers: Object.fromEntries(new Headers(init?.headers)),
      body: sendableJson({ ...body, ...fields }),
      headersTimeout: stallTimeoutMs,
      bodyTimeout: stallTimeoutMs,
      signal,
      dispatcher,
    });
    const headers = Object.entries(response.headers).map(([name, value]): [string, string] => [name, String(value)]);
    // Given the body itself, Response throws an uncaught error when it is cancelled in mid-read.
    return new Response(ReadableStream.from(response.body), { status: response.statusCode, headers });
  };
}

/**
 * The indexes of the messages that end in one of Anthropic's cache breakpoints. The service writes an entry only at
 * a breakpoint, and looks for one no more than 20 blocks back from each.
 */
function cacheBreakpoints(messages: Message[]): number[] {
  const last = messages.length - 1;
  const byPriority = [
    // Writes the entry that the next turn reads, and so does a fork from this step.
    last,
    // The end of the previous request, however many blocks have come since.
    messages.findLastIndex((message) => message.role === "assistant") - 1,
    // Sibling forks share everything but their steering message.
    messages[last]?.role === "user" ? last - 1 : -1,
    // The system message and the task. Each turn renews these, so they serve a fork whose own entry has expired.
    0,
    1,
  ];
  return [...new Set(byPriority)].filter((index) => index >= 0 && index <= last).slice(0, MAX_BREAKPOINTS);
}
