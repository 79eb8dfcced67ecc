import type {
  LanguageModelV3FunctionTool,
  LanguageModelV3Message,
  LanguageModelV3Prompt,
  LanguageModelV3ToolResultPart,
  SharedV3ProviderOptions,
} from "@ai-sdk/provider";
import { isJsonObject, type JsonObject, parseJson } from "../../core/json.ts";
import { type AssistantMessage, imagesIn, type Message, toolCalls } from "../../core/model/message.ts";
import { parseModel } from "../../core/model/model.ts";
import type { ModelRequest } from "./request.ts";

type AssistantContent = Extract<LanguageModelV3Message, { role: "assistant" }>["content"];
type UserContent = Extract<LanguageModelV3Message, { role: "user" }>["content"];
type ImageContent = { mediaType: string; data: string };

export interface PromptStyle {
  cacheMarker?: (messageIndex: number) => SharedV3ProviderOptions | undefined;
  /** What else goes with a turn of the model's. */
  turnOptions?: (parts: AssistantMessage["parts"]) => SharedV3ProviderOptions;
  /** What goes with an image in a user message. */
  imageOptions?: SharedV3ProviderOptions;
  /** A result holds text alone, so its images follow in a user message. */
  hasTextResults?: boolean;
}

export function toTools([first]: Message[], adapt = (schema: JsonObject) => schema): LanguageModelV3FunctionTool[] {
  const tools = first?.role === "system" ? first.tools : [];
  return tools.map(({ name, description, parameters }) => ({
    type: "function",
    name,
    description,
    inputSchema: adapt(parameters),
  }));
}

/**
 * Converts a transcript to what the model's provider accepts. A message's form depends only on what comes before it,
 * so that a longer transcript's request starts with the shorter one's.
 */
export function toPrompt(request: ModelRequest, style: PromptStyle = {}): LanguageModelV3Prompt {
  const { model, messages } = request;
  const refused = refusedBy(request);
  const sentIds = new Map<string, string>();
  const prompt: LanguageModelV3Prompt = [];
  let results: Result[] = [];

  const addAssistant = (parts: AssistantMessage["parts"], marker?: SharedV3ProviderOptions) => {
    const providerOptions = { ...marker, ...style.turnOptions?.(parts) };
    prompt.push({ role: "assistant", content: assistantContent(parts), providerOptions });
  };
  const addUser = (content: UserContent, providerOptions?: SharedV3ProviderOptions) => {
    if (refused.forms.has("role-order") && ["user", "tool"].includes(prompt.at(-1)?.role ?? "")) addAssistant([]);
    prompt.push({ role: "user", content, providerOptions });
  };

  for (const [index, message] of messages.entries()) {
    const providerOptions = style.cacheMarker?.(index);
    if (message.role === "system") {
      prompt.push({ role: "system", content: nonBlank(message.text, "(no instructions)"), providerOptions });
    } else if (message.role === "user") {
      addUser([{ type: "text", text: nonBlank(message.text, "(empty)") }], providerOptions);
    } else if (message.role === "assistant") {
      const isReadable = sameService(message.model, model) && index >= refused.reasoningBefore;
      addAssistant(isReadable ? message.parts : portableParts(message, index, sentIds), providerOptions);
    } else {
      const images = refused.images.has(message.callId) ? [] : contentOfImages(message, request);
      results.push(toResult(message, { id: sentIds.get(message.callId) ?? message.callId, images, style }));
      sentIds.delete(message.callId);
      if (messages[index + 1]?.role === "tool") continue;
      // Gemini wants the results of one turn in one message, and every provider wants nothing between them.
      prompt.push({ role: "tool", content: results.map(({ part }) => part), providerOptions });
      const following = results.flatMap((result) => result.following);
      if (following.length > 0) addUser(following);
      results = [];
    }
  }
  return prompt;
}

interface Result {
  part: LanguageModelV3ToolResultPart;
  /** The images that it cannot hold. */
  following: UserContent;
}

