import { WithStartWorkflowOperation, WorkflowNotFoundError, WorkflowUpdateFailedError } from "@temporalio/client";
import { RefusedError } from "../../core/errors.ts";
import { parseInput } from "../../core/parse.ts";
import { INTERVENE_UPDATE, workflowOptions } from "../../core/temporal/names.ts";
import { Intervention, type InterventionResult } from "../../core/temporal/protocol.ts";
import { queueOf } from "../../store/workers.ts";
import type { ClientContext } from "../context.ts";

/** Resolves once the intervention is a step of the trace, with its number. A run with no workflow, such as a closed one, gets one. */
export async function intervene(context: ClientContext, runId: string, request: Intervention): Promise<number> {
  const args: [Intervention] = [parseInput(Intervention, request, `The ${request.type}`)];
  const [{ workflow }, queue] = await Promise.all([context.temporal(), queueOf(context.store, runId)]);
  const withStart = () =>
    workflow.executeUpdateWithStart<() => Promise<unknown>, InterventionResult, [Intervention]>(INTERVENE_UPDATE, {
      args,
      startWorkflowOperation: new WithStartWorkflowOperation("run", {
        ...workflowOptions(queue, runId),
        workflowIdConflictPolicy: "USE_EXISTING",
      }),
    });
  const { seq, refusal } = await withStart().catch((error: unknown) => {
    // The workflow closed just as the update reached it.
    if (error instanceof WorkflowNotFoundError || error instanceof WorkflowUpdateFailedError) return withStart();
    throw error;
  });
  if (seq === undefined) throw new RefusedError(refusal);
  return seq;
}
