import { holdDeadline, holdRules } from "../../core/run/hold.ts";
import { ErasedError } from "../../core/run/privacy.ts";
import { closed, type CrossedEffect, describeEffects, isLeft, outsideEffectsPrompt } from "../../core/run/revert.ts";
import { selvesOf } from "../../core/run/run.ts";
import { callDueIn, type RunState } from "../../core/run/state.ts";
import type { ContentOf } from "../../core/run/step.ts";
import { plural, shortId } from "../../core/text.ts";
import { revertState } from "../shared-state/travel.ts";
import type { Store } from "../store.ts";
import type { Draft } from "../trace/draft.ts";
import { progressOf, revertBefore } from "../trace/reverts.ts";
import type { Position } from "../trace/steps.ts";
import { cross, guardRepeats, requireSoleUndoer } from "./crossing.ts";

/**
 * Takes a draft from its run's head to an earlier or later step, and queues the compensations that this calls for.
 * Returns what the user should know of all that does not travel with the files.
 */
export async function moveTo(
  store: Store,
  draft: Draft,
  target: Position,
): Promise<{ notes: string[]; effects: CrossedEffect[] }> {
  if (draft.state.isErased) throw new ErasedError();
  const { effects, undo, made, subtasks, relatives } = await cross(store, draft, target, { undoes: true });
  if (undo.length > 0) requireSoleUndoer(draft, target.run, relatives);
  const { shared, undone, staying } = await revertState(store, draft, target, subtasks);
  draft.tree = target.step.tree;
  draft.emit({ type: "reverted", step: target.state, seq: target.step.seq, shared, undo });
  await guardRepeats(draft, made);
  if (staying.length > 0) draft.notify(staying.join("\n"));
  const lines = describeEffects(effects, selvesOf(target.run));
  // With compensations to run, the model is told once it is known how they went.
  if (undo.length === 0) notifyOfEffects(draft, lines);
  return { notes: [...lines, ...(await serviceNotes(draft)), ...undone, ...staying], effects };
}

/**
 * For the draft of the step that leaves a revert with no compensation to run: `last`, or one that stops it. Tells the
 * model how it went, and pauses a run that would go on as if all were undone. Returns what is not, in words.
 */
export async function endRevert(
  store: Store,
  draft: Draft,
  { head, last }: { head: Position; last?: ContentOf<"compensate"> },
): Promise<string[]> {
  const revert = await revertBefore(store, head);
  const effects = closed((await progressOf(store, revert, { head, next: last })).effects);
  const selves = selvesOf(head.run);
  notifyOfEffects(draft, describeEffects(effects, selves));
  const left = effects.filter(isLeft);
  const lines = describeEffects(left, selves);
  if (left.length > 0 && last) {
    const [id, { to }] = [shortId(head.run.id), revert.intent];
    const cure = `\`drover revert ${id}@${to}\` tries again, and \`drover resume ${id}\` goes on regardless.`;
    const detail = [`${plural(left.length, "call")} may still stand outside. ${cure}`, ...lines.slice(0, 5)].join("\n");
    draft.emit({ type: "revert-fell-short", to, detail });
  }
  return lines;
}

export function notifyOfEffects(draft: Draft, notes: string[]): void {
  if (notes.length > 0) draft.notify(outsideEffectsPrompt(notes));
}

export async function serviceNotes(draft: Draft): Promise<string[]> {
  const services = (await draft.services()).map(({ name }) => name);
  if (services.length === 0) return [];
  return [`Services start again on that step's files. Their memory is not carried over: ${services.join(", ")}.`];
}

// A fork or a revert lands in the middle of things, and must not become a way around what guarded them.

/** For a draft that has just been taken to a step whose state was `found`. */
export async function restoreGuards(draft: Draft, found: RunState): Promise<void> {
  await dropCallsMade(draft);
  await holdForReviewAgain(draft, found);
}

/** The calls that are due would run before the model has read what they have already done. */
async function dropCallsMade(draft: Draft): Promise<void> {
  const due = callDueIn(draft.state);
  if (due === undefined) return;
  const made = (await draft.outside()).flatMap(({ call, isUndone }) => (call && !isUndone ? call : []));
  if (made.some(({ turn, index }) => turn === due.turn && index >= due.index))
    await draft.dropCalls("a call of this turn has already been made once, and reached outside. A note follows.");
}

/** An intent is held anew when it is next due. A step under review has run already, so its hold is made here. */
async function holdForReviewAgain(draft: Draft, { hold }: RunState): Promise<void> {
  if (hold?.reason !== "diff" || !holdRules(await draft.task(), draft.state).includes("diff")) return;
  const deadline = holdDeadline(draft.state.limits);
  draft.emit({ type: "held", hold: { ...hold, id: `${hold.id}.${draft.seq}`, deadline } });
}
