import { headOf } from "../../core/progress.ts";
import type { StepContent } from "../../core/step.ts";
import { quoted } from "../../core/story.ts";
import { workflowOptions } from "../../core/workflow-names.ts";
import type { Draft } from "../../store/draft.ts";
import type { Run } from "../../store/runs.ts";
import { queueOf } from "../../store/task-queues.ts";
import type { Context } from "./context.ts";

/** Writes a run's first step, and then starts its workflow. */
export async function launch(
  context: Context,
  { run, draft, content }: { run: Run; draft: Draft; content: StepContent },
): Promise<void> {
  const queue = await queueOf(context.store, run.rootId);
  const head = headOf(await draft.create([run], content));
  const { workflow } = await context.temporal();
  const { relation = "run", parent } = run.spec;
  const staticSummary = parent && `A ${relation} of ${quoted(parent.run)}`;
  await workflow.start("run", { ...workflowOptions(queue, run.id), args: [{ head }], staticSummary });
}
