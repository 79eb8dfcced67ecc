import { ApplicationFailure } from "@temporalio/common";
import { statusOf } from "../../core/run/machine.ts";
import { ErasedError } from "../../core/run/privacy.ts";
import { hasEnded } from "../../core/run/status.ts";
import type { StepContent } from "../../core/run/step.ts";
import { Draft } from "../../store/trace/draft.ts";
import { findRun, type Run } from "../../store/trace/runs.ts";
import { headPosition, type Position } from "../../store/trace/steps.ts";
import type { StepHost } from "./context.ts";

// How a worker reads and moves a run's head.

/** The position after step `seq` if this worker has it at hand, and otherwise the head. */
export async function positionOf(host: StepHost, runId: string, seq?: number): Promise<Position> {
  const known = host.positions.get(runId);
  if (known && known.step.seq === seq) return known;
  const run = await findRun(host.store, runId);
  if (run === undefined) throw ApplicationFailure.nonRetryable("The store has no such run.", "UnknownRun");
  return endIfErased(host, await headPosition(host.store, run));
}

/** A run whose content has been erased ends, with a step that says why. */
async function endIfErased(host: StepHost, position: Position): Promise<Position> {
  const { run, state } = position;
  if (!state.isErased || state.ending) return position;
  const reason = new ErasedError().message;
  const draft = new Draft(host.store, position);
  draft.emit({ type: "ended", ending: { status: "failed", summary: reason } });
  draft.emit({ type: "erased" });
  const ended = await commit(host, { draft, run }, { kind: "fail", intent: { reason }, outcome: {} });
  return ended ?? headPosition(host.store, run);
}

/**
 * A run's keys go once its last step has won the head, and before that is visible: afterwards, the owner may be saving
 * new ones to continue it.
 */
export function commit(
  host: StepHost,
  step: { draft: Draft; run: Run; requestId?: string },
  content: StepContent,
): Promise<Position | undefined> {
  if (hasEnded(statusOf(step.draft.state)) && content.kind !== "ignored")
    step.draft.inTransaction(() => host.credentials.forget(step.run.id));
  return step.draft.commit(step.run, content, step.requestId);
}
