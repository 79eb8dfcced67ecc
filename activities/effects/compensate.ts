import { describeIntent, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { stepRecords, withContent } from "../../store/trace/steps.ts";
import type { Attempt } from "../step/context.ts";
import type { Effect } from "../step/effect.ts";
import { compensateTool } from "./tools.ts";

/** Takes back one compensable effect that a revert has crossed. One that fails stays on the run's list, and is told. */
export const compensateEffect: Effect<"compensate"> = {
  kind: "compensate",
  describe: (intent) => `undo ${describeIntent(intent)}`,

  async intent(attempt) {
    const { seq, intent } = await stepToUndo(attempt);
    return { ...intent, seq };
  },

  async act(attempt) {
    return conclude(attempt, await compensateTool(attempt, await stepToUndo(attempt)));
  },

  unknown: (attempt) =>
    conclude(attempt, { ...toolError("It was cut short, and may or may not have taken effect."), fate: "unknown" }),
};

async function stepToUndo({ runtime, position }: Attempt) {
  const [seq = -1] = position.state.undo;
  const [step] = await withContent(runtime.store, await stepRecords(runtime.store, position.run, seq, seq), {
    unmasked: true,
  });
  if (step?.kind !== "tool") throw new Error(`Step ${seq} is not a tool call.`);
  return step;
}

async function conclude(attempt: Attempt, result: ToolOutcome): Promise<ToolOutcome> {
  const { draft, position } = attempt;
  const outcome = (await attempt.redactor()).json(result);
  const [seq, ...rest] = draft.state.undo;
  const isThis = (effect: { runId: string; seq: number }) => effect.runId === position.run.id && effect.seq === seq;
  // After an unknown outcome it is not tried again: the effect can only be listed from now on.
  const change = outcome.fate === "unknown" ? ({ tier: "irreversible" } as const) : { isUndone: !outcome.isError };
  const effects = (await draft.outside()).map((effect) => (isThis(effect) ? { ...effect, ...change } : effect));
  await draft.replaceOutside(effects);
  draft.state.undo = rest;
  if (outcome.isError)
    draft.notify(`The compensation of step ${seq} failed, so its effect may still stand: ${outcome.text}`);
  return outcome;
}
