import { RefusedError } from "../../core/errors.ts";
import { joinedSeal } from "../../core/run/privacy.ts";
import { DEFAULT_TENANT } from "../../core/shared-state.ts";
import type { Task } from "../../core/task/task.ts";
import { Draft } from "../../store/trace/draft.ts";
import type { Position } from "../../store/trace/steps.ts";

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
    draft.record({ shared: { ...state.shared, written: [...new Set([...state.shared.written, ...shared.written])] } });
  draft.emit({ type: "sealed", seal: joinedSeal(state.seal, seal) });
}
