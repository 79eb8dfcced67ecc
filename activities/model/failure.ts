import { APICallError } from "@ai-sdk/provider";
import { z } from "zod";
import { errorCode, errorMessage, UsageError } from "../../core/errors.ts";
import { MODEL_VARIABLES, type ModelAccess } from "../../core/model/access.ts";
import type { RemoteProvider } from "../../core/model/model.ts";
import { spellingsOf } from "../workspace/redactor.ts";
import { baseUrl } from "./providers.ts";
import type { ModelFailure, ModelRequest } from "./request.ts";

const LONGEST_DETAIL = 500;
const LONGEST_WAIT_MS = 60 * 60_000;
/** A shorter key is a local server's dummy, and hiding it would garble the words around it. */
const SHORTEST_SECRET = 4;

/** These come with several statuses, and as events in a stream, so the text decides. */
const OUT_OF_CREDIT =
  /insufficient_quota|billing_(error|hard_limit|not_active)|credit balance|spend(ing)?[ _](limit|cap)|API usage limits?/i;
/** Gemini and xAI answer 400, Bedrock 403, and Google's token service before any request is made. */
const BAD_KEY =
  /API_KEY_INVALID|API key (expired|not valid)|Incorrect API key|authentication_error|invalid_(grant|client)|security token|token (has |is )?expired|ExpiredToken/i;
