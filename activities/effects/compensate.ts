import { setTimeout } from "node:timers/promises";
import type { OutsideEffect } from "../../core/run/outside.ts";
import type { CrossedEffect, Undo } from "../../core/run/revert.ts";
import type { ContentOf } from "../../core/run/step.ts";
import { describeIntent, toolAnswer, toolError } from "../../core/run/tool-call.ts";
import { cross, guardRepeats } from "../../store/moves/crossing.ts";
import { endRevert } from "../../store/moves/travel.ts";
import { undoLateWrites } from "../../store/shared-state/travel.ts";
import { Draft } from "../../store/trace/draft.ts";
import { progressOf, revertBefore } from "../../store/trace/reverts.ts";
import { findRun } from "../../store/trace/runs.ts";
import { positionAt, stepRecords, stepsWithContent } from "../../store/trace/steps.ts";
import { cancelStarted } from "../code/runs/control.ts";
import type { StepContext } from "../step/context.ts";
import type { Effect } from "../step/effect.ts";
import { findTool } from "./tools.ts";

type Outcome = ContentOf<"compensate">["outcome"];

/** It doubles with each failure. */
const FIRST_RETRY_MS = 500;

/** One try at taking back an effect that a revert has crossed, of the run's own or of a sub-task's. */
export const compensateEffect: Effect<"compensate"> = {
  describe: (intent) => `undo ${describeIntent(intent)}`,

  intent: intentOf,

  async act(context) {
    const { failures = 0 } = undoDue(context);
    if (failures > 0) await setTimeout(FIRST_RETRY_MS * 2 ** (failures - 1), undefined, { signal: context.signal });
    const starts = await runsToStop(context, undoDue(context));
    if (starts) {
      await cancelStarted(context, starts);
      return conclude(context, toolAnswer(`Stopped ${starts.join(", ")}.`));
    }
    const call = await callToUndo(context);
    if (call === undefined) return giveUp(context, "Its step can no longer be read.");
    if (call.step.outcome.isError) {
      const how = call.step.outcome.fate === "unknown" ? "has an unknown outcome" : "had failed";
      return giveUp(
        context,
        `The call itself ${how}, so its compensation has no result to work from. Look whether it took effect.`,
      );
    }
    const maker = context.undoing(await positionAt(context.store, call.run, call.step.seq));
    const missing = await missingVariable(maker);
    if (missing) return giveUp(context, `Its compensation needs the variable ${missing}. Set it, and revert again.`);
    const found = await findTool(maker, call.step.intent.tool);
    const outcome = "run" in found ? await found.compensate?.(maker, call.step) : undefined;
    if (outcome === undefined) return giveUp(context, `The task has no compensation for ${call.step.intent.tool}.`);
    return conclude(context, await maker.secrets.redact(outcome));
  },

  unknown: (context) =>
    conclude(context, { ...toolError("Its compensation was cut short, and may have taken effect."), fate: "unknown" }),

  failed: (context, reason) => conclude(context, toolError(reason)),
};

function undoDue({ position }: StepContext): Undo {
  const [first] = position.state.undo;
  if (first === undefined) throw new Error("No compensation is due.");
  return first;
}

function isFor({ position }: StepContext, { run = position.run.id, seq }: Undo): (effect: OutsideEffect) => boolean {
  return (effect) => effect.runId === run && effect.seq === seq && effect.tier === "compensable";
}

/** Undefined unless this is for a step that started runs. */
async function runsToStop(context: StepContext, undo: Undo | undefined): Promise<string[] | undefined> {
  return undo && (await new Draft(context.store, context.position).outside()).find(isFor(context, undo))?.starts;
}

async function intentOf(context: StepContext): Promise<ContentOf<"compensate">["intent"]> {
  const { run = context.position.run.id, seq, failures = 0 } = undoDue(context);
  const { step } = (await callToUndo(context)) ?? {};
  const { tool = "erased", args = null } = step?.intent ?? {};
  return { tool, args, run, seq, attempt: failures + 1 };
}

