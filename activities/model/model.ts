import { setTimeout } from "node:timers/promises";
import { type AssistantMessage, NO_TOKENS } from "../../core/model/message.ts";
import { parseModel } from "../../core/model/model.ts";
import type { ModelRequest, ModelResult } from "./request.ts";

const LONGEST_WAIT_MS = 120_000;

/** Asks the model for its next turn, in one attempt. Rejects only when `request.signal` aborts. */
export async function callModel(request: ModelRequest): Promise<ModelResult> {
  request.signal.throwIfAborted();
  const { provider } = parseModel(request.model);
  if (provider === "script") return playScript(request);
  if (provider === "agent")
    return {
      type: "fatal",
      reason: `${request.model} works on tasks, and takes no single question. Name a model for that, such as anthropic:NAME.`,
    };
  // Loaded on first use, like each provider's package, to keep a worker's start short.
  const { callProvider } = await import("./remote.ts");
  return callProvider(provider, request);
}

/** The transcript alone decides which turn comes next, so a retry, a restart and a fork all get the same one. */
function playScript({ model, script, messages, onResponseStart }: ModelRequest): ModelResult {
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
    const id = `call_${messages.length}_${index}`;
    parts.push({ type: "tool_call", id, name: tool, arguments: JSON.stringify(args) });
  }
  return {
    type: "turn",
    message: { role: "assistant", model, parts },
    usage: NO_TOKENS,
    stop: calls.length > 0 ? "tool_calls" : "end",
  };
}

/**
 * A provider's cache entry can be read only once the first response has begun. Sibling forks that all asked at once
 * would each pay for the whole prompt, so one goes first.
 */
export class CacheWarming {
  readonly #first = new Map<string, Promise<void>>();

  /** `ask` calls its argument when the response begins. */
  async inTurn<Result>(
    prefix: string,
    signal: AbortSignal,
    ask: (onWarm?: () => void) => Promise<Result>,
  ): Promise<Result> {
    const first = this.#first.get(prefix);
    if (first) {
      await Promise.race([first, setTimeout(LONGEST_WAIT_MS, undefined, { signal, ref: false })]);
      return ask();
    }
    let onWarm = () => {};
    this.#first.set(prefix, new Promise((resolve) => (onWarm = resolve)));
    try {
      return await ask(onWarm);
    } finally {
      this.#first.delete(prefix);
      onWarm();
    }
  }
}
