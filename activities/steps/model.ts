import { agentOf } from "../../core/agent.ts";
import { type PricedUsage, tokensOf } from "../../core/limits.ts";
import { type Message, toolCalls } from "../../core/message.ts";
import { callFrom } from "../../core/progress.ts";
import type { ModelChoice } from "../../core/run.ts";
import { Script } from "../../core/script.ts";
import { readTranscript } from "../../store/links.ts";
import { costOf } from "../../store/prices.ts";
import { agentTurn } from "../agents/index.ts";
import { callModel, type ModelRequest, type ModelTurn } from "../model/index.ts";
import { guardTurn, tellOfChanges } from "../shared-state/turns.ts";
import type { Attempt } from "./attempt.ts";
import { type Effect, Setback } from "./effect.ts";
import { reserveTurn } from "./funds.ts";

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
