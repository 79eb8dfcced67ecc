import { compacted, SUMMARY_REQUEST } from "../../core/compaction.ts";
import { assistantText, type Message } from "../../core/message.ts";
import { readTranscript } from "../../store/links.ts";
import { tellOfChanges } from "../shared-state/turns.ts";
import type { Effect } from "./effect.ts";
import { askModel, modelEffect } from "./model.ts";

/** Starts a new transcript from the model's own notes. The old one stays in the steps before, for forks and reverts. */
export const compactEffect: Effect<"compact"> = {
  kind: "compact",
  describe: () => "compact the conversation",
  intent: (attempt) => modelEffect.intent(attempt),

  async act(attempt, { transcript }) {
    const { draft, runtime } = attempt;
    const old = await readTranscript(runtime.store, transcript);
    // Appended to the very prompt that the provider has cached.
    const { message, usage } = await askModel(attempt, { messages: [...old, { role: "user", text: SUMMARY_REQUEST }] });
    const notes = assistantText(message).trim() || lastWords(old);
    Object.assign(draft.state, { transcript: null, contextTokens: null });
    const { services } = draft.state;
    const [{ prompt }, ledger] = await Promise.all([draft.task(), draft.ledger()]);
    for (const kept of compacted(old, { prompt, notes, ledger, services })) await draft.append(kept);
    await tellOfChanges(attempt, { isForgotten: true });
    return { notes, usage };
  },
};

/** For a model that answers the request with a tool call. */
function lastWords(messages: Message[]): string {
  const said = messages.flatMap((message) => (message.role === "assistant" ? assistantText(message) || [] : []));
  return said.slice(-5).join("\n").slice(-8000);
}
