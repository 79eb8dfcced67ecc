import { z } from "zod";
import { imagesIn, type Message } from "../model/message.ts";
import { parseModel, type Provider } from "../model/model.ts";
import { clip } from "../text.ts";

// How a model's context window is shared out. A conversation is compacted once it fills 80%. One turn's results may
// take it to 90%, and the rest is for the notes.

const FULL_SHARE = 0.8;
const RESULTS_SHARE = 0.9;
/** An outside agent compacts its own conversation. */
const DEFAULT_TOKENS: Partial<Record<Provider, number>> = { chat: 128_000, script: Infinity, agent: Infinity };
const USUAL_TOKENS = 200_000;

/** On the safe side for code and logs. */
export const CHARACTERS_PER_TOKEN = 3;
/** Providers scale a larger image down to about this. */
const IMAGE_TOKENS = 1600;
/** Enough for an error message, or for the end of a test run. */
const SMALLEST_RESULT_TOKENS = 200;

/** What a run has found out from its model's server. */
export const LearnedWindow = z.object({
  /** Undefined if the server was asked and did not tell. */
  tokens: z.number().optional(),
  /** A local server's count of the last prompt, by which the next count is judged. */
  promptTokens: z.number().optional(),
});
export type LearnedWindow = z.infer<typeof LearnedWindow>;

interface Choice {
  model: string;
  modelOptions: { contextTokens?: number };
}

interface Filling {
  contextTokens: number | null;
  window?: LearnedWindow;
}

/** The smaller of what the task says and what the server has shown. Undefined if neither has. */
export function knownWindow({ window }: Pick<Filling, "window">, { modelOptions }: Choice): number | undefined {
  const sizes = [window?.tokens, modelOptions.contextTokens].filter((size) => size !== undefined);
  return sizes.length > 0 ? Math.min(...sizes) : undefined;
}

export function windowOf(state: Pick<Filling, "window">, choice: Choice): number {
  return knownWindow(state, choice) ?? DEFAULT_TOKENS[parseModel(choice.model).provider] ?? USUAL_TOKENS;
}

export function isFull(tokens: number | null, windowTokens: number): boolean {
  return tokens !== null && tokens > FULL_SHARE * windowTokens;
}

/** Digits and other scripts than the Latin one make shorter tokens, and count double. */
export function estimateText(text: string): number {
  const dense = text.length - text.replace(/[\d\u0080-\uffff]+/g, "").length;
  return Math.ceil((text.length + dense) / CHARACTERS_PER_TOKEN);
}

export function estimate(messages: Message[]): number {
  const textOf = (message: Message) => {
    if (message.role === "assistant") return message.parts.map((part) => ("text" in part ? part.text : part.arguments));
    return message.role === "system" ? [message.text, JSON.stringify(message.tools)] : [message.text];
  };
  return estimateText(messages.flatMap(textOf).join("")) + messages.flatMap(imagesIn).length * IMAGE_TOKENS;
}

/** A turn comes with the provider's own count. What is appended after it can only be estimated. */
export function contextWith(contextTokens: number | null, message: Message): number | null {
  return contextTokens === null || message.role === "assistant" ? contextTokens : contextTokens + estimate([message]);
}

export function clipToTokens(text: string, maxTokens: number): string {
  const tokens = estimateText(text);
  return tokens <= maxTokens ? text : clip(text, Math.floor((text.length * maxTokens) / tokens));
}

/**
 * The result of call number `index` of a turn's `count`, cut to its share. Together they take at most half of the
 * window, and leave room for a compaction. What a short result does not use goes to those after it.
 */
export function fittedResult(
  text: string,
  { state, choice, index, count }: { state: Filling; choice: Choice; index: number; count: number },
): string {
  const window = windowOf(state, choice);
  const room = RESULTS_SHARE * window - (state.contextTokens ?? 0);
  const share = Math.min(window / Math.max(2 * count, 4), room / Math.max(count - index, 1));
  const fitted = clipToTokens(text, Math.max(share, SMALLEST_RESULT_TOKENS));
  return fitted === text ? text : `${fitted}\n[Cut to fit your context.]`;
}
