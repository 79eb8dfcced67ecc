import type {
  LanguageModelV3FinishReason,
  LanguageModelV3StreamPart,
  SharedV3ProviderMetadata,
} from "@ai-sdk/provider";
import { z } from "zod";
import { JsonObject } from "../../core/json.ts";
import type { AssistantMessage, TokenUsage } from "../../core/model/message.ts";
import { ChatExtras } from "./chat-extras.ts";

type Part = AssistantMessage["parts"][number];

/** One complete response. A call that came without an id has an empty one. */
export interface Answer {
  parts: Part[];
  usage: TokenUsage;
  finish: LanguageModelV3FinishReason;
}

const Metadata = z.record(z.string(), JsonObject);

/** Reads a stream to its end. Throws its error event, or an error of its own if it was cut short. */
export async function readAnswer(
  stream: AsyncIterable<LanguageModelV3StreamPart>,
  onFirstOutput?: () => void,
): Promise<Answer> {
  const content = new Content();
  let chat: ChatExtras | undefined;
  let hasOutput = false;

  for await (const event of stream) {
    if (event.type === "stream-start" || event.type === "response-metadata") continue;
    if (event.type === "error") throw event.error;
    if (event.type === "raw") {
      (chat ??= new ChatExtras()).add(event.rawValue);
      continue;
    }
    if (event.type === "finish" && !isRealFinish(event.finishReason)) break;
    if (!hasOutput) onFirstOutput?.();
    hasOutput = true;
    if (event.type !== "finish") {
      content.add(event);
      continue;
    }
    const { inputTokens, outputTokens } = event.usage;
    const parts = content.finish({ wasCut: event.finishReason.unified === "length" });
    return {
      parts: chat?.complete(parts) ?? parts,
      usage: {
        inputTokens: inputTokens.total ?? 0,
        outputTokens: outputTokens.total ?? 0,
        cacheReadTokens: inputTokens.cacheRead || (chat?.cachedTokens ?? 0),
        cacheWriteTokens: inputTokens.cacheWrite ?? 0,
      },
      finish: event.finishReason,
    };
  }
  throw new Error("the stream ended before the turn did");
}

/** The packages end a stream that was cut short with a finish of their own making. */
function isRealFinish({ unified, raw }: LanguageModelV3FinishReason): boolean {
  return raw !== undefined || (unified !== "error" && unified !== "other");
}

/** Gathers a stream's events into parts, in the order in which the parts began. */
class Content {
  readonly #parts: Part[] = [];
  readonly #latestById = new Map<string, Part>();

  add(event: LanguageModelV3StreamPart): void {
    switch (event.type) {
      case "text-start":
        return this.#start(event.id, { type: "text", text: "" }, event.providerMetadata);
      case "reasoning-start":
        return this.#start(event.id, { type: "reasoning", text: "" }, event.providerMetadata);
      case "tool-input-start":
        return this.#start(event.id, { type: "tool_call", id: event.id, name: event.toolName, arguments: "" });
      case "text-delta":
      case "reasoning-delta":
      case "tool-input-delta":
        return this.#append(event.id, event.delta, event.providerMetadata);
      case "text-end":
      case "reasoning-end":
        return this.#append(event.id, "", event.providerMetadata);
      case "tool-call": {
        // "{}" may be the package's stand-in for arguments that never came, which `finish` has to tell apart.
        const part = this.#latestById.get(event.toolCallId);
        if (part?.type === "tool_call" && event.input !== "{}") part.arguments = event.input;
        return this.#append(event.toolCallId, "", event.providerMetadata);
      }
      default:
        return;
    }
  }

  finish({ wasCut }: { wasCut: boolean }): Part[] {
    return this.#parts.flatMap((part): Part[] => {
      if (part.type === "text" && part.text === "") return [];
      if (part.type !== "tool_call") return [part];
      const takesNoArguments = part.arguments.trim() === "" && !(wasCut && part === this.#parts.at(-1));
      return [{ ...part, arguments: takesNoArguments ? "{}" : part.arguments }];
    });
  }

  #start(id: string, part: Part, metadata?: SharedV3ProviderMetadata): void {
    this.#parts.push(part);
    this.#latestById.set(id, part);
    this.#append(id, "", metadata);
  }

  #append(id: string, text: string, metadata: SharedV3ProviderMetadata | undefined): void {
    const part = this.#latestById.get(id);
    if (part === undefined) throw new Error("the stream continued a block that it had not begun");
    if (part.type === "tool_call") part.arguments += text;
    else part.text += text;
    if (metadata === undefined) return;
    // The round trip drops undefined values, as storing the transcript would.
    for (const [name, fields] of Object.entries(Metadata.parse(JSON.parse(JSON.stringify(metadata))))) {
      part.provider = { ...part.provider, [name]: { ...part.provider?.[name], ...fields } };
    }
  }
}
