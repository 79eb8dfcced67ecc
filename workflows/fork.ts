import { WorkflowExecutionAlreadyStartedError } from "@temporalio/common";
import { ApplicationFailure, ParentClosePolicy, startChild } from "@temporalio/workflow";
import { unless } from "../core/errors.ts";
import type { Branches } from "../core/temporal/protocol.ts";

const MAX_BRANCHES = 1000;

/** A branch outlives its parent, and the parent's continue-as-new. */
export async function startBranches(branches: Branches): Promise<void> {
  await Promise.all(
    branches.map(({ runId, head }) =>
      startChild("run", {
        workflowId: runId,
        args: [{ head }],
        staticSummary: head ? `Fork at step ${head.seq - 1}` : "Started by its parent's code",
        parentClosePolicy: ParentClosePolicy.ABANDON,
      }).catch(unless(WorkflowExecutionAlreadyStartedError)),
    ),
  );
}

/** An update of a live run. As a workflow, it is the parent of a closed run's branches, since that one cannot be. */
export async function fork(input: unknown): Promise<void> {
  const isBranch = (item: unknown) => typeof (Object(item) as { runId?: unknown }).runId === "string";
  if (!Array.isArray(input) || input.length > MAX_BRANCHES || !input.every(isBranch)) {
    throw ApplicationFailure.nonRetryable("Forks are made with Drover's CLI or SDK.");
  }
  await startBranches(input as Branches);
}