const OVERFLOW = new RegExp(
  [
    "context_length_exceeded|exceed_context_size|context size has been exceeded",
    "(prompt|input) (is )?too long|maximum (context|prompt) length|reduce the length of the messages",
    "exceeds? (the )?(available |model's |max )?context|(greater|longer) than the (model's )?context length",
    "input token count.{0,30} exceeds|context length of only|exceeded model token limit|context window exceeds",
  ].join("|"),
  "i",
);
/** Each has the window's size as its group. */
const WINDOW_SIZES = [
  /(?:maximum (?:context|prompt) length is|context length of only|tokens allowed|available context size|token limit:|limit is) \(?(\d+)/i,
  /(\d+) maximum\b/,
  /context limit: \d+ \+ \d+ > (\d+)/,
  /n_ctx\W+(\d+)/,
];

const ErrorEvent = z.object({ type: z.unknown().optional(), code: z.unknown().optional() });

/** A server has answered with a web page or a document. */
export class NotAStream extends Error {}

export function overflow(
  model: string,
  { detail, windowTokens }: { detail?: string; windowTokens?: number },
): ModelFailure {
  const reason = `The prompt does not fit the context window of ${model}${detail ? ` (${detail})` : ""}.`;
  return { type: "overflow", reason, windowTokens: windowTokens || undefined };
}

/** Decides what to do about anything that a call threw, and words it for the user. */
export function classifyError(error: unknown, provider: RemoteProvider, request: ModelRequest): ModelFailure {
  if (error instanceof UsageError) return { type: "pause", reason: error.message };
  const { model, access } = request;
  const { status, headers, message, evidence } = readError(error);
  const urlSetting = request.options.baseUrl === undefined ? MODEL_VARIABLES[provider].baseUrl : "modelOptions.baseUrl";
  const server = URL.parse(baseUrl(provider, access))?.origin ?? "no address";
  const detail = quotable(status === undefined ? message : `HTTP ${status}: ${message}`, access);
  const cause = `${model} at ${server} failed (${detail}).`;
  const failure = (type: "fatal" | "pause" | "retry", cure: string) => ({ type, reason: `${cause} ${cure}` });
  const urlCure = `${urlSetting}, which ${provider === "openai" || provider === "chat" ? "usually ends in" : "leaves out"} /v1`;
  const key = keyVariable(provider, access);

  if (status === 402 || OUT_OF_CREDIT.test(evidence))
    return failure("pause", "Add credit or raise the spending limit with the provider.");
  if (status === 401 || BAD_KEY.test(evidence))
    return failure("pause", `Set ${key} to a valid key in the shell that resumes the run, or on the workers.`);
  if (status === 403) return failure("pause", `Check that the key in ${key} may use this model.`);
  if (status === 407) return failure("pause", "Check the user and the password in HTTPS_PROXY or HTTP_PROXY.");
  // A limit on tokens for each minute can be worded as one on a request's.
  if (status === 413 || (status !== 429 && OVERFLOW.test(evidence))) {
    const windowTokens = WINDOW_SIZES.map((size) => Number(size.exec(`${message} ${evidence}`)?.[1])).find(Boolean);
    return overflow(model, { detail, windowTokens });
  }
  if (error instanceof NotAStream) return failure("fatal", `Check ${urlCure}.`);
  if (status === undefined)
    return failure("retry", `If this lasts, check the server, the network, the proxy variables and ${urlSetting}.`);
  // 424 is Bedrock's for a model that has failed.
  if ([408, 409, 424, 429].includes(status) || status >= 500) {
    const retry = failure("retry", "If this lasts, check the provider's status and your rate limits.");
    return { ...retry, type: "retry", afterMs: retryAfterMs(headers, evidence) };
  }
  if (status < 400) return failure("fatal", `Redirects are not followed: set ${urlSetting} to the final address.`);
  if (status === 404) return failure("fatal", `Check the model's name, and ${urlCure}.`);
  return failure("fatal", "Check the model's name and modelOptions.");
}

function keyVariable(provider: RemoteProvider, access: ModelAccess): string {
  const { apiKey, secretAccessKey, credentialsFile } = MODEL_VARIABLES[provider];
  return (access.apiKey === undefined && (secretAccessKey ?? credentialsFile)) || apiKey;
}

/** `evidence` adds the error's type and code to its message. `status` is set only if the server refused the request. */
export function readError(error: unknown) {
  if (APICallError.isInstance(error) && error.statusCode !== undefined && error.statusCode >= 300) {
    const body = error.responseBody ?? "";
    const message = error.message || body || "no details";
    return { status: error.statusCode, headers: error.responseHeaders, message, evidence: body };
  }
  const root = APICallError.isInstance(error) ? (error.cause ?? error) : error;
  // Connecting to a name with several addresses fails with an error that has a code and no message.
  const message = errorMessage(root) || (errorCode(root) ?? "no details");
  const event = ErrorEvent.safeParse(root).data;
  return { message, evidence: `${message} ${String(event?.type)} ${String(event?.code)}` };
}

function retryAfterMs(headers: Record<string, string> = {}, body: string): number | undefined {
  const after = headers["retry-after"] ?? "";
  const readings = [
    Number.parseFloat(headers["retry-after-ms"] ?? ""),
    Number(after || Number.NaN) * 1000,
    Date.parse(after) - Date.now(),
    // Google's.
    Number(/"retryDelay":\s*"([\d.]+)s"/.exec(body)?.[1]) * 1000,
  ];
  const waitMs = readings.find(Number.isFinite);
  return waitMs === undefined ? undefined : Math.min(Math.max(Math.ceil(waitMs), 0), LONGEST_WAIT_MS);
}

/** The server's words on one short line. The key goes first, since cutting could leave half of it. */
function quotable(text: string, { apiKey, secretAccessKey, sessionToken, headerSecrets = [] }: ModelAccess): string {
  const secrets = [apiKey, secretAccessKey, sessionToken, ...headerSecrets].flatMap((secret = "") =>
    secret.length < SHORTEST_SECRET ? [] : spellingsOf(secret),
  );
  const hidden = secrets.reduce((rest, secret) => rest.replaceAll(secret, "[key]"), text);
  const cut = hidden.length > LONGEST_DETAIL ? `${hidden.slice(0, LONGEST_DETAIL)}…` : hidden;
  return cut.replace(/[\p{C}\s]+/gu, " ").trim();
}
