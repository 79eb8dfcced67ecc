import { APICallError } from "@ai-sdk/provider";
import { z } from "zod";
import { errorCode, errorMessage, UsageError } from "../../core/errors.ts";
import { MODEL_VARIABLES } from "../../core/model/model.ts";
import { spellingsOf } from "../workspace/redactor.ts";
import { baseUrl } from "./formats.ts";
import type { Format, ModelFailure, ModelRequest } from "./request.ts";

const LONGEST_DETAIL = 500;
const LONGEST_WAIT_MS = 60 * 60_000;
/** A shorter key is a local server's dummy, and hiding it would garble the words around it. */
const SHORTEST_SECRET = 4;

/** These come with several statuses, and as events in a stream, so the text decides. */
const OUT_OF_CREDIT =
  /insufficient_quota|billing_(error|hard_limit|not_active)|credit balance|spend(ing)?[ _](limit|cap)|API usage limits?/i;
const CONTEXT_EXCEEDED =
  /context_length_exceeded|exceed_context_size|prompt is too long|maximum context length|exceeds? (the )?(available )?context|context size has been exceeded/i;

const ErrorEvent = z.object({ type: z.unknown().optional(), code: z.unknown().optional() });

export function contextExceeded(model: string, detail = ""): ModelFailure {
  return {
    type: "fatal",
    reason:
      `The conversation no longer fits the context window of ${model}${detail}. ` +
      "Use a model or a server with a larger one, or split the task.",
  };
}

/** Decides what to do about anything that a call threw, and words it for the user. */
export function classifyError(error: unknown, format: Format, request: ModelRequest): ModelFailure {
  const { model, access } = request;
  const { status, headers, message, evidence } = readError(error);
  const variables = MODEL_VARIABLES[format];
  const urlSetting = request.options.baseUrl === undefined ? variables.baseUrl : "modelOptions.baseUrl";
  const server = URL.parse(baseUrl(format, request))?.origin ?? "no address";
  const detail = quotable(status === undefined ? message : `HTTP ${status}: ${message}`, access.apiKey);
  const cause = `${model} at ${server} failed (${detail}).`;
  const fatal = (cure: string): ModelFailure => ({ type: "fatal", reason: `${cause} ${cure}` });
  const urlCure = `${urlSetting}, which ${format === "anthropic" ? "leaves out" : "usually ends in"} /v1`;

  if (status === 401) return fatal(`Set ${variables.apiKey} to a valid key.`);
  if (status === 402 || OUT_OF_CREDIT.test(evidence)) {
    return { type: "quota", reason: `${cause} Add credit or raise the spending limit with the provider.` };
  }
  if (CONTEXT_EXCEEDED.test(evidence)) return contextExceeded(model, ` (${detail})`);
  if (error instanceof UsageError) return fatal(`Check ${urlCure}.`);
  if (status === undefined) {
    return { type: "retry", reason: `${cause} If this lasts, check the server, the network and ${urlSetting}.` };
  }
  if ([408, 409, 429].includes(status) || status >= 500) {
    const reason = `${cause} If this lasts, check the provider's status and your rate limits.`;
    return { type: "retry", reason, afterMs: retryAfterMs(headers) };
  }
  if (status < 400) return fatal(`Redirects are not followed: set ${urlSetting} to the final address.`);
  if (status === 403) return fatal(`Check that the key in ${variables.apiKey} may use this model.`);
  if (status === 404) return fatal(`Check the model's name, and ${urlCure}.`);
  return fatal("Check the model's name and modelOptions.");
}

/** `evidence` adds the error's type and code to its message. `status` is set only if the server refused the request. */
function readError(error: unknown) {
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

function retryAfterMs(headers: Record<string, string> = {}): number | undefined {
  const after = headers["retry-after"] ?? "";
  const readings = [
    Number.parseFloat(headers["retry-after-ms"] ?? ""),
    Number(after || Number.NaN) * 1000,
    Date.parse(after) - Date.now(),
  ];
  const waitMs = readings.find(Number.isFinite);
  return waitMs === undefined ? undefined : Math.min(Math.max(Math.ceil(waitMs), 0), LONGEST_WAIT_MS);
}

/** The server's words on one short line. The key goes first, since cutting could leave half of it. */
function quotable(text: string, apiKey = ""): string {
  const secrets = apiKey.length < SHORTEST_SECRET ? [] : spellingsOf(apiKey);
  const hidden = secrets.reduce((rest, secret) => rest.replaceAll(secret, "[key]"), text);
  const cut = hidden.length > LONGEST_DETAIL ? `${hidden.slice(0, LONGEST_DETAIL)}…` : hidden;
  return cut.replace(/[\p{C}\s]+/gu, " ").trim();
}
