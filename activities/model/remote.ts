import { type AssistantMessage, type Message, NO_TOKENS, TokenUsage, toolCalls } from "../../core/model/message.ts";
import type { RemoteProvider } from "../../core/model/model.ts";
import { type Answer, readAnswer } from "./answer.ts";
import { classifyError, NotAStream, overflow, readError } from "./failure.ts";
import { withUniqueCallIds } from "./prompt.ts";
import { startStream } from "./providers.ts";
import { suspectIn } from "./refusals.ts";
import type { ModelRequest, ModelResult, ModelTurn } from "./request.ts";

/** How often one turn is sent back after `pause_turn` before the attempt is given up. */
const MAX_PAUSES = 8;
/** The stop reasons of a turn that went wrong on the server. Taken as it is, it could pass for a claim to be done. */
const BROKEN_OFF =
  /^(schema_enforcement_failed|error|abort|other|insufficient_system_resource|unexpected_tool_call|malformed_\w+)$/i;

/** A request that is refused is sent again without what may be the cause, while there is something. */
export async function callProvider(provider: RemoteProvider, request: ModelRequest): Promise<ModelResult> {
  const finished = new AbortController();
  try {
    return await completeTurn(provider, { ...request, signal: AbortSignal.any([request.signal, finished.signal]) });
  } catch (error) {
    request.signal.throwIfAborted();
    const failure = classifyError(error, provider, request);
    const refused = suspectIn(request, { ...readError(error), type: failure.type });
    return refused ? callProvider(provider, { ...request, refused }) : failure;
  } finally {
    // A server that sent an error event may keep the connection open.
    finished.abort();
  }
}

async function completeTurn(provider: RemoteProvider, request: ModelRequest): Promise<ModelResult> {
  let message: AssistantMessage = { role: "assistant", model: request.model, parts: [], refused: request.refused };
  const usage = { ...NO_TOKENS };

  for (let pauses = 0; pauses <= MAX_PAUSES; pauses++) {
    const messages: Message[] = message.parts.length === 0 ? request.messages : [...request.messages, message];
    const { stream, response } = await startStream(provider, { ...request, messages });
    const onStart = pauses === 0 ? request.onResponseStart : undefined;
    const answer = await readAnswer(stream, onStart).catch((error: unknown) => {
      // No retry will turn a web page or a document into a stream.
      const type = response?.headers?.["content-type"] ?? "";
      throw /html|json/.test(type) ? new NotAStream(`the answer was ${type}, not an event stream`) : error;
    });
    message = withUniqueCallIds({ ...message, parts: [...message.parts, ...answer.parts] }, request.messages);
    for (const key of TokenUsage.keyof().options) usage[key] += answer.usage[key];

    const { raw = "", unified } = answer.finish;
    if (raw === "model_context_window_exceeded" || raw === "model_length")
      return overflow(request.model, { windowTokens: answer.usage.inputTokens + answer.usage.outputTokens });
    if (unified === "error" || BROKEN_OFF.test(raw))
      return { type: "retry", reason: `${request.model} broke off its turn (${raw}).` };
    if (raw !== "pause_turn" || toolCalls(message).length > 0) return toTurn(message, usage, answer.finish);
  }
  return { type: "retry", reason: `${request.model} paused its turn more than ${MAX_PAUSES} times.` };
}

function toTurn(message: AssistantMessage, usage: TokenUsage, finish: Answer["finish"]): ModelTurn {
  if (finish.unified === "content-filter" || finish.raw === "refusal") {
    const parts = message.parts.filter((part) => part.type !== "tool_call");
    return { type: "turn", message: { ...message, parts }, usage, stop: "refusal" };
  }
  if (finish.unified === "length") return { type: "turn", message, usage, stop: "length" };
  // Some servers say "stop" after a call, so the content decides.
  return { type: "turn", message, usage, stop: toolCalls(message).length > 0 ? "tool_calls" : "end" };
}
