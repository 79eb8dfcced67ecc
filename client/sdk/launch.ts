import type { WorkflowStartOptions } from "@temporalio/client";
import { isNamed } from "../../core/errors.ts";
import type { StepContent } from "../../core/run/step.ts";
import { quoted } from "../../core/temporal/details.ts";
import { headOf } from "../../core/temporal/head.ts";
import { workflowOptions } from "../../core/temporal/names.ts";
import type { Draft } from "../../store/trace/draft.ts";
import type { Run } from "../../store/trace/runs.ts";
import { queueOf } from "../../store/workers.ts";
import type { Context } from "./context.ts";

/** Writes a run's first step, and then starts its workflow. */
export async function launch(
  context: Context,
  { run, draft, content }: { run: Run; draft: Draft; content: StepContent },
): Promise<void> {
  const queue = await queueOf(context.store, run.rootId);
  const head = headOf(await draft.create([run], content));
  const { relation = "run", parent } = run.spec;
  const staticSummary = parent && `A ${relation} of ${quoted(parent.run)}`;
  await startWorkflow(context, { ...workflowOptions(queue, run.id), args: [{ head }], staticSummary });
}

/** For a run that is in the store. If its client is slow, a worker finds it there and starts the workflow first. */
export async function startWorkflow(context: Context, options: WorkflowStartOptions): Promise<void> {
  const { workflow } = await context.temporal();
  try {
    await workflow.start("run", options);
  } catch (error) {
    if (!isNamed(error, "WorkflowExecutionAlreadyStartedError")) throw error;
  }
}
