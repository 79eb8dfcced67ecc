import { WorkflowExecutionAlreadyStartedError } from "@temporalio/client";
import { unless } from "../core/errors.ts";
import { Draft } from "../store/trace/draft.ts";
import { withOwnFrames } from "./code/tools.ts";
import type { Fault } from "./fleet/workflow-thread.ts";
import type { StepHost } from "./step/context.ts";
import { commit, positionOf } from "./step/heads.ts";

const STALLED =
  "The task's code went on for too long, or used too much memory, without awaiting an effect. Do that work in a tool or a command.";

/**
 * Fails a run whose function has done what its workflow cannot get past. Resolves with false for any other workflow.
 * It never throws: Temporal tries the workflow again, and so the fault comes back.
 */
export async function failForFault(host: StepHost, runId: string, fault: Fault): Promise<boolean> {
  try {
    const position = await positionOf(host, runId);
    const { run, state } = position;
    if (state.next.type !== "code") return false;
    if (!state.ending) {
      const draft = new Draft(host.store, position);
      const reason =
        fault.type === "stall"
          ? STALLED
          : await withOwnFrames(host.store, draft, {
              reason: `The task's code left a rejected promise that nothing awaits: ${fault.message}`,
              stack: fault.stack,
            });
      draft.emit({ type: "ended", ending: { status: "failed", summary: reason } });
      if (!(await commit(host, { draft, run }, { kind: "fail", intent: { reason }, outcome: {} }))) return true;
    }
    // The new workflow only cancels the run's children, of which the old one may not have started the last.
    const { workflow } = host.temporal;
    const options = { taskQueue: host.store.taskQueue, args: [{}] };
    for (const workflowId of state.children) {
      await workflow
        .start("run", { ...options, workflowId, workflowIdReusePolicy: "REJECT_DUPLICATE" })
        .catch(unless(WorkflowExecutionAlreadyStartedError));
    }
    await workflow.start("run", { ...options, workflowId: runId, workflowIdConflictPolicy: "TERMINATE_EXISTING" });
  } catch (error) {
    host.log.warn({ err: error, runId }, "a workflow has misbehaved, and its run could not be failed yet");
  }
  return true;
}
