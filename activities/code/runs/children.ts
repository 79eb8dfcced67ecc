import { RefusedError } from "../../../core/errors.ts";
import { modelKeys } from "../../../core/model/access.ts";
import { joinedEffects, startOfRuns } from "../../../core/run/outside.ts";
import { withAnswers } from "../../../core/run/repeats.ts";
import { choiceOf, type ModelChoice, runIdFor } from "../../../core/run/run.ts";
import type { StepContent } from "../../../core/run/step.ts";
import { sha256 } from "../../../store/blobs/hash.ts";
import { shownEffects } from "../../../store/moves/crossing.ts";
import { Draft } from "../../../store/trace/draft.ts";
import type { Run } from "../../../store/trace/runs.ts";
import type { Position } from "../../../store/trace/steps.ts";
import type { StepContext } from "../../step/context.ts";

const MAX_CHILDREN = 1000;

/** The same on every try at the step. */
export function childId({ idempotencyKey }: StepContext, name: string, index = 0): string {
  return runIdFor(name, sha256(`${idempotencyKey}#${index}`).slice(0, 8));
}

/** Writes new runs in the same transaction as the step that starts them, so they exist exactly once. */
export async function startChildren(
  context: StepContext,
  { runs, first, content }: { runs: Run[]; first: Draft; content: StepContent },
): Promise<void> {
  const { draft, position } = context;
  const ids = runs.map(({ id }) => id);
  if (draft.state.children.length + ids.length > MAX_CHILDREN)
    throw new RefusedError(`A run may have ${MAX_CHILDREN} runs of its own that it has not waited for.`);
  const owned = runs.map((run) => ({ ...run, spec: { ...run.spec, owner: position.run.id } }));
  first.emit({ type: "adopted", parent: draft.state });
  // A sub-task that the code starts again would make the same calls.
  if (runs.every(({ spec }) => spec.relation === "sub-task")) await first.recordMadeCalls(await draft.madeCalls());
  draft.inTransaction((queries) => first.create(owned, content, queries));
  draft.emit({ type: "children-started", ids });
  context.starts.push(...ids);
  await context.addOutside(startOfRuns(ids));
}

/** Takes over the usage and the outside effects of a child that has ended. There is then nothing left to cancel. */
export async function absorbChild({ draft, store }: StepContext, end: Position): Promise<void> {
  const { id } = end.run;
  if (!draft.state.children.includes(id)) return;
  draft.emit({ type: "child-settled", id, usage: end.state.usage });
  const own = (await draft.outside()).filter(
    ({ starts }) => !starts?.includes(id) || starts.some((child) => draft.state.children.includes(child)),
  );
  draft.record({ outside: await draft.putOutside(joinedEffects(own, await shownEffects(store, end))) });
  if (end.run.spec.relation === "sub-task")
    await draft.recordMadeCalls(withAnswers(await draft.madeCalls(), await new Draft(store, end).madeCalls()));
}

/**
 * A run that has ended has no keys any more, so the meta-agent's fill in. They never replace a run's own, which would
 * send its conversation to another server, and a provider's key and address stay together.
 */
export async function shareKeys({ worker, position }: StepContext, ids: string[], from: string): Promise<void> {
  const { credentials } = worker;
  const [own, theirs] = [await credentials.load(position.run.id), await credentials.load(from)];
  if (own === undefined && theirs === undefined) return;
  const keys = { ...own, ...theirs, ...modelKeys(theirs, own) };
  for (const id of ids) await credentials.save(id, keys);
}

/** The model of `spec`, or another. A worker has only those scripts that were stored with the meta-agent's task. */
export async function modelFor(
  { draft }: StepContext,
  spec: ModelChoice,
  model: string | undefined,
): Promise<ModelChoice> {
  const choice = choiceOf(spec, model);
  const script = choice.script ?? (await draft.task()).program?.scripts[choice.model];
  if (!choice.model.startsWith("script:") || script !== undefined) return { ...choice, script };
  throw new RefusedError(
    `${choice.model} was not loaded with the task. Name it in full in the task's file or its input.`,
  );
}
