import { assistantText, type Message, NO_TOKENS, toolCalls } from "../../core/model/message.ts";
import { compacted, lastTurns, notesLength, notesRequest, retold } from "../../core/run/compaction.ts";
import { estimate, estimateText, windowOf } from "../../core/run/window.ts";
import type { PricedUsage } from "../../core/task/limits.ts";
import { readTranscript } from "../../store/trace/steps.ts";
import { notifyOfStateChanges } from "../shared-state/turns.ts";
import type { StepContext } from "../step/context.ts";
import { type Effect, Overflow } from "../step/effect.ts";
import { askModel } from "../step/model-call.ts";
import { instructionsReached } from "./instructions.ts";
import { modelIntent } from "./model.ts";

/** A request that overflows costs nothing, but one whose notes are of no use does. */
const MAX_REQUESTS = 8;
const MAX_ANSWERS = 3;

/** Starts a new transcript from the model's own notes. The old one stays in the steps before, for forks and reverts. */
export const compactEffect: Effect<"compact"> = {
  describe: () => "compact the conversation",
  intent: modelIntent,

  async act(context, { transcript }) {
    const { draft, store, position } = context;
    const old = await readTranscript(store, transcript);
    const { notes, usage } = await askForNotes(context, old);
    for (const text of await instructionsReached(context, old)) old.push({ role: "user", text });
    const { services } = draft.state;
    const [{ prompt }, ledger] = await Promise.all([draft.task(), draft.ledger()]);
    const window = windowOf(draft.state, position.run.spec);
    await draft.replaceTranscript(compacted(old, { prompt, notes, ledger, services, window }), { isCompacted: true });
    await notifyOfStateChanges(context, { isForgotten: true });
    return { notes, usage };
  },
};

/** Notes are taken only if they are whole. A model that writes none gets a record of its last turns in their place. */
async function askForNotes(context: StepContext, old: Message[]): Promise<{ notes: string; usage: PricedUsage }> {
  const { draft, position } = context;
  const { spec } = position.run;
  const { maxOutputTokens } = spec.modelOptions;
  let usage: PricedUsage = NO_TOKENS;
  let answers = 0;
  let retoldTokens = Infinity;

  for (let requests = 0; requests < MAX_REQUESTS && answers < MAX_ANSWERS; requests++) {
    const window = windowOf(draft.state, spec);
    const { wanted, most } = notesLength(old, window);
    const request = notesRequest(wanted / 2 ** answers);
    const fits = (draft.state.contextTokens ?? 0) + estimateText(request) + wanted / 2 <= window;
    // If it can be, it is appended to the very prompt that the provider has cached.
    const isAppended = requests === 0 && fits;
    const messages: Message[] = isAppended
      ? [...old, { role: "user", text: request }]
      : retold(old, request, Math.min(0.6 * window, retoldTokens));
    // A limit that suits one turn must not cut the notes.
    const modelOptions = { ...spec.modelOptions };
    if (maxOutputTokens !== undefined) modelOptions.maxOutputTokens = Math.max(maxOutputTokens, wanted);
    try {
      const turn = await askModel(context, { messages, choice: { ...spec, modelOptions } });
      answers++;
      usage = sum(usage, turn.usage);
      const notes = assistantText(turn.message).trim();
      const isWhole = turn.stop === "end" && toolCalls(turn.message).length === 0 && notes !== "";
      if (isWhole && estimateText(notes) <= most) return { notes, usage };
    } catch (error) {
      if (!(error instanceof Overflow)) throw error;
      const isNews = error.windowTokens !== undefined && error.windowTokens < window;
      if (isNews) draft.record({ window: { tokens: error.windowTokens } });
      else retoldTokens = estimate(messages) / 2;
    }
  }
  return { notes: lastTurns(old, notesLength(old, windowOf(draft.state, spec)).wanted), usage };
}

function sum(a: PricedUsage, b: PricedUsage): PricedUsage {
  return {
    inputTokens: a.inputTokens + b.inputTokens,
    outputTokens: a.outputTokens + b.outputTokens,
    cacheReadTokens: a.cacheReadTokens + b.cacheReadTokens,
    cacheWriteTokens: a.cacheWriteTokens + b.cacheWriteTokens,
    cost: b.cost === undefined ? undefined : (a.cost ?? 0) + b.cost,
  };
}
