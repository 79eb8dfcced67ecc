import type { z } from "zod";
import type { JsonObject } from "../../core/json.ts";
import type { ModelCall, ModelMessage } from "../../core/run/conversation.ts";
import type { TokenUsage } from "../../core/model/message.ts";
import { jsonSchema } from "../../core/task/definition.ts";

/** A tool as a model is told of it. One from `defineTool` fits. */
export interface ModelTool {
  name: string;
  description: string;
  input: z.ZodType | JsonObject;
}

export interface ModelRequest {
  system?: string;
  messages: readonly ModelMessage[];
  tools?: readonly ModelTool[];
  /** Default: the run's. */
  model?: string;
}

/** It is a message too: add it to the conversation as it is. */
export interface ModelReply {
  role: "assistant";
  text: string;
  calls: ModelCall[];
  usage: TokenUsage;
}

/** The conversation that a step has stored, as the keys of its messages. */
interface Stored {
  seq: number;
  keys: string[];
}

/** Remembers which step holds each message, so that the function can pass them all and only the new ones travel. */
export class Conversations {
  readonly #places = new Map<string, { stored: Stored; index: number }>();
  /** Keeps the keys short, since all are made again for each turn. */
  readonly #texts = new Map<string, number>();

  constructor(private readonly ask: (args: object) => Promise<ModelReply & { seq: number }>) {}

  async turn({ system = "", messages, tools = [], model }: ModelRequest): Promise<ModelReply> {
    const all = [{ role: "system", text: system, tools: tools.map(definitionOf) }, ...messages];
    const keys = all.map((message) => this.#keyOf(message));
    const { seq, ...reply } = await this.ask({ messages: this.#pieces(all, keys), model });
    const stored = { seq, keys: [...keys, this.#keyOf(reply)] };
    stored.keys.forEach((key, index) => this.#places.set(key, { stored, index }));
    return reply;
  }

  /** From the end, where two conversations with one beginning differ. */
  #pieces(messages: object[], keys: string[]): unknown[] {
    const pieces: unknown[] = [];
    for (let end = keys.length; end > 0;) {
      const place = this.#places.get(keys[end - 1] ?? "");
      let length = 1;
      if (place) {
        const { stored, index } = place;
        while (length < end && stored.keys[index - length] === keys[end - 1 - length]) length++;
        pieces.push({ role: "earlier", seq: stored.seq, from: index + 1 - length, to: index + 1 });
      } else pieces.push(messages[end - 1]);
      end -= length;
    }
    return pieces.reverse();
  }

  /** By content, so a message may be copied, and one that has been changed counts as new. */
  #keyOf(message: object): string {
    const { role, text, tools, calls, callId, isError } = Object(message) as Record<string, unknown>;
    if (typeof text === "string" && !this.#texts.has(text)) this.#texts.set(text, this.#texts.size);
    return JSON.stringify([role, this.#texts.get(text as string), tools, calls, callId, isError]);
  }
}

function definitionOf({ name, description, input }: ModelTool): object {
  const { $schema: _, ...parameters } = Object(jsonSchema(input, `Tool ${name}`)) as Record<string, unknown>;
  return { name, description, parameters };
}
