import { effectsBetween } from "../../core/run/outside.ts";
import type { Step } from "../../core/run/step.ts";
import { headOf } from "../../core/temporal/head.ts";
import { Draft } from "../../store/trace/draft.ts";
import { readFailure } from "../../store/trace/intents.ts";
import type { Run } from "../../store/trace/runs.ts";
import { headPosition, type Position, positionAt, readSteps } from "../../store/trace/steps.ts";
import { type ClientContext, retryOnOutage } from "../context.ts";
import { keysFor, saveKeys } from "../tasks/models.ts";
import { intervene } from "./intervene.ts";
import type { StepsOptions } from "./watch.ts";

/** Compensations are steps of their own, and the revert is not done before they are. */
export async function revertRun(
  context: ClientContext,
  run: Run,
  { to, by, onWaiting }: { to: number; by?: string } & Pick<StepsOptions, "onWaiting">,
): Promise<Step & { kind: "revert" }> {
  const { store } = context;
  const [head, target] = await Promise.all([headPosition(store, run), positionAt(store, run, to)]);
  if (head.state.ending) await restoreKeys(context, head, target);
  const seq = await intervene(context, run.id, { type: "revert", to, by });
  const [step] = seq === undefined ? [] : await readSteps(store, run, seq, seq);
  if (step?.kind !== "revert") throw new Error(`Step ${seq} should be the revert.`);

  using changes = await context.notifications.subscribe(run.id);
  for (; ; await changes.changed()) {
    const now = await retryOnOutage(() => headPosition(store, run));
    const { next } = headOf(now);
    if (next.type !== "compensate") return step;
    onWaiting?.({ summary: next.summary, setback: await retryOnOutage(() => readFailure(store, now)) });
  }
}

/** A run's keys went when it ended, and a compensation needs the variables that its effect had. */
async function restoreKeys(context: ClientContext, head: Position, target: Position): Promise<void> {
  const { run } = head;
  const [from, to] = [new Draft(context.store, head), new Draft(context.store, target)];
  const task = await to.task();
  if (!task.grants?.env?.length || effectsBetween(await from.outside(), await to.outside(), run.id).toUndo.length === 0)
    return;
  await saveKeys(context, [run.id], await keysFor(context, { ...run.spec, task }, run.id));
}
