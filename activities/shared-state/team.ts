import { RefusedError } from "../../core/errors.ts";
import { ErasedError, erasedState } from "../../core/run/erasure.ts";
import { joinedSeal } from "../../core/run/privacy.ts";
import { DEFAULT_TENANT } from "../../core/shared-state.ts";
import type { Task } from "../../core/task/task.ts";
import { Draft } from "../../store/trace/draft.ts";
import { headPosition, type Position } from "../../store/trace/steps.ts";
import type { Runtime } from "../runtime.ts";

/**
 * A sub-task works in its parent's scope. A request for one comes through Temporal, so only a task that the owner's
 * file exports may have a role of its own.
 */
export function teamFields(
  parent: Task,
  own: Task,
  { isExported }: { isExported: boolean },
): Pick<Task, "role" | "state"> {
  const place = ({ state }: Task) => state && JSON.stringify([state.tenant ?? DEFAULT_TENANT, state.scope]);
  if (own.state && place(own) !== place(parent))
    throw new RefusedError("A sub-task shares its parent's `state`, and cannot name another scope or tenant.");
  if (parent.state && !isExported && own.role !== undefined && own.role !== parent.role)
    throw new RefusedError("A sub-task with a `role` of its own must be exported from the task's file.");
  return { role: own.role ?? parent.role, state: parent.state && { ...parent.state, fields: own.state?.fields } };
}

/** A sub-task's writes are its parent's work, and its result may quote the secrets that it read. */
export function joinState(draft: Draft, { run, state: { shared, seal } }: Position): void {
  const { state } = draft;
  if (state.shared && shared && run.spec.relation === "sub-task")
    state.shared = { ...state.shared, written: [...new Set([...state.shared.written, ...shared.written])] };
  state.seal = joinedSeal(state.seal, seal);
}

/** A run whose content has been erased ends, with a step that says why. Any other position comes back as it is. */
export async function endIfErased({ store, credentials }: Runtime, position: Position): Promise<Position> {
  const { run, step, state } = position;
  if (!state.isErased || state.ending) return position;
  const reason = new ErasedError().message;
  const draft = new Draft(store, {
    step,
    state: erasedState({ ...state, ending: { status: "failed", summary: reason } }),
  });
  await credentials.forget(run.id);
  return (await draft.commit(run, { kind: "fail", intent: { reason }, outcome: {} })) ?? headPosition(store, run);
}
