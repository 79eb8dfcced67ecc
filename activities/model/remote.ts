import { UsageError } from "../../core/errors.ts";
import {
  type AssistantMessage,
  type Message,
  NO_TOKENS,
  type Refused,
  TokenUsage,
  toolCalls,
} from "../../core/model/message.ts";
import { type Answer, readAnswer } from "./answer.ts";
import { classifyError, contextExceeded } from "./failure.ts";
import { FORMATS } from "./formats.ts";
import { refusedBy, withUniqueCallIds } from "./prompt.ts";
import type { Format, ModelFailure, ModelRequest, ModelResult, ModelTurn } from "./request.ts";

/** How often one turn is sent back after `pause_turn` before the attempt is given up. */
const MAX_PAUSES = 8;

/** A request that is refused is sent again without what may be the cause, while there is something. */
export async function callProvider(format: Format, request: ModelRequest): Promise<ModelResult> {
  const result = await attempt(format, request);
  const refused = result.type === "turn" ? undefined : suspectIn(request, result);
  return refused ? callProvider(format, { ...request, refused }) : result;
}

/** Servers have no common words for these. The newest images go first, since leaving out older ones changes the prefix. */
function suspectIn(request: ModelRequest, { type, reason }: ModelFailure): Refused | undefined {
  const { messages, refused } = request;
  if (type !== "fatal" && !/\(HTTP 500: .*(image|vision|multimodal)/i.test(reason)) return undefined;
  const gone = refusedBy(request).images;
  const shownIn = (some: Message[]) =>
    some.flatMap((it) => (it.role === "tool" && it.images?.length && !gone.has(it.callId) ? it.callId : []));
  const newest = shownIn(messages.slice(messages.findLastIndex(({ role }) => role === "assistant") + 1));
  const images = newest.length > 0 ? newest : shownIn(messages);
  return images.length > 0 ? { ...refused, images: [...(refused?.images ?? []), ...images] } : undefined;
}

async function attempt(format: Format, request: ModelRequest): Promise<ModelResult> {
  const finished = new AbortController();
  const signal = AbortSignal.any([request.signal, finished.signal]);
  try {
    return await completeTurn(format, { ...request, signal });
  } catch (error) {
    request.signal.throwIfAborted();
    return classifyError(error, format, request);
  } finally {
    // A server that sent an error event may keep the connection open.
    finished.abort();
  }
}

async function completeTurn(format: Format, request: ModelRequest): Promise<ModelResult> {
  let message: AssistantMessage = { role: "assistant", model: request.model, parts: [], refused: request.refused };
  const usage = { ...NO_TOKENS };

  for (let pauses = 0; pauses <= MAX_PAUSES; pauses++) {
    const messages: Message[] = message.parts.length === 0 ? request.messages : [...request.messages, message];
    const { stream, response } = await FORMATS[format]({ ...request, messages });
    const onStart = pauses === 0 ? request.onResponseStart : undefined;
    const answer = await readAnswer(stream, onStart).catch((error: unknown) => {
      // No retry will turn a web page or a document into a stream.
      const type = response?.headers?.["content-type"] ?? "";
      throw /html|json/.test(type) ? new UsageError(`the answer was ${type}, not an event stream`) : error;
    });
    message = withUniqueCallIds({ ...message, parts: [...message.parts, ...answer.parts] }, request.messages);
    for (const key of TokenUsage.keyof().options) usage[key] += answer.usage[key];

    const { raw = "" } = answer.finish;
    if (raw === "model_context_window_exceeded") return contextExceeded(request.model);
    if (["schema_enforcement_failed", "error", "abort"].includes(raw))
      return { type: "retry", reason: `${request.model} broke off its turn (${raw}).` };
    if (raw !== "pause_turn" || toolCalls(message).length > 0) return toTurn(message, usage, answer.finish);
  }
  return { type: "retry", reason: `${request.model} paused its turn more than ${MAX_PAUSES} times.` };
}

function toTurn(message: AssistantMessage, usage: TokenUsage, finish: Answer["finish"]): ModelTurn {
  if (finish.unified === "content-filter") {
    const parts = message.parts.filter((part) => part.type !== "tool_call");
    return { type: "turn", message: { ...message, parts }, usage, stop: "refusal" };
  }
  if (finish.unified === "length") return { type: "turn", message, usage, stop: "length" };
  // Some servers say "stop" after a call, so the content decides.
  return { type: "turn", message, usage, stop: toolCalls(message).length > 0 ? "tool_calls" : "end" };
}
