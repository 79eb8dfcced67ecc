import { AssistantMessage, toolCalls } from "../../core/message.ts";
import { callFrom, intentAt } from "../../core/progress.ts";
import type { ToolIntent, ToolOutcome } from "../../core/tools.ts";
import { verify } from "../gate/verify.ts";
import { runTool, withArguments } from "../tools/index.ts";
import type { Attempt } from "./attempt.ts";
import type { Effect } from "./perform.ts";

export const toolEffect: Effect<"tool"> = {
  kind: "tool",
  intent: intentDue,
  act: async (attempt, intent) => answer(attempt, await runTool(attempt, intent)),
};

export const verifyEffect: Effect<"verify"> = {
  kind: "verify",
  intent: intentDue,
  act: async (attempt, intent) =>
    answer(attempt, await withArguments("finish", intent, (claim) => verify(attempt, claim))),
};

async function callDue({ runtime, position }: Attempt) {
  const { next } = position.state;
  if (!("turn" in next)) throw new Error(`No call is due: the next effect is ${next.type}.`);
  return { ...next, message: await runtime.store.blobs.readJson(next.turn, AssistantMessage) };
}

async function intentDue(attempt: Attempt): Promise<ToolIntent> {
  const { message, index } = await callDue(attempt);
  const intent = intentAt(message, index);
  if (intent === undefined) throw new Error(`The turn has no call ${index}.`);
  return intent;
}

/** Gives the model the result, and moves on to the turn's next call. */
async function answer<Outcome extends ToolOutcome>(attempt: Attempt, result: Outcome): Promise<Outcome> {
  const { draft, notes } = attempt;
  const { message, turn, index } = await callDue(attempt);
  const text = [result.text, ...notes.map((note) => `[${note}]`)].join("\n");
  const call = toolCalls(message)[index];
  await draft.append(
    call ? { role: "tool", callId: call.id, name: call.name, text, isError: result.isError } : { role: "user", text },
  );
  draft.state.next = callFrom(message, turn, index + 1);
  if (draft.state.ending) await draft.dropCalls("the run had ended.");
  return { ...result, text };
}
