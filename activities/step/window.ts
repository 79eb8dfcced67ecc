import type { Message } from "../../core/model/message.ts";
import { canShrink } from "../../core/run/compaction.ts";
import { estimate, isFull, knownWindow, windowOf } from "../../core/run/window.ts";
import { askWindow, isLocal, truncatedAt } from "../model/local-server.ts";
import type { StepContext } from "./context.ts";
import { Overflow, StepFailure, WindowLearned } from "./effect.ts";
import { askModel } from "./model-call.ts";

/** Of a prompt that was too long for a server which does not say what it takes. */
const ASSUMED_SHARE = 0.75;

/** The next turn of the run's own conversation. If that does not fit, the run learns the window and compacts first. */
export async function takeTurn(context: StepContext, messages: Message[]): ReturnType<typeof askModel> {
  try {
    const turn = await askModel(context, { messages });
    await watchLocalServer(context, messages, turn.usage.inputTokens);
    return turn;
  } catch (error) {
    if (!(error instanceof Overflow)) throw error;
    const { run, state } = context.position;
    const before = windowOf(state, run.spec);
    const assumed = Math.floor(ASSUMED_SHARE * (state.contextTokens || estimate(messages)));
    const tokens = Math.min(error.windowTokens ?? assumed, before);
    if (canShrink(messages, { before, now: tokens })) throw new WindowLearned(error.message, tokens);
    throw new StepFailure(
      "pause",
      `${error.message} The task and the tools alone fill it. Start the server with a larger window ` +
        "(--ctx-size for llama-server, OLLAMA_CONTEXT_LENGTH for Ollama) and resume. Or fork with another model, " +
        "a shorter task or a lower maxOutputTokens.",
    );
  }
}

/** Asks it for its window once, and throws `Overflow` if it has answered a part of the prompt. */
async function watchLocalServer(context: StepContext, messages: Message[], counted: number): Promise<void> {
  const { draft, position, secrets, signal } = context;
  const { run, state } = position;
  const { model, modelOptions } = run.spec;
  if (!model.startsWith("chat:")) return;
  const access = await secrets.modelAccess(model, modelOptions);
  if (!isLocal(model, access)) return;

  const tokens = state.window ? state.window.tokens : await askWindow({ model, access, signal });
  const isNews = tokens !== undefined && !state.window;
  const window = knownWindow({ window: { tokens } }, run.spec);
  const cutAt = truncatedAt(messages, { counted, before: state.window?.promptTokens, window });
  const windowTokens = window ?? cutAt;
  // What has grown under a larger window than the real one may have lost so much that its count shows nothing.
  const isTooLong = isNews && (state.contextTokens ?? 0) > tokens;
  if (cutAt !== undefined || isTooLong)
    throw new Overflow(
      `${model} has cut the prompt to fit its context window of about ${windowTokens} tokens.`,
      windowTokens,
    );
  // Every turn would be followed by a compaction.
  if (isNews && isFull(counted, tokens) && messages.every(({ role }) => role !== "assistant"))
    throw new Overflow(
      `The prompt takes ${counted} of the ${tokens} tokens in the context window of ${model}.`,
      tokens,
    );
  draft.record({ window: { tokens, promptTokens: counted } });
}