/** Undefined if the step has been erased, or removed with its run. */
async function callToUndo(context: StepContext) {
  const { store, position } = context;
  const { run: id, seq } = undoDue(context);
  const run = id === undefined ? position.run : await findRun(store, id);
  const [step] = run ? await stepsWithContent(store, await stepRecords(store, run, seq, seq), { unmasked: true }) : [];
  return run && step?.kind === "tool" ? { run, step } : undefined;
}

/** A run's variables go when it ends, and a signal brings none. */
async function missingVariable({ draft, secrets }: StepContext): Promise<string | undefined> {
  const [task, values] = [await draft.task(), await secrets.forTools()];
  return [...(task.grants?.env ?? []), ...(task.secrets ?? [])].find((name) => !Object.hasOwn(values, name));
}

/** For what no retry would change. */
function giveUp(context: StepContext, reason: string): Promise<Outcome> {
  return conclude(context, toolError(reason), { mayRetry: false });
}

async function conclude(context: StepContext, result: Outcome, { mayRetry = true } = {}): Promise<Outcome> {
  const { store, draft, position: head } = context;
  let outcome = await context.secrets.redact(result);
  const intent = await intentOf(context);
  const due = undoDue(context);
  const isThis = isFor(context, due);
  if (outcome.isError) {
    // One that may have succeeded is not repeated unless the owner reverts again.
    draft.emit({ type: "compensation-failed", mayRetry: mayRetry && outcome.fate !== "unknown" });
  } else {
    const effects = (await draft.outside()).map((effect) => (isThis(effect) ? { ...effect, isUndone: true } : effect));
    draft.record({ outside: await draft.putOutside(effects) });
    draft.emit({ type: "compensated" });
  }
  if ((await runsToStop(context, due)) && !(await runsToStop(context, draft.state.undo[0])))
    outcome = { ...outcome, ...(await catchUp(context, { kind: "compensate", intent, outcome })) };
  if (draft.state.undo.length === 0)
    await endRevert(store, draft, { head, last: { kind: "compensate", intent, outcome } });
  return outcome;
}

/** Sub-tasks have gone on between the revert and the last of their stops, which is `next`. This adds what they did. */
async function catchUp(context: StepContext, next: ContentOf<"compensate">): Promise<Pick<Outcome, "found" | "notes">> {
  const { store, draft, position: head } = context;
  const { run } = head;
  const revert = await revertBefore(store, head);
  const { effects, undo, made, subtasks } = await cross(store, draft, await positionAt(store, run, revert.intent.to), {
    undoes: true,
  });
  const known = (await progressOf(store, revert, { head, next })).effects;
  const isOf = (step: Undo) => (effect: CrossedEffect) =>
    effect.run === (step.run ?? run.id) && effect.seq === step.seq;
  const isSettled = (step: Undo) =>
    known.some((effect) => isOf(step)(effect) && effect.status !== "pending" && effect.status !== "stays");
  draft.emit({ type: "undo-queued", undo: undo.filter((step) => !isSettled(step)) });
  await guardRepeats(draft, made);
  const { undone, staying } = await undoLateWrites(
    store,
    draft,
    await positionAt(store, run, revert.seq),
    subtasks.crossed,
  );
  if (staying.length > 0) draft.notify(staying.join("\n"));
  // A sub-task's own revert may have been at work too.
  const taken = (await draft.outside()).filter(({ isUndone }) => isUndone);
  const undoneBelow = known
    .filter(
      (effect) => effect.status === "pending" && taken.some(({ runId, seq }) => isOf({ run: runId, seq })(effect)),
    )
    .map((effect) => ({ ...effect, status: "undone" as const }));
  const found = [...effects.filter((effect) => !known.some(isOf(effect))), ...undoneBelow];
  return { found, notes: [...undone, ...staying] };
}
