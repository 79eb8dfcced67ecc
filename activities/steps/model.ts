import { addUsage } from "../../core/limits.ts";
import { toolCalls } from "../../core/message.ts";
import { modelAccess } from "../../core/model.ts";
import { callFrom } from "../../core/progress.ts";
import { Script } from "../../core/script.ts";
import { readTranscript } from "../../store/transcripts.ts";
import { callModel, type ModelRequest, type ModelResult } from "../model/index.ts";
import type { Attempt } from "./attempt.ts";
import { type Effect, Setback } from "./perform.ts";

const RESPONSES = { retry: "retry", quota: "pause", fatal: "fail" } as const;

export const modelEffect: Effect<"model"> = {
  kind: "model",

  intent: ({ position }) => Promise.resolve({ model: position.run.spec.model, transcript: position.state.transcript }),

  async act(attempt, { transcript }) {
    const { draft, runtime } = attempt;
    const result = await ask(attempt, await readTranscript(runtime.store, transcript));
    if (result.type !== "turn") {
      throw new Setback(RESPONSES[result.type], result.reason, result.type === "retry" ? result.afterMs : undefined);
    }
    const { message, usage, stop } = result;
    const turn = await draft.append(message);
    draft.state.usage = addUsage(draft.state.usage, { ...usage, turns: 1 });
    if (stop === "refusal") {
      draft.state.ending = {
        status: "failed",
        summary: "The model refused to go on. Reword the task, or use another model.",
      };
    } else if (stop === "length" && toolCalls(message).length === 0) {
      // A reply with no call is a claim to be done, and one that was cut off makes no such claim.
      await draft.tell("Your reply was cut off at the length limit. Go on, in smaller pieces.");
    } else {
      draft.state.next = callFrom(message, turn, 0);
    }
    return { message, usage, stop };
  },
};

async function ask({ runtime, position, signal }: Attempt, messages: ModelRequest["messages"]): Promise<ModelResult> {
  const { run, state } = position;
  const { model, modelOptions: options, script, parent } = run.spec;
  const request: ModelRequest = {
    model,
    options,
    access: modelAccess(model, options, (await runtime.credentials.load(run.id)) ?? process.env),
    script: script === undefined ? undefined : await runtime.store.blobs.readJson(script, Script),
    messages,
    cacheKey: run.rootId,
    signal,
  };
  if (parent === undefined || state.usage.turns > 0) return callModel(request);
  const prefix = `${parent.run}@${parent.seq} ${model}`;
  return runtime.cacheWarming.inTurn(prefix, signal, (onResponseStart) => callModel({ ...request, onResponseStart }));
}
