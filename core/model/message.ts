import { z } from "zod";
import { Hash, JsonObject } from "../json.ts";

export const ToolDefinition = z.object({ name: z.string(), description: z.string(), parameters: JsonObject });
export type ToolDefinition = z.infer<typeof ToolDefinition>;

/** What a provider attached to a part, such as a reasoning signature. It goes back to that provider untouched. */
const provider = z.record(z.string(), JsonObject).optional();

export const ToolCall = z.object({
  type: z.literal("tool_call"),
  id: z.string(),
  name: z.string(),
  /** The model's own text: it may not be valid JSON, and its key order matters to prompt caches. */
  arguments: z.string(),
  provider,
});
export type ToolCall = z.infer<typeof ToolCall>;

/** `hash` names a record that holds its base64. */
export const Image = z.object({
  mediaType: z.enum(["image/png", "image/jpeg", "image/gif", "image/webp"]),
  hash: Hash,
});
export type Image = z.infer<typeof Image>;

/** What a server would not take, so that the turn was asked for without it. Later requests leave it out too. */
export const Refused = z.object({
  /** The calls whose results' images it was. */
  images: z.array(z.string()).optional(),
  /** That of all earlier turns. */
  reasoning: z.literal(true).optional(),
  /**
   * - `bare-turns`: a turn with no `reasoning_content`.
   * - `role-order`: a user message after a result, or after another user message.
   * - `encrypted-reasoning`: being asked for that.
   */
  forms: z.array(z.enum(["bare-turns", "role-order", "encrypted-reasoning"])).optional(),
});
export type Refused = z.infer<typeof Refused>;

/** A place in an outside agent's own conversation. */
export const Bookmark = z.object({ session: z.string(), at: z.string() });
export type Bookmark = z.infer<typeof Bookmark>;

export const AssistantMessage = z.object({
  role: z.literal("assistant"),
  /** The model that wrote it, as the task names it: `anthropic:NAME`. */
  model: z.string(),
  parts: z.array(
    z.discriminatedUnion("type", [
      z.object({ type: z.literal("text"), text: z.string(), provider }),
      z.object({ type: z.literal("reasoning"), text: z.string(), provider }),
      ToolCall,
    ]),
  ),
  bookmark: Bookmark.optional(),
  refused: Refused.optional(),
});
export type AssistantMessage = z.infer<typeof AssistantMessage>;

/**
 * One entry of a transcript, the same for every provider. The first is the system message. It holds the tool
 * definitions too, so that a run's prompt prefix stays the same when Drover is upgraded under it.
 */
export const Message = z.discriminatedUnion("role", [
  z.object({ role: z.literal("system"), text: z.string(), tools: z.array(ToolDefinition) }),
  z.object({ role: z.literal("user"), text: z.string() }),
  AssistantMessage,
  z.object({
    role: z.literal("tool"),
    callId: z.string(),
    name: z.string(),
    text: z.string(),
    isError: z.boolean(),
    images: z.array(Image).optional(),
    /** The record of the whole text, if this one was cut. */
    uncut: Hash.optional(),
  }),
]);
export type Message = z.infer<typeof Message>;

/** `inputTokens` is the whole prompt on every provider: it includes the two cache counts. */
export const TokenUsage = z.object({
  inputTokens: z.number(),
  outputTokens: z.number(),
  cacheReadTokens: z.number(),
  cacheWriteTokens: z.number(),
});
export type TokenUsage = z.infer<typeof TokenUsage>;

export const NO_TOKENS: TokenUsage = { inputTokens: 0, outputTokens: 0, cacheReadTokens: 0, cacheWriteTokens: 0 };

export function toolCalls(message: AssistantMessage): ToolCall[] {
  return message.parts.filter((part) => part.type === "tool_call");
}

export function imagesIn(message: Message): Image[] {
  return (message.role === "tool" && message.images) || [];
}

export function assistantText(message: AssistantMessage): string {
  return message.parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
}
