import { z } from "zod";
import { UsageError } from "../errors.ts";
import { Headers } from "../headers.ts";
import { Json } from "../json.ts";
import { fields, parseInput } from "../parse.ts";

const Provider = z.enum(["anthropic", "openai", "chat", "azure", "bedrock", "gemini", "vertex", "script", "agent"]);
export type Provider = z.infer<typeof Provider>;

/** A provider that is reached over HTTP. */
export type RemoteProvider = Exclude<Provider, "script" | "agent">;

/** What a run uses when nothing names a model, by the first key that is set. */
export const DEFAULT_MODELS = { ANTHROPIC_API_KEY: "anthropic:claude-sonnet-5-5", OPENAI_API_KEY: "openai:gpt-5.6" };

const MODEL_PATTERN = new RegExp(`^(${Provider.options.join("|")}):(\\S(?:.*\\S)?)$`);

function notAModel(model: unknown): string {
  return (
    `${JSON.stringify(model)} is not a model name. Use anthropic:NAME, openai:NAME, ` +
    "chat:NAME (any Chat Completions server), azure:NAME, bedrock:NAME, gemini:NAME, vertex:NAME, script:FILE, agent:claude or agent:codex."
  );
}

export const ModelName: z.ZodType<string> = z.string().regex(MODEL_PATTERN, { error: ({ input }) => notAModel(input) });

export function parseModel(model: string): { provider: Provider; name: string } {
  const [, provider, name] = MODEL_PATTERN.exec(model) ?? [];
  if (name === undefined) throw new UsageError(notAModel(model));
  return { provider: Provider.parse(provider), name };
}

/** The message never quotes the URL, which may hold a password. */
export const BASE_URL_RULE =
  "must be an http or https URL with no user, password or query, such as http://127.0.0.1:8080/v1. " +
  "A key goes in the provider's variable, such as OPENAI_API_KEY.";

export const BaseUrl = z
  .url({ error: BASE_URL_RULE, abort: true })
  .regex(/^https?:\/\/[^\s/?#@]+(\/[^\s?#]*)?$/i, { error: BASE_URL_RULE });

/** Request fields that carry the transcript, the tools or the stream. Setting one would break the run. */
const RESERVED_FIELDS = [
  "model",
  "messages",
  "input",
  "contents",
  "system",
  "tools",
  "stream",
  "previous_response_id",
  "conversation",
  "mcp_servers",
];

/** Google's and Bedrock's APIs spell their fields in camel case. */
const CAMEL_CASE_FIELDS = [
  "generationConfig",
  "safetySettings",
  "inferenceConfig",
  "additionalModelRequestFields",
  "guardrailConfig",
  "performanceConfig",
  "requestMetadata",
];

/** A misspelled option would go to the provider, and a local server would ignore it. */
function fieldProblem(field: string): string | undefined {
  if (RESERVED_FIELDS.includes(field))
    return "cannot be set: Drover supplies the conversation and the tools. Remove it.";
  if (/^api_?key$/i.test(field))
    return "would be stored with the task. Set the provider's variable, such as OPENAI_API_KEY.";
  if (/^base_?url$/i.test(field)) return "is spelled baseUrl.";
  if (/^context_?tokens$/i.test(field)) return "is spelled contextTokens.";
  if (/[A-Z]/.test(field) && !CAMEL_CASE_FIELDS.includes(field)) {
    return (
      "is not an option. Drover's own are temperature, seed, baseUrl, headers, contextTokens, maxOutputTokens and prices; " +
      "a provider's fields are spelled as in its HTTP API, such as top_p."
    );
  }
  return undefined;
}

const Price = z.number({ error: "expected dollars for a million tokens" }).nonnegative();

const OwnOptions = z.object({
  temperature: z.number().min(0).optional(),
  seed: z.int().optional(),
  baseUrl: BaseUrl.optional(),
  /** Sent with each request. `${NAME}` stands for a variable's value. */
  headers: z.record(z.string(), z.string()).optional(),
  /** The size of the model's context window. It is not sent. */
  contextTokens: z.int().positive().optional(),
  maxOutputTokens: z.int().positive().optional(),
  /** In place of the published ones. Cached tokens cost as much as other input unless they have a price. */
  prices: fields({ input: Price, output: Price, cacheRead: Price.optional(), cacheWrite: Price.optional() }).optional(),
});

/** Any field besides Drover's own goes into the request's body as it is written. */
export const ModelOptions = OwnOptions.catchall(Json).superRefine((options, context) => {
  for (const field of Object.keys(options)) {
    const message = field in OwnOptions.shape ? undefined : fieldProblem(field);
    if (message !== undefined) context.addIssue({ code: "custom", path: [field], message });
  }
});
export type ModelOptions = z.infer<typeof ModelOptions>;

/** Apart from the schema, which also reads the tasks that are stored. */
export function requireStorable({ headers = {} }: ModelOptions): void {
  parseInput(Headers, headers, "modelOptions.headers");
}
