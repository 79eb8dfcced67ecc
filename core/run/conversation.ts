import { z } from "zod";
import { Json } from "../json.ts";
import { type AssistantMessage, assistantText, type Message, toolCalls, ToolDefinition } from "../model/message.ts";
import { fields } from "../parse.ts";
import { intentOf } from "./tool-call.ts";

// A conversation that a task's code holds with a model. Its messages are plainer than a transcript's: what only a
// provider can read, such as signed reasoning, stays in the store.

const ModelCall = z.object({
  id: z.string().min(1),
  name: z.string(),
  /** Whatever the model wrote, so check it. If that is not JSON, this is its text. */
  args: Json,
});
export type ModelCall = z.infer<typeof ModelCall>;

export const ModelMessage = z.discriminatedUnion("role", [
  z.object({ role: z.literal("user"), text: z.string() }),
  z.object({ role: z.literal("assistant"), text: z.string(), calls: z.array(ModelCall).optional() }),
  z.object({ role: z.literal("tool"), callId: z.string(), text: z.string(), isError: z.boolean().optional() }),
]);
export type ModelMessage = z.infer<typeof ModelMessage>;

const Opening = z.object({
  role: z.literal("system"),
  text: z.string(),
  tools: z
    .array(
      ToolDefinition.extend({
        name: z.string().regex(/^[\w-]{1,64}$/, "expected a name of letters, digits, _ and -"),
        parameters: ToolDefinition.shape.parameters.refine(
          ({ type }) => type === "object",
          "expected an object's schema",
        ),
      }),
    )
    .refine((tools) => new Set(tools.map(({ name }) => name)).size === tools.length, "two tools have one name"),
});

/** Messages `from` up to `to` of the conversation as it was after step `seq` of this run. */
const Stretch = fields({ role: z.literal("earlier"), seq: z.int().min(0), from: z.int().min(0), to: z.int().min(1) });

/** A request spells out only what is new, so no step and no payload grows with the conversation. */
export const Piece = z.discriminatedUnion("role", [Opening, Stretch, ...ModelMessage.options]);
export type Piece = z.infer<typeof Piece>;

export function toModelMessage(message: AssistantMessage): { role: "assistant"; text: string; calls: ModelCall[] } {
  const calls = toolCalls(message).map((call) => ({ id: call.id, name: call.name, args: intentOf(call).args }));
  return { role: "assistant", text: assistantText(message), calls };
}

/** The author of a turn that the code has written or changed. */
const CODE = "code";

export function toMessage(piece: Exclude<Piece, { role: "earlier" }>, before: Message[]): Message {
  if (piece.role === "assistant") {
    const calls = (piece.calls ?? []).map(({ id, name, args }) => ({ id, name, arguments: JSON.stringify(args) }));
    const parts = calls.map((call) => ({ type: "tool_call" as const, ...call }));
    return { role: "assistant", model: CODE, parts: [{ type: "text", text: piece.text }, ...parts] };
  }
  if (piece.role !== "tool") return piece;
  const turn = before.findLast((message) => message.role === "assistant");
  const name = (turn && toolCalls(turn).find(({ id }) => id === piece.callId)?.name) ?? "";
  return { role: "tool", callId: piece.callId, name, text: piece.text, isError: piece.isError ?? false };
}

/** Why a provider would refuse this conversation. */
export function conversationProblem([first, ...rest]: Message[]): string | undefined {
  if (first?.role !== "system" || rest.some(({ role }) => role === "system"))
    return "Give the system prompt as `system`, and not as a message.";
  if (rest[0]?.role !== "user") return 'The first message must have the role "user".';
  let open = new Set<string>();
  for (const message of [...rest, undefined]) {
    if (message?.role === "tool") {
      if (open.delete(message.callId)) continue;
      return `The result for "${message.callId}" answers no open call of the reply before it.`;
    }
    const [id] = open;
    if (id !== undefined)
      return `The call "${id}" has no result. Follow its reply with { role: "tool", callId, text }.`;
    open = new Set(message?.role === "assistant" ? toolCalls(message).map((call) => call.id) : []);
  }
  return rest.at(-1)?.role === "assistant"
    ? "The last message is the model's own. Add one for it to answer."
    : undefined;
}