function toResult(
  message: Extract<Message, { role: "tool" }>,
  { id, images, style }: { id: string; images: ImageContent[]; style: PromptStyle },
): Result {
  const text = nonBlank(message.text, "(no output)") + (images.length < imagesIn(message).length ? NO_IMAGE : "");
  const call = { type: "tool-result", toolCallId: id, toolName: toolName(message.name) } as const;
  // An error's output is text alone.
  if (images.length > 0 && !style.hasTextResults && !message.isError) {
    const inline = images.map((image) => ({ type: "image-data", ...image }) as const);
    return {
      part: { ...call, output: { type: "content", value: [{ type: "text", text }, ...inline] } },
      following: [],
    };
  }
  return {
    part: { ...call, output: { type: message.isError ? "error-text" : "text", value: text } },
    following: images.flatMap((image): UserContent => [
      { type: "text", text: `An image from the result of ${call.toolName} (${id}):` },
      { type: "file", ...image, providerOptions: style.imageOptions },
    ]),
  };
}

const NO_IMAGE = "\n[The image is left out: it was refused. Find out what you need in another way.]";

/** All that this model has refused in the conversation, and in this attempt. */
export function refusedBy({ model, messages, refused }: ModelRequest) {
  const refusals = [
    ...messages.map((it) => (it.role === "assistant" && it.model === model ? it.refused : {})),
    refused,
  ];
  return {
    images: new Set(refusals.flatMap((it) => it?.images ?? [])),
    forms: new Set(refusals.flatMap((it) => it?.forms ?? [])),
    reasoningBefore: refusals.findLastIndex((it) => it?.reasoning),
  };
}

function contentOfImages(message: Message, { images }: ModelRequest): ImageContent[] {
  return imagesIn(message).flatMap(({ mediaType, hash }) => {
    const data = images?.get(hash);
    return data === undefined ? [] : { mediaType, data };
  });
}

/** Elsewhere, two models of one provider may have different makers. */
function sameService(author: string, reader: string): boolean {
  const { provider } = parseModel(reader);
  return provider === "anthropic" || provider === "openai" ? author.startsWith(`${provider}:`) : author === reader;
}

/** Another service's turn, without what only that service can read. Notes each call's new id in `sentIds`. */
function portableParts(
  { parts }: AssistantMessage,
  messageIndex: number,
  sentIds: Map<string, string>,
): AssistantMessage["parts"] {
  return parts.flatMap((part, partIndex): AssistantMessage["parts"] => {
    if (part.type === "reasoning") return [];
    if (part.type === "text") return [{ type: "text", text: part.text }];
    const id = positionalCallId(messageIndex, partIndex);
    sentIds.set(part.id, id);
    return [{ type: "tool_call", id, name: part.name, arguments: part.arguments }];
  });
}

function assistantContent(parts: AssistantMessage["parts"]): AssistantContent {
  const content = parts.flatMap((part): AssistantContent => {
    const providerOptions = part.provider;
    if (part.type === "tool_call") {
      const input = toolInput(part.arguments);
      return [{ type: "tool-call", toolCallId: part.id, toolName: toolName(part.name), input, providerOptions }];
    }
    if (part.type === "reasoning") return [{ type: "reasoning", text: part.text, providerOptions }];
    return part.text.trim() === "" ? [] : [{ type: "text", text: part.text, providerOptions }];
  });
  // Providers reject a turn that is empty or that ends in reasoning.
  const isComplete = content.length > 0 && content.at(-1)?.type !== "reasoning";
  return isComplete ? content : [...content, { type: "text", text: "(no reply)" }];
}

/** Anthropic and local servers take only an object, so any other text goes back to the model wrapped in one. */
function toolInput(text: string): unknown {
  const parsed = parseJson(text);
  // Arguments are JSON inside JSON on two of the formats, where cleaning the body would not reach them.
  return JSON.parse(sendableJson(isJsonObject(parsed) ? parsed : { invalid_arguments: text }));
}

/** A model may make up a name that its own API refuses in the next request. */
function toolName(name: string): string {
  return name.replace(/[^\w-]/g, "_").slice(0, 64) || "_";
}

function nonBlank(text: string, placeholder: string): string {
  return text.trim() === "" ? placeholder : text;
}

/** Nine letters and digits: the one form that every provider accepts, Mistral being the strictest. */
function positionalCallId(messageIndex: number, partIndex: number): string {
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

/**
 * Serializes a value without lone surrogates, which the providers' JSON parsers reject, and without NUL, which
 * gateways that log to Postgres do. `JSON.stringify` writes both as escapes, and never escapes a proper pair.
 */
export function sendableJson(value: unknown): string {
  return JSON.stringify(value).replace(/\\(?:\\|u0000|ud[89a-f][0-9a-f]{2})/g, (escape) => {
    if (escape === "\\\\") return escape;
    return escape === "\\u0000" ? "\u2400" : "\ufffd";
  });
}
