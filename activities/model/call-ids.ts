import { type AssistantMessage, type Message, toolCalls } from "../../core/model/message.ts";

/** Nine letters and digits: the one form that every provider accepts, Mistral being the strictest. */
export function positionalCallId(messageIndex: number, partIndex: number): string {
  return `c${messageIndex.toString(36).padStart(5, "0")}${partIndex.toString(36).padStart(3, "0")}`;
}

/** Replaces the ids that are missing, or that this turn or an earlier one has used. */
export function withUniqueCallIds(turn: AssistantMessage, transcript: Message[]): AssistantMessage {
  const earlierCalls = transcript.flatMap((message) => (message.role === "assistant" ? toolCalls(message) : []));
  const taken = new Set(["", ...earlierCalls.map((call) => call.id)]);
  const parts = turn.parts.map((part, partIndex) => {
    if (part.type !== "tool_call") return part;
    let id = part.id;
    for (let offset = 0; taken.has(id); offset++) id = positionalCallId(transcript.length, partIndex + offset);
    taken.add(id);
    return { ...part, id };
  });
  return { ...turn, parts };
}
