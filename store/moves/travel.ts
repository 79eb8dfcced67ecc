import { holdDeadline, holdRules } from "../../core/run/hold.ts";
import { effectsBetween, outsideEffectsPrompt } from "../../core/run/outside.ts";
import { callDueIn, type RunState } from "../../core/run/state.ts";
import { oneLine } from "../../core/text.ts";
import { revertState } from "../shared-state/travel.ts";
import type { Store } from "../store.ts";
import { Draft } from "../trace/draft.ts";
import { actionsUnderWay } from "../trace/intents.ts";
import type { Position } from "../trace/steps.ts";

/**
 * Takes a draft from its run's head to an earlier or later step, and queues the compensations that this calls for.
 * Returns what the user should know of all that does not travel with the files.
 */
export async function moveTo(store: Store, draft: Draft, target: Position): Promise<string[]> {
  const undone = await revertState(store, draft, target);
  const { toUndo, notes } = effectsBetween(
    await draft.outside(),
    await new Draft(store, target).outside(),
    target.run.id,
  );
  draft.tree = target.step.tree;
  const undo = toUndo.map(({ seq }) => seq);
  draft.emit({ type: "reverted", step: target.state, seq: target.step.seq, shared: undone.shared, undo });
  if (undone.conflicts.length > 0) draft.notify(undone.conflicts.join("\n"));
  return [...(await notifyOfMove(draft, notes)), ...undone.notes, ...undone.conflicts];
}

/** Tells the model what the move has crossed, and returns what the user should know. */
export async function notifyOfMove(draft: Draft, notes: string[]): Promise<string[]> {
  if (notes.length > 0) draft.notify(outsideEffectsPrompt(notes));
  const services = (await draft.services()).map(({ name }) => name);
  if (services.length === 0) return notes;
  return [
    ...notes,
    `Services start again on that step's files. Their memory is not carried over: ${services.join(", ")}.`,
  ];
}

// A fork or a revert lands in the middle of things, and must not become a way around what guarded them.

/** For a draft that has just been taken to a step whose state was `found`. */
export async function restoreGuards(draft: Draft, found: RunState): Promise<void> {
  await dropCallsMade(draft);
  await holdForReviewAgain(draft, found);
}

/** A head whose list of outside effects also has the one that its next step is making now. */
export async function withActionUnderWay(store: Store, head: Position): Promise<Position> {
  const actions = await actionsUnderWay(store.database, head);
  if (actions.length === 0) return head;
  const draft = new Draft(store, head);
  const targets = actions.flatMap(({ target }) => target ?? []).join(", ");
  const summary = oneLine(`${head.state.next.summary} (under way)${targets && ` → ${targets}`}`, 300);
  const call = callDueIn(head.state);
  await draft.addOutside([
    { runId: head.run.id, seq: draft.seq, summary, tier: "irreversible", isUndone: false, call },
  ]);
  await draft.batch.flush();
  return { ...head, state: draft.state };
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
