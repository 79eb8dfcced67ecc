import {
  type AssistantMessage,
  type Message,
  NO_TOKENS,
  type TokenUsage,
  toolCalls,
} from "../../core/model/message.ts";
import { type Answer, readAnswer } from "./answer.ts";
import { classifyError, contextExceeded, notAStream } from "./failure.ts";
import { FORMATS } from "./formats.ts";
import { withUniqueCallIds } from "./prompt.ts";
import type { Format, ModelRequest, ModelResult, ModelTurn } from "./request.ts";

/** How often one turn is sent back after `pause_turn` before the attempt is given up. */
const MAX_PAUSES = 8;

export async function callProvider(format: Format, request: ModelRequest): Promise<ModelResult> {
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
  let message: AssistantMessage = { role: "assistant", model: request.model, parts: [] };
  let usage = NO_TOKENS;

  for (let pauses = 0; pauses <= MAX_PAUSES; pauses++) {
    const messages: Message[] = message.parts.length === 0 ? request.messages : [...request.messages, message];
    const { stream, response } = await FORMATS[format]({ ...request, messages });
    const answer = await readAnswer(stream, pauses === 0 ? request.onResponseStart : undefined).catch(
      (error: unknown) => {
        const contentType = response?.headers?.["content-type"] ?? "";
        throw /html|json/.test(contentType) ? notAStream(contentType) : error;
      },
    );
    message = withUniqueCallIds({ ...message, parts: [...message.parts, ...answer.parts] }, request.messages);
    usage = addTokens(usage, answer.usage);

    switch (answer.finish.raw) {
      case "model_context_window_exceeded":
        return contextExceeded(request.model);
      case "schema_enforcement_failed":
      case "error":
      case "abort":
        return { type: "retry", reason: `${request.model} broke off its turn (${answer.finish.raw}).` };
      default:
        if (answer.finish.raw === "pause_turn" && toolCalls(message).length === 0) continue;
        return toTurn(message, usage, answer.finish);
    }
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

function addTokens(a: TokenUsage, b: TokenUsage): TokenUsage {
  return {
    inputTokens: a.inputTokens + b.inputTokens,
    outputTokens: a.outputTokens + b.outputTokens,
    cacheReadTokens: a.cacheReadTokens + b.cacheReadTokens,
    cacheWriteTokens: a.cacheWriteTokens + b.cacheWriteTokens,
  };
}
