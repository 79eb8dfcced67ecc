import type { Check } from "../../core/gate/check.ts";
import type { CheckResult } from "../../core/gate/verdict.ts";
import { mayWrite, type StateCheck } from "../../core/shared-state.ts";
import { digest } from "../../store/blobs/hash.ts";
import { stateCheckProblem } from "../../store/shared-state/values.ts";
import type { StepContext } from "../step/context.ts";
import { Session } from "./session.ts";

/** The required fields that the run's role may write, as checks of the owner's. */
export async function requiredChecks(
  context: StepContext,
): Promise<{ id: string; source: "owner"; check: StateCheck }[]> {
  const session = await Session.of(context);
  if (session === undefined) return [];
  return Object.entries((await session.snapshot()).definition.fields)
    .filter(([, field]) => field.required && mayWrite(field, session.seat.role))
    .map(([key]) => ({ id: `required-${key}`, source: "owner", check: { type: "state", key } }));
}

/** The evidence names versions and never values, so a verdict or a receipt gives none away. */
export async function observeState(
  context: StepContext,
  check: StateCheck,
  { isStart }: { isStart?: true },
): Promise<{ passed: boolean; actual: string }> {
  const { key, equals, changed } = check;
  const failure = (actual: string) => ({ passed: false, actual });
  const session = await Session.of(context);
  if (session === undefined) return failure("the task has no `state`");
  const snapshot = await session.snapshot([key], { upTo: isStart && session.shared.start });
  const problem = stateCheckProblem(snapshot.definition, session.seat.role, check);
  if (problem !== undefined) return failure(problem);

  const { value, version, absent } = session.peek(snapshot, key);
  if (absent) return failure(`it is ${absent}`);
  if (equals !== undefined && digest(value) !== digest(equals)) return failure(`version ${version} has another value`);
  const isWritten = !isStart && session.shared.written.includes(key);
  const actual = `version ${version}, ${isWritten ? "written" : "not written"} by this run`;
  return { passed: changed === undefined || changed === isWritten, actual };
}

/** A field that a teammate filled in meanwhile lets a check pass, but shows no work of this run's. */
export function creditedToRun({ draft }: StepContext, check: Check, result: CheckResult): CheckResult {
  if (check.type !== "state") return result;
  const isOthers = result.status === "VERIFIED" && !draft.state.shared?.written.includes(check.key);
  return isOthers && result.atStart === "failed" ? { ...result, atStart: undefined } : result;
}
