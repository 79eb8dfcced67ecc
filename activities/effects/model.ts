import { agentOf } from "../../core/model/agent.ts";
import { assistantText, type Message, toolCalls } from "../../core/model/message.ts";
import { Script } from "../../core/model/script.ts";
import { compacted, SUMMARY_REQUEST } from "../../core/run/compaction.ts";
import { callFrom } from "../../core/run/machine.ts";
import type { ModelChoice } from "../../core/run/run.ts";
import { type PricedUsage, tokensOf } from "../../core/task/limits.ts";
import { costOf } from "../../store/prices.ts";
import { readTranscript } from "../../store/trace/links.ts";
import { agentTurn } from "../agents/index.ts";
import { callModel, type ModelRequest, type ModelTurn } from "../model/index.ts";
import { guardTurn, tellOfChanges } from "../shared-state/turns.ts";
import type { Attempt } from "../step/context.ts";
import { type Effect, Setback } from "../step/effect.ts";
import { reserveTurn } from "../step/model-call.ts";

const RESPONSES = { retry: "retry", quota: "pause", fatal: "fail" } as const;

export const modelEffect: Effect<"model"> = {
  kind: "model",
  describe: ({ model }) => model,

  intent: ({ position }) => Promise.resolve({ model: position.run.spec.model, transcript: position.state.transcript }),

  async act(attempt, { transcript }) {
    const { draft, runtime } = attempt;
    await tellOfChanges(attempt);
    const notices = draft.state.notices.map((text) => ({ role: "user", text }) as const);
    const messages = [...(await readTranscript(runtime.store, transcript)), ...notices];
    const agent = agentOf(attempt.position.run.spec.model);
    const { message, usage, stop } = await (agent
      ? agentTurn(attempt, agent, messages)
      : askModel(attempt, { messages }));
    await guardTurn(attempt, message);
    for (const notice of notices) await draft.append(notice);
    draft.state.notices = [];
    if (stop === "refusal") {
      // The turn stays out of the transcript, which a fork or a follow-up must be able to send.
      draft.state.ending = {
        status: "failed",
        summary: "The model refused to go on. Reword the task, or use another model.",
      };
      return { message, usage, stop };
    }
    const turn = await draft.append(message);
    draft.state.contextTokens = tokensOf(usage);
    if (stop === "length" && toolCalls(message).length === 0) {
      // A reply with no call is a claim to be done, and one that was cut off makes no such claim.
      await draft.tell("Your reply was cut off at the length limit. Go on, in smaller pieces.");
    } else {
      draft.state.next = callFrom(message, turn, 0);
    }
    return { message, usage, stop, notes: attempt.notes.length > 0 ? attempt.notes : undefined };
  },
};

/** One turn of the run's model, or of another. It is added to the run's usage. */
export async function askModel(
  attempt: Attempt,
  { messages, choice }: { messages: Message[]; choice?: ModelChoice },
): Promise<ModelTurn & { usage: PricedUsage }> {
  const { runtime, position, signal } = attempt;
  const { run, state } = position;
  const { model, modelOptions: options, script } = choice ?? run.spec;
  const request: ModelRequest = {
    model,
    options,
    access: await attempt.modelAccess(model, options),
    script: script === undefined ? undefined : await runtime.store.blobs.readJson(script, Script),
    messages,
    cacheKey: run.rootId,
    signal,
  };
  const priced = { model, options, baseUrl: request.access.baseUrl };
  if (script === undefined) await reserveTurn(attempt, priced, messages);
  const { parent, ancestors } = run.spec;
  const result = await (parent && ancestors.length > 0 && state.usage.turns === 0
    ? runtime.cacheWarming.inTurn(`${parent.run}@${parent.seq} ${model}`, signal, (onResponseStart) =>
        callModel({ ...request, onResponseStart }),
      )
    : callModel(request));
  if (result.type !== "turn") {
    throw new Setback(RESPONSES[result.type], result.reason, result.type === "retry" ? result.afterMs : undefined);
  }
  const usage = { ...result.usage, cost: await costOf(result.usage, priced) };
  attempt.spend({ ...usage, turns: 1 });
  return { ...result, usage };
}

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
