import { describeIntent, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { stepRecords, stepsWithContent } from "../../store/trace/steps.ts";
import type { StepContext } from "../step/context.ts";
import type { Effect } from "../step/effect.ts";
import { findTool } from "./tools.ts";

/** Takes back one compensable effect that a revert has crossed. One that fails stays on the run's list, and is told. */
export const compensateEffect: Effect<"compensate"> = {
  describe: (intent) => `undo ${describeIntent(intent)}`,

  async intent(context) {
    const { seq, intent } = await stepToUndo(context);
    return { ...intent, seq };
  },

  async act(context) {
    const step = await stepToUndo(context);
    const found = await findTool(context, step.intent.tool);
    const outcome = "run" in found ? await found.compensate?.(context, step) : undefined;
    return conclude(context, outcome ?? toolError(`The task no longer has a compensation for ${step.intent.tool}.`));
  },

  unknown: (context) =>
    conclude(context, { ...toolError("It was cut short, and may or may not have taken effect."), fate: "unknown" }),
};

async function stepToUndo({ store, position }: StepContext) {
  const [seq = -1] = position.state.undo;
  const [step] = await stepsWithContent(store, await stepRecords(store, position.run, seq, seq), {
    unmasked: true,
  });
  if (step?.kind !== "tool") throw new Error(`Step ${seq} is not a tool call.`);
  return step;
}

async function conclude(context: StepContext, result: ToolOutcome): Promise<ToolOutcome> {
  const { draft, position } = context;
  const outcome = await context.secrets.redact(result);
  const [seq] = draft.state.undo;
  const isThis = (effect: { runId: string; seq: number }) => effect.runId === position.run.id && effect.seq === seq;
  // After an unknown outcome it is not tried again: the effect can only be listed from now on.
  const change = outcome.fate === "unknown" ? ({ tier: "irreversible" } as const) : { isUndone: !outcome.isError };
  const effects = (await draft.outside()).map((effect) => (isThis(effect) ? { ...effect, ...change } : effect));
  draft.record({ outside: await draft.putOutside(effects) });
  draft.emit({ type: "compensated" });
  if (outcome.isError)
    draft.notify(`The compensation of step ${seq} failed, so its effect may still stand: ${outcome.text}`);
  return outcome;
}
