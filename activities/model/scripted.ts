import { type AssistantMessage, NO_TOKENS } from "../../core/model/message.ts";
import type { ModelRequest, ModelResult } from "./types.ts";

/** The transcript alone decides which turn comes next, so a retry, a restart and a fork all get the same one. */
export function playScript({ model, script, messages, onResponseStart }: ModelRequest): ModelResult {
  const played = messages.filter((message) => message.role === "assistant" && message.model === model).length;
  const turn = script?.turns[played];
  if (turn === undefined) {
    return {
      type: "fatal",
      reason: `${model} ran out of turns: the run needs turn ${played + 1}. Add a turn, or end with finish or give_up.`,
    };
  }
  onResponseStart?.();

  const { text, calls = [] } = turn;
  const parts: AssistantMessage["parts"] = text ? [{ type: "text", text }] : [];
  for (const [index, { tool, args = {} }] of calls.entries()) {
    parts.push({
      type: "tool_call",
      id: `call_${messages.length}_${index}`,
      name: tool,
      arguments: JSON.stringify(args),
    });
  }
  return {
    type: "turn",
    message: { role: "assistant", model, parts },
    usage: NO_TOKENS,
    stop: calls.length > 0 ? "tool_calls" : "end",
  };
}
