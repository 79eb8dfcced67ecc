import type { LanguageModelV3CallOptions, SharedV3ProviderOptions } from "@ai-sdk/provider";
import { isJsonObject, type Json, type JsonObject } from "../../core/json.ts";
import { isClaude } from "../../core/model/access.ts";
import type { Message } from "../../core/model/message.ts";
import type { ModelOptions } from "../../core/model/model.ts";
import { withPatternsAsText } from "../../core/model/portable-schema.ts";
import { reasoningFields } from "./chat-extras.ts";
import { refusedBy, sendableJson, toPrompt, toTools } from "./prompt.ts";
import type { ModelRequest } from "./request.ts";

/** Anthropic demands a limit. Every model since Claude 4 accepts this one, and a large file fits in it. */
const ANTHROPIC_MAX_TOKENS = 32_000;
const LONGEST_CACHE_KEY = 64;
const MAX_BREAKPOINTS = 4;

/** A request in the terms of one API, whoever serves that. `name` is the model's. */
export type Dialect = (request: ModelRequest, name: string) => Call;

interface Call extends LanguageModelV3CallOptions {
  /** Set in the body that the package has made. Packages drop or rewrite those that they think a model will not take. */
  fields?: Record<string, unknown>;
}

export const messagesApi: Dialect = (request, name) => {
  const { betas = [], cache_control = { type: "ephemeral" }, ...fields } = bodyFields(request.options, "max_tokens");
  const betaHeader = [betas].flat().filter((beta) => typeof beta === "string");
  return {
    prompt: toPrompt(request, { cacheMarker: atBreakpoints(request, { anthropic: { cacheControl: cache_control } }) }),
    tools: toTools(request.messages),
    // The package knows the lower limits of the older models.
    maxOutputTokens: name.includes("claude-3") ? undefined : ANTHROPIC_MAX_TOKENS,
    // Eager streaming of arguments would switch off the service's check that they are JSON.
    providerOptions: { anthropic: { toolStreaming: false } },
    headers: betaHeader.length > 0 ? { "anthropic-beta": betaHeader.join(",") } : {},
    fields,
  };
};

export const responsesApi: Dialect = (request, name) => {
  const mayReason = !/gpt-[34]|chat/.test(name) && !refusedBy(request).forms.has("encrypted-reasoning");
  return {
    prompt: toPrompt(request, { imageOptions: { openai: { imageDetail: "auto" }, azure: { imageDetail: "auto" } } }),
    // The Responses API is strict unless told otherwise, which makes every optional argument required.
    tools: toTools(request.messages, withPatternsAsText).map((tool) => ({ ...tool, strict: false })),
    providerOptions: {
      openai: {
        store: false,
        promptCacheKey: request.cacheKey.slice(0, LONGEST_CACHE_KEY),
        include: mayReason ? ["reasoning.encrypted_content"] : undefined,
      },
    },
    fields: bodyFields(request.options, "max_output_tokens"),
  };
};

export const chatApi: Dialect = (request) => {
  const isRequired = refusedBy(request).forms.has("bare-turns");
  return {
    prompt: toPrompt(request, {
      hasTextResults: true,
      turnOptions: (parts) => ({ openaiCompatible: reasoningFields(parts, { isRequired }) }),
    }),
    tools: toTools(request.messages, withPatternsAsText),
    includeRawChunks: true,
    fields: bodyFields(request.options, "max_tokens"),
  };
};

export const geminiApi: Dialect = (request) => {
  const { temperature, seed, maxOutputTokens, generationConfig, ...fields } = bodyFields(request.options);
  // The package would convert each schema to OpenAPI's form, which cannot say all that JSON Schema can.
  const functionDeclarations = toTools(request.messages, withPatternsAsText).map(
    ({ name, description, inputSchema }) => ({ name, description, parametersJsonSchema: inputSchema }),
  );
  return {
    // Before Gemini 3, a message with results may hold nothing else.
    prompt: toPrompt(request, { hasTextResults: true }),
    fields: {
      tools: functionDeclarations.length > 0 ? [{ functionDeclarations }] : undefined,
      generationConfig: { temperature, seed, maxOutputTokens, ...objectOrEmpty(generationConfig) },
      ...fields,
    },
  };
};

/** It has no `fields`, since the package signs the body. The package passes on the options that it does not know. */
export const converseApi: Dialect = (request, name) => {
  const { temperature, maxOutputTokens, inferenceConfig, cache_control, ...fields } = bodyFields(request.options);
  // Any other model refuses a cache point, and most a limit so high.
  const isRecentClaude = /claude-(?!3|v2|instant)/.test(name);
  const cachePoint = { type: "default", ttl: objectOrEmpty(cache_control).ttl };
  const maxTokens = maxOutputTokens ?? (isRecentClaude ? ANTHROPIC_MAX_TOKENS : undefined);
  const call: Call = {
    prompt: toPrompt(request, {
      cacheMarker: isRecentClaude ? atBreakpoints(request, { bedrock: { cachePoint } }) : undefined,
      hasTextResults: !isClaude(name),
    }),
    tools: toTools(request.messages, withPatternsAsText),
    providerOptions: {
      bedrock: { inferenceConfig: { temperature, maxTokens, ...objectOrEmpty(inferenceConfig) }, ...fields },
    },
  };
  return JSON.parse(sendableJson(call)) as Call;
};

function bodyFields(options: ModelOptions, limitField = "maxOutputTokens"): JsonObject {
  const { baseUrl: _url, headers: _headers, contextTokens: _window, prices: _prices, ...sent } = options;
  const { maxOutputTokens, ...fields } = sent as JsonObject;
  return maxOutputTokens === undefined ? fields : { [limitField]: maxOutputTokens, ...fields };
}

function objectOrEmpty(value: Json | undefined): JsonObject {
  return isJsonObject(value) ? value : {};
}

function atBreakpoints({ messages }: ModelRequest, marker: SharedV3ProviderOptions) {
  const breakpoints = cacheBreakpoints(messages);
  return (index: number) => (breakpoints.includes(index) ? marker : undefined);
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
