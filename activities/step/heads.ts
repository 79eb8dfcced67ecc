import { ApplicationFailure } from "@temporalio/common";
import { statusOf } from "../../core/run/state.ts";
import { hasEnded } from "../../core/run/status.ts";
import type { StepContent } from "../../core/run/step.ts";
import { type Head, headOf } from "../../core/temporal/head.ts";
import type { Draft } from "../../store/trace/draft.ts";
import { findRun, type Run } from "../../store/trace/runs.ts";
import { headPosition, type Position } from "../../store/trace/steps.ts";
import type { Runtime } from "../runtime.ts";
import { endIfErased } from "../shared-state/team.ts";

// How a worker reads and moves a run's head.

/** The position after step `seq` if this worker has it at hand, and otherwise the head. */
export async function positionOf(runtime: Runtime, runId: string, seq?: number): Promise<Position> {
  const known = runtime.positions.get(runId);
  if (known && known.step.seq === seq) return known;
  const run = await findRun(runtime.store, runId);
  if (run === undefined) throw ApplicationFailure.nonRetryable("The store has no such run.", "UnknownRun");
  return endIfErased(runtime, await headPosition(runtime.store, run));
}

/**
 * A run's keys go once its last step has won the head, and before that is visible: afterwards, the owner may be saving
 * new ones to continue it.
 */
export function commit(
  runtime: Runtime,
  step: { draft: Draft; run: Run; requestId?: string },
  content: StepContent,
): Promise<Position | undefined> {
  if (hasEnded(statusOf(step.draft.state))) step.draft.alongside(() => runtime.credentials.forget(step.run.id));
  return step.draft.commit(step.run, content, step.requestId);
}

/** Notes a new head, and gives back what a run that has stopped no longer needs. */
export function arrive(runtime: Runtime, position: Position): Head {
  const head = headOf(position);
  // What a sealed run knows must not outlive its erasure in this cache.
  if (position.state.seal) runtime.positions.delete(position.run.id);
  else runtime.positions.set(position.run.id, position);
  // A short hold should not cost a restart of the services. Housekeeping releases the workspace of a long one.
  if (head.status !== "running" && head.status !== "waiting") {
    runtime.workspaces.release(position.run.id);
    runtime.agents.release(position.run.id);
  }
  return head;
}
