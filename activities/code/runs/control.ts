import { WithStartWorkflowOperation } from "@temporalio/client";
import { RefusedError } from "../../../core/errors.ts";
import { parseInput } from "../../../core/parse.ts";
import type { RunArguments } from "../../../core/run/other-runs.ts";
import { statusOf } from "../../../core/run/state.ts";
import { hasEnded } from "../../../core/run/status.ts";
import type { Step } from "../../../core/run/step.ts";
import { toolAnswer, type ToolOutcome } from "../../../core/run/tool-call.ts";
import { INTERVENE_UPDATE, workflowOptions } from "../../../core/temporal/names.ts";
import { Intervention, type InterventionResult } from "../../../core/temporal/protocol.ts";
import { handledAt } from "../../../store/trace/steps.ts";
import { queueOf } from "../../../store/workers.ts";
import type { Attempt } from "../../step/context.ts";
import { mayApprove, type Target, targetOf } from "./access.ts";
import { lendKeys, settle } from "./children.ts";

/** Has the run's own workflow take the intervention, once however often the step is tried. */
async function deliver(attempt: Attempt, runId: string, request: Intervention): Promise<InterventionResult> {
  const { runtime, position, signal, idempotencyKey } = attempt;
  const { temporal, store } = runtime;
  const intervention = parseInput(Intervention, { ...request, by: position.run.id }, `The ${request.type}`);
  const queue = await queueOf(store, runId);
  return temporal.withAbortSignal(signal, () =>
    temporal.workflow.executeUpdateWithStart<() => Promise<unknown>, InterventionResult, [Intervention]>(
      INTERVENE_UPDATE,
      {
        args: [intervention],
        updateId: idempotencyKey,
        startWorkflowOperation: new WithStartWorkflowOperation("run", {
          ...workflowOptions(queue, runId),
          workflowIdConflictPolicy: "USE_EXISTING",
        }),
      },
    ),
  );
}

/** No revert of the meta-agent takes back what it did to another run. */
async function noteDone({ draft, position }: Attempt, what: string): Promise<void> {
  await draft.addOutside([
    { runId: position.run.id, seq: draft.seq, summary: what, tier: "irreversible", isUndone: false },
  ]);
}

export async function control(attempt: Attempt, id: string, request: Intervention): Promise<ToolOutcome> {
  const target = await targetOf(attempt, id);
  if (request.type === "resume" && target.state.pause !== null) await lendKeys(attempt, [id], id);
  const { seq, refusal } = await deliver(attempt, id, request);
  if (seq === undefined) throw new RefusedError(refusal);
  await noteDone(attempt, `${request.type} ${id}`);
  return toolAnswer(`It is step ${seq} of ${id}.`);
}

export async function approve(
  attempt: Attempt,
  { run, intent, args }: RunArguments<"approve_run">,
): Promise<ToolOutcome> {
  const target = await targetOf(attempt, run);
  const isRepeat = (await handledAt(attempt.runtime.store, run, attempt.idempotencyKey)) !== undefined;
  // Ids can be guessed, so one that is not held yet must not be sent ahead of the check.
  if (!isRepeat && target.state.hold?.id !== intent) throw new RefusedError(`Intent ${intent} is not held.`);
  if (!isRepeat && !(await mayApprove(attempt, target, args)))
    throw new RefusedError(`Intent ${intent} waits for someone else: a rule that is not this run's own applies to it.`);
  return control(attempt, run, { type: "approve", intent, args, by: "" });
}

/** Cancels a run unless it has ended, and returns its last position. */
export async function discard(attempt: Attempt, id: string): Promise<Target> {
  const { state } = await targetOf(attempt, id);
  if (!hasEnded(statusOf(state))) await deliver(attempt, id, { type: "cancel" });
  if ((await handledAt(attempt.runtime.store, id, attempt.idempotencyKey)) !== undefined)
    await noteDone(attempt, `cancel ${id}`);
  const end = await targetOf(attempt, id);
  await settle(attempt, end);
  return end;
}

/** The compensation of a step that started runs. */
export async function cancelStarted(attempt: Attempt, { outcome }: Step & { kind: "tool" }): Promise<ToolOutcome> {
  const { state } = attempt.draft;
  const started = state.children.filter((id) => [outcome.value].flat().includes(id));
  await Promise.all(started.map((id) => deliver(attempt, id, { type: "cancel" })));
  for (const id of started) await settle(attempt, await targetOf(attempt, id));
  return toolAnswer(`Cancelled ${started.join(", ") || "nothing"}.`);
}
