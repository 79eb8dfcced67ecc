import { DroverError, RefusedError } from "../../core/errors.ts";
import { withLimits } from "../../core/limits.ts";
import { blockedBy, headOf } from "../../core/progress.ts";
import { Intervention, type InterventionResult } from "../../core/protocol.ts";
import { hasEnded, statusOf } from "../../core/state.ts";
import type { StepContent } from "../../core/step.ts";
import { Draft } from "../../store/draft.ts";
import { travelNotes } from "../../store/travel.ts";
import { hasHandled, type Position, positionAt } from "../../store/trace.ts";
import type { Runtime } from "../runtime.ts";
import { arrive, commit, positionOf } from "./perform.ts";

export interface InterventionRequest {
  runId: string;
  /** The same on every retry. */
  requestId: string;
  intervention: Intervention;
}

/** Commits the intervention on whatever the head is by now. An effect that is under way then loses its own commit. */
export async function intervene(runtime: Runtime, request: InterventionRequest): Promise<InterventionResult> {
  const { runId, requestId } = request;
  const intervention = Intervention.parse(request.intervention);
  for (;;) {
    const position = await positionOf(runtime, runId);
    if (await hasHandled(runtime.store, runId, requestId)) return { head: arrive(runtime, position) };
    const draft = new Draft(runtime.store, position);
    try {
      const content = await change(runtime, { position, draft }, intervention);
      const committed = await commit(runtime, { draft, run: position.run, requestId }, content);
      if (committed === undefined) continue;
      runtime.attempts.get(runId)?.abort();
      runtime.workspaces.release(runId);
      return { head: arrive(runtime, committed) };
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      return { head: headOf(position), refusal: error.message };
    }
  }
}

interface Target {
  position: Position;
  draft: Draft;
}

async function change(runtime: Runtime, target: Target, intervention: Intervention): Promise<StepContent> {
  if (intervention.type === "revert") return revert(runtime, target, intervention.to);
  const { state } = target.draft;
  const status = statusOf(state);
  if (hasEnded(status)) throw new RefusedError(`The run has already ended: it is ${status}.`);
  switch (intervention.type) {
    case "pause":
      if (status === "paused") throw new RefusedError("The run is paused already.");
      state.pause = intervention.reason ?? "It was asked to pause.";
      return { kind: "pause", intent: { reason: state.pause }, outcome: {} };
    case "resume": {
      if (status !== "paused" && intervention.limits === undefined) throw new RefusedError("The run is not paused.");
      Object.assign(state, { pause: null, pauseAtTurn: null, limits: withLimits(state.limits, intervention.limits) });
      const blocked = blockedBy(state);
      if (blocked !== undefined) throw new RefusedError(blocked);
      return { kind: "resume", intent: { limits: intervention.limits }, outcome: {} };
    }
    case "cancel":
      state.pause = null;
      state.ending = { status: "cancelled", summary: "The run was cancelled." };
      return { kind: "cancel", intent: {}, outcome: {} };
  }
}

async function revert({ store }: Runtime, { position, draft }: Target, to: number): Promise<StepContent> {
  const target = await positionAt(store, position.run, to);
  const { usage, budgetStart, limits, pauseAtTurn, pause, ending } = position.state;
  // A run that had ended does not start spending tokens again unasked.
  const reopened = ending && `It was reverted to step ${to}.`;
  draft.tree = target.step.tree;
  draft.state = {
    ...target.state,
    usage,
    budgetStart,
    limits,
    pauseAtTurn,
    pause: target.state.ending ? null : (pause ?? reopened),
  };
  return { kind: "revert", intent: { to }, outcome: { notes: await travelNotes(draft) } };
}
