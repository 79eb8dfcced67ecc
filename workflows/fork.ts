import { ApplicationFailure, ParentClosePolicy, startChild } from "@temporalio/workflow";
import { WorkflowExecutionAlreadyStartedError } from "@temporalio/common";
import { Branches } from "../core/protocol.ts";

/** A branch outlives its parent, and the parent's continue-as-new. */
export async function startBranches(branches: Branches): Promise<void> {
  await Promise.all(
    branches.map(async ({ runId, head }) => {
      try {
        await startChild("run", { workflowId: runId, args: [{ head }], parentClosePolicy: ParentClosePolicy.ABANDON });
      } catch (error) {
        if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
      }
    }),
  );
}

/** The parent of a closed run's branches: a closed workflow cannot start children. */
export async function fork(input: unknown): Promise<void> {
  const branches = Branches.safeParse(input);
  if (!branches.success) throw ApplicationFailure.nonRetryable("Forks are made with Drover's CLI or SDK.");
  await startBranches(branches.data);
}
