import { type Check, typeOf } from "../../core/gate/check.ts";
import { ObservationError } from "../../core/gate/observation.ts";
import type { CheckResult } from "../../core/gate/verdict.ts";
import { mayWrite } from "../../core/shared-state.ts";
import { digest } from "../../store/blobs/hash.ts";
import { stateCheckProblem } from "../../store/shared-state/values.ts";
import type { StepContext } from "../step/context.ts";
import { StateSession } from "./session.ts";

/** The required fields that the run's role may write, as checks of the owner's. */
export async function requiredChecks(context: StepContext): Promise<{ id: string; check: Check }[]> {
  const session = await StateSession.of(context);
  if (session === undefined) return [];
  return Object.entries((await session.snapshot()).definition.fields)
    .filter(([, field]) => field.required && mayWrite(field, session.membership.role))
    .map(([key]) => ({ id: `required-${key}`, check: { type: "state", key } }));
}

export async function readField(context: StepContext, wanted: { key: string; equals?: unknown }, isStart?: true) {
  const { key, equals } = wanted;
  const session = await StateSession.of(context);
  if (session === undefined) throw new ObservationError("the task has no `state`");
  const snapshot = await session.snapshot([key], { upTo: isStart && session.shared.start });
  const problem = stateCheckProblem(snapshot.definition, session.membership.role, wanted);
  if (problem !== undefined) throw new ObservationError(problem);
  const { value, version, absent } = session.peek(snapshot, key);
  if (absent) throw new ObservationError(`it is ${absent}`);
  const differs = equals !== undefined && digest(value) !== digest(equals);
  return { version, differs, isWritten: !isStart && session.shared.written.includes(key) };
}

/** A field that a teammate filled in meanwhile lets a check pass, but shows no work of this run's. */
export function creditedToRun({ draft }: StepContext, check: Check, result: CheckResult): CheckResult {
  const field = typeOf(check).sharedField?.(check);
  const isOthers = field && result.status === "VERIFIED" && !draft.state.shared?.written.includes(field.key);
  return isOthers && result.failedBefore ? { ...result, atStart: undefined, failedBefore: false } : result;
}
