import { z } from "zod";
import { UsageError } from "../errors.ts";
import { Json } from "../json.ts";
import { fields } from "../parse.ts";

const Provider = z.enum(["anthropic", "openai", "chat", "script", "agent"]);
export type Provider = z.infer<typeof Provider>;

/** The variables that each provider's own SDK reads. */
export const MODEL_VARIABLES = {
  anthropic: { apiKey: "ANTHROPIC_API_KEY", baseUrl: "ANTHROPIC_BASE_URL" },
  openai: { apiKey: "OPENAI_API_KEY", baseUrl: "OPENAI_BASE_URL" },
  chat: { apiKey: "OPENAI_API_KEY", baseUrl: "OPENAI_BASE_URL" },
} as const;

/** What a run uses when nothing names a model, by the first key that is set. */
export const DEFAULT_MODELS = { ANTHROPIC_API_KEY: "anthropic:claude-sonnet-5-5", OPENAI_API_KEY: "openai:gpt-5.6" };

const MODEL_PATTERN = new RegExp(`^(${Provider.options.join("|")}):(\\S(?:.*\\S)?)$`);

function notAModel(model: unknown): string {
  return (
    `${JSON.stringify(model)} is not a model name. Use anthropic:NAME, openai:NAME, ` +
    "chat:NAME (any Chat Completions server), script:FILE, agent:claude or agent:codex."
  );
}

export const ModelName: z.ZodType<string> = z.string().regex(MODEL_PATTERN, { error: ({ input }) => notAModel(input) });

export function parseModel(model: string): { provider: Provider; name: string } {
  const [, provider, name] = MODEL_PATTERN.exec(model) ?? [];
  if (name === undefined) throw new UsageError(notAModel(model));
  return { provider: Provider.parse(provider), name };
}

/** The message never quotes the URL, which may hold a password. */
const BASE_URL_RULE =
  "must be an http or https URL with no user, password or query, such as http://127.0.0.1:8080/v1. " +
  "A key goes in ANTHROPIC_API_KEY or OPENAI_API_KEY.";

const BaseUrl = z
  .url({ error: BASE_URL_RULE, abort: true })
  .regex(/^https?:\/\/[^\s/?#@]+(\/[^\s?#]*)?$/i, { error: BASE_URL_RULE });

/** Request fields that carry the transcript, the tools or the stream. Setting one would break the run. */
const RESERVED_FIELDS = [
  "model",
  "messages",
  "input",
  "system",
  "tools",
  "stream",
  "previous_response_id",
  "conversation",
  "mcp_servers",
];

/** A misspelled option would go to the provider, and a local server would ignore it. */
function fieldProblem(field: string): string | undefined {
  if (RESERVED_FIELDS.includes(field))
    return "cannot be set: Drover supplies the conversation and the tools. Remove it.";
  if (/^api_?key$/i.test(field)) return "would be stored with the task. Set ANTHROPIC_API_KEY or OPENAI_API_KEY.";
  if (/^base_?url$/i.test(field)) return "is spelled baseUrl.";
  if (/^context_?tokens$/i.test(field)) return "is spelled contextTokens.";
  if (/[A-Z]/.test(field)) {
    return (
      "is not an option. Drover's own are temperature, seed, baseUrl, contextTokens, maxOutputTokens and prices; " +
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

export const ModelAccess = z.object({ apiKey: z.string().optional(), baseUrl: z.string().optional() });
export type ModelAccess = z.infer<typeof ModelAccess>;

/**
 * Picks the key and the base URL as the providers' own SDKs do: values are trimmed, and an empty one is unset.
 * `options.baseUrl` wins over the environment.
 */
export function modelAccess(
  model: string,
  options: ModelOptions,
  env: Record<string, string | undefined>,
): ModelAccess {
  const { provider } = parseModel(model);
  if (provider === "script" || provider === "agent") return {};
  const variables = MODEL_VARIABLES[provider];
  const apiKey = env[variables.apiKey]?.trim() || undefined;
  const baseUrl = options.baseUrl ?? (env[variables.baseUrl]?.trim() || undefined);

  if (apiKey === undefined && provider !== "chat") {
    throw new UsageError(`${model} needs a key. Set ${variables.apiKey}.`);
  }
  if (apiKey !== undefined && !/^[ -~]+$/.test(apiKey)) {
    throw new UsageError(
      `${variables.apiKey} holds a line break or another character that an HTTP header cannot carry. Set it again.`,
    );
  }
  if (baseUrl === undefined && provider === "chat") {
    throw new UsageError(
      `${model} needs the address of its server. Set ${variables.baseUrl} or modelOptions.baseUrl, ` +
        "such as http://127.0.0.1:8080/v1.",
    );
  }
  if (baseUrl !== undefined && !BaseUrl.safeParse(baseUrl).success) {
    const source = options.baseUrl === undefined ? variables.baseUrl : "modelOptions.baseUrl";
    throw new UsageError(`${source} ${BASE_URL_RULE}`);
  }
  return { apiKey, baseUrl };
}
