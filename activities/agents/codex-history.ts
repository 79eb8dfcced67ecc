import { createReadStream } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import { NO_TOKENS, type TokenUsage } from "../../core/model/message.ts";

const count = z.number().default(0);
export const CodexUsage = z
  .object({ input_tokens: count, output_tokens: count, cached_input_tokens: count, cache_write_input_tokens: count })
  .transform((usage): TokenUsage => ({
    inputTokens: usage.input_tokens,
    outputTokens: usage.output_tokens,
    cacheReadTokens: usage.cached_input_tokens,
    cacheWriteTokens: usage.cache_write_input_tokens,
  }));

const Entry = z.object({
  type: z.string(),
  payload: z.object({
    type: z.string().optional(),
    role: z.string().optional(),
    call_id: z.string().optional(),
    output: z.unknown().optional(),
    thread_id: z.string().optional(),
    turn_token_usage: CodexUsage.optional(),
  }),
});
const Texts = z.array(z.object({ text: z.string().optional() }));

/**
 * Follows the file in which Codex keeps a thread. Its event stream counts tokens only when it stops, and does not say
 * how far a thread has gone.
 */
export class CodexHistory {
  /** Since this thread was started or branched off. */
  usage = NO_TOKENS;
  /** The calls whose replies are in `usage`. */
  readonly counted = new Set<string>();
  readonly #answered = new Set<string>();
  /** The result that the thread ends in, if the model has said nothing since. */
  #lastResult: { call: string; texts: string[] } | undefined;
  #uncounted: string[] = [];
  #file: string | undefined;
  #readBytes = 0;

  constructor(
    private readonly codexHome: string,
    private readonly thread: string,
  ) {}

  /** Returns false if there is no such file. */
  async readOn(): Promise<boolean> {
    this.#file ??= await this.#find();
    if (this.#file === undefined) return false;
    const added = await buffer(createReadStream(this.#file, { start: this.#readBytes }));
    const wholeLines = added.subarray(0, added.lastIndexOf("\n") + 1);
    this.#readBytes += wholeLines.length;
    for (const line of wholeLines.toString().split("\n").filter(Boolean)) this.#take(JSON.parse(line));
    return true;
  }

  /** Whether the thread has gone no further than this call, and has had no other result of it. */
  stopsAt(call: string, result: string | undefined): boolean {
    if (!this.#answered.has(call)) return true;
    return this.#lastResult?.call === call && this.#lastResult.texts.some((text) => text === result);
  }

  #take(line: unknown): void {
    const entry = Entry.safeParse(line).data;
    const { type, role = "assistant", call_id: call, output, thread_id, turn_token_usage } = entry?.payload ?? {};
    if (entry?.type === "response_item" && role === "assistant") this.#lastResult = undefined;
    if (call !== undefined && type === "function_call") this.#uncounted.push(call);
    if (call !== undefined && type === "function_call_output") {
      this.#answered.add(call);
      this.#lastResult = { call, texts: Texts.safeParse(output).data?.flatMap(({ text }) => text ?? []) ?? [] };
    }
    if (turn_token_usage === undefined || thread_id !== this.thread) return;
    this.usage = turn_token_usage;
    for (const each of this.#uncounted.splice(0)) this.counted.add(each);
  }

  async #find(): Promise<string | undefined> {
    const folder = join(this.codexHome, "sessions");
    const names = await readdir(folder, { recursive: true }).catch(() => []);
    const name = names.find((each) => each.endsWith(`${this.thread}.jsonl`));
    return name && join(folder, name);
  }
}
