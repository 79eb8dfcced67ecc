import type { RevertReport } from "../../core/run/revert.ts";
import type { Step } from "../../core/run/step.ts";
import { secretVariables } from "../../core/task/task.ts";
import { headOf } from "../../core/temporal/head.ts";
import { cross } from "../../store/moves/crossing.ts";
import { Draft } from "../../store/trace/draft.ts";
import { readFailure } from "../../store/trace/intents.ts";
import { awaitRevert, revertAt } from "../../store/trace/reverts.ts";
import type { Run } from "../../store/trace/runs.ts";
import { headPosition, type Position, positionAt } from "../../store/trace/steps.ts";
import type { ClientContext } from "../context.ts";
import { keysFor, saveKeys } from "../tasks/models.ts";
import { intervene } from "./intervene.ts";
import type { StepsOptions } from "./watch.ts";

/** The revert's step. Its outcome is how it stands after its compensations, which are steps of their own. */
export type Reverted = Step & { kind: "revert"; outcome: RevertReport };

export async function revertRun(
  context: ClientContext,
  run: Run,
  { to, by, onWaiting }: { to: number; by?: string } & Pick<StepsOptions, "onWaiting">,
): Promise<Reverted> {
  const { store, notifications } = context;
  const [head, target] = await context.read(() => Promise.all([headPosition(store, run), positionAt(store, run, to)]));
  if (head.state.ending ?? head.state.pause) await renewKeys(context, head, target);
  const seq = await intervene(context, run.id, { type: "revert", to, by });
  const step = seq === undefined ? undefined : await context.persist(() => revertAt(store, run, seq));
  if (step?.kind !== "revert") throw new Error(`Step ${seq} should be the revert.`);
  const report = async (now: Position) => {
    const { next } = headOf(now);
    if (next.type === "compensate") onWaiting?.({ summary: next.summary, setback: await readFailure(store, now) });
  };
  using _ = context.monitor.watch();
  return {
    ...step,
    outcome: await context.persist(() => awaitRevert({ store, notifications, onWaiting: report }, run, step)),
  };
}

/**
 * A compensation needs the variables that its call had. A run's went when it ended, and those of a paused one may be
 * why an earlier revert failed.
 */
async function renewKeys(context: ClientContext, head: Position, target: Position): Promise<void> {
  const { store } = context;
  const { run } = head;
  if (head.state.isErased) return;
  const draft = new Draft(store, head);
  const task = await draft.task();
  if (!task.program || [...(task.grants?.env ?? []), ...secretVariables(task)].length === 0) return;
  if ((await cross(store, draft, target, { undoes: true })).undo.length === 0) return;
  await saveKeys(context, [run.id], await keysFor(context, { ...run.spec, task }, run.id));
}
