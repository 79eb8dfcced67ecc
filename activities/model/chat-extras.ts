import type { JSONObject } from "@ai-sdk/provider";
import { z } from "zod";
import { JsonObject } from "../../core/json.ts";
import type { AssistantMessage } from "../../core/model/message.ts";

type Part = AssistantMessage["parts"][number];

/** Servers differ in where they put reasoning, and each takes back only its own form. */
const REASONING_FIELDS = ["reasoning_content", "reasoning"] as const;

const Delta = z.looseObject({
  tool_calls: z.array(z.object({ id: z.string().nullish() })).nullish(),
  reasoning_details: z.array(JsonObject).nullish().catch(undefined),
});

const Chunk = z.object({
  choices: z.array(z.object({ delta: Delta.nullish() })),
  timings: z.object({ cache_n: z.number().optional() }).nullish(),
});

/** How a turn's reasoning came. With no field, it was a block of the content, as Mistral sends it. */
const ReasoningForm = z.object({ fields: z.array(z.string()), details: z.array(JsonObject) });

/** Gathers from a stream's raw chunks what the Chat Completions package does not pass on. */
export class ChatExtras {
  /** llama.cpp's count. */
  cachedTokens: number | undefined;
  readonly #callIds = new Set<unknown>();
  readonly #fields = new Set<string>();
  readonly #details: JsonObject[] = [];

  add(raw: unknown): void {
    const chunk = Chunk.safeParse(raw).data;
    this.cachedTokens = chunk?.timings?.cache_n ?? this.cachedTokens;
    const delta = chunk?.choices[0]?.delta;
    if (!delta) return;
    for (const { id } of delta.tool_calls ?? []) this.#callIds.add(id);
    for (const field of REASONING_FIELDS) if (typeof delta[field] === "string") this.#fields.add(field);
    for (const detail of delta.reasoning_details ?? []) this.#addDetail(detail);
  }

  /** Takes out the random ids that the package fills in, and notes the reasoning's form on its first part. */
  complete(given: Part[]): Part[] {
    const parts = given.map((part) =>
      part.type === "tool_call" && !this.#callIds.has(part.id) ? { ...part, id: "" } : part,
    );
    const provider = { chat: { fields: [...this.#fields], details: this.#details } };
    const first = parts.find((part) => part.type === "reasoning");
    if (first) return parts.map((part) => (part === first ? { ...first, provider } : part));
    const hasCome = this.#fields.size > 0 || this.#details.length > 0;
    return hasCome ? [{ type: "reasoning", text: "", provider }, ...parts] : parts;
  }

  /** OpenRouter streams a block in pieces, and its signature fits only the whole. */
  #addDetail(piece: JsonObject): void {
    const last = this.#details.at(-1);
    const field = piece.type === "reasoning.text" ? "text" : piece.type === "reasoning.summary" ? "summary" : undefined;
    if (!last || !field || last.type !== piece.type || last.index !== piece.index || last.signature) {
      this.#details.push({ ...piece });
      return;
    }
    const text = [last[field], piece[field]].filter((each) => typeof each === "string").join("");
    Object.assign(last, Object.fromEntries(Object.entries(piece).filter(([, value]) => value)), { [field]: text });
  }
}

/**
 * The fields of an assistant message that give its reasoning back as it came. They replace the package's own
 * `reasoning_content`, which stays for a turn whose form was not noted. `isRequired`: that field must be there.
 */
export function reasoningFields(parts: Part[], { isRequired }: { isRequired: boolean }): JSONObject {
  const textOf = (type: "text" | "reasoning") => parts.map((part) => (part.type === type ? part.text : "")).join("");
  const text = textOf("reasoning");
  const required = isRequired ? { reasoning_content: text } : {};
  const form = ReasoningForm.safeParse(parts.find((part) => part.type === "reasoning")?.provider?.chat).data;
  if (form === undefined) return required;
  const { fields, details } = form;
  const thinking = { type: "thinking", thinking: [{ type: "text", text }] };
  const said = textOf("text") === "" ? [] : [{ type: "text", text: textOf("text") }];
  return {
    reasoning_content: undefined,
    ...required,
    ...Object.fromEntries(fields.map((field) => [field, text])),
    ...(details.length > 0 && { reasoning_details: details }),
    ...(fields.length === 0 && text !== "" && { content: [thinking, ...said] }),
  };
}
