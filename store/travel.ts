import { crossedPrompt, crossing } from "../core/outside.ts";
import { movedTo } from "../core/state.ts";
import { Draft } from "./draft.ts";
import { forkState, revertState } from "./shared-state/travel.ts";
import type { Store } from "./store.ts";
import type { Position } from "./trace.ts";

/**
 * Takes a draft from its run's head to an earlier or later step, and queues the compensations that this calls for.
 * Returns what the user should know of all that does not travel with the files.
 */
export async function moveTo(store: Store, draft: Draft, target: Position): Promise<string[]> {
  const undone = await revertState(store, draft, target);
  const { toUndo, notes } = crossing(await draft.outside(), await new Draft(store, target).outside(), target.run.id);
  draft.tree = target.step.tree;
  draft.state = { ...movedTo(draft.state, target.state), shared: undone.shared, undo: toUndo.map(({ seq }) => seq) };
  if (undone.conflicts.length > 0) draft.notify(undone.conflicts.join("\n"));
  return [...(await tellOfTravel(draft, notes)), ...undone.notes, ...undone.conflicts];
}

/** The same for a draft that branches off behind `head`. It compensates nothing: the parent goes on as it is. */
export async function branchFrom(store: Store, draft: Draft, head: Position): Promise<string[]> {
  const stateNotes = await forkState(store, draft, head);
  const { notes } = crossing(await new Draft(store, head).outside(), await draft.outside());
  Object.assign(draft.state, { outside: head.state.outside, undo: [], children: [], hold: null, decision: null });
  return [...(await tellOfTravel(draft, notes)), ...stateNotes];
}

async function tellOfTravel(draft: Draft, notes: string[]): Promise<string[]> {
  if (notes.length > 0) draft.notify(crossedPrompt(notes));
  const services = (await draft.services()).map(({ name }) => name);
  if (services.length === 0) return notes;
  return [
    ...notes,
    `Services start again on that step's files. Their memory is not carried over: ${services.join(", ")}.`,
  ];
}
