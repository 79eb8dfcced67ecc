import { z } from "zod";
import type { Evidence } from "../../core/gate/check.ts";
import { amend, merkleRoot, type PlanStep, PlanSteps } from "../../core/gate/plan.ts";
import { failuresOf, NO_TESTS } from "../../core/gate/test-results.ts";
import { fields } from "../../core/parse.ts";
import { MAX_RESULT_LENGTH, toolAnswer, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { describeEvidence } from "../../core/task/prompt.ts";
import { clip, oneLine } from "../../core/text.ts";
import { digest } from "../../store/blobs/hash.ts";
import { checkProblem } from "../../store/check-problem.ts";
import { requiredChecks } from "../shared-state/gate.ts";
import type { StepContext } from "../step/context.ts";
import { tool } from "../step/tool.ts";
import { EvidenceCollector } from "./collector.ts";

export const commitPlanTool = tool({
  name: "commit_plan",
  description:
    "Commit to what you will do, before you change anything. Each step names a check that the runtime can run. A good " +
    "check fails now and passes once the step is done, such as a test of the new behaviour. Call it again, with all " +
    "the steps, to amend the plan; the owner sees what you withdrew.",
  input: fields({ steps: PlanSteps }),
  run: commitPlan,
});

export const proveTool = tool({
  name: "prove",
  description:
    "Have the runtime run your plan's checks on a clean copy of the files, and record the results. Only this counts as " +
    "proof: running the same command with bash does not.",
  input: fields({ steps: z.array(z.string()).optional().describe("The ids of the steps. Default: all.") }),
  run: prove,
});

/** Runs the plan's checks on the starting files at once, so the agent learns early if they could show nothing. */
async function commitPlan(context: StepContext, { steps }: { steps: PlanStep[] }): Promise<ToolOutcome> {
  const task = await context.draft.task();
  for (const { id, check } of steps) {
    const problem = await checkProblem(check, task);
    if (problem !== undefined) return toolError(`The plan was refused. Step ${id}: ${problem}`);
  }
  const collector = await EvidenceCollector.of(context);
  const lines: string[] = [];
  // A run that cannot write, or that may act elsewhere, need not show its work in files.
  let canShowChange = task.grants?.write?.length === 0 || Boolean(task.grants?.network?.length);
  for (const check of [...(task.checks ?? []), ...(await requiredChecks(context)).map((required) => required.check)])
    canShowChange ||= hasFailures(await collector.atStart(collector.prepare(check, "owner")));
  for (const { id, check } of steps) {
    const evidence = await collector.atStart(collector.prepare(check, "plan"));
    canShowChange ||= hasFailures(evidence);
    const cause = evidence.obstacles ? " because of the sandbox, so it cannot show your work" : "";
    lines.push(`${id}: ${evidence.passed ? "passes already" : `fails (${evidence.actual})${cause}`}`);
  }
  if (canShowChange) collector.ledger = amend(collector.ledger, { root: merkleRoot(steps, digest), steps });
  await collector.save();
  if (canShowChange) return toolAnswer(`The plan is committed. On the starting files:\n${lines.join("\n")}`);
  return toolError(
    "The plan was refused: every check, the owner's included, passes on the starting files or is stopped by the " +
      "sandbox, so none could show your work. Add one that fails now and will pass when you are done, such as a new test or a file check.",
  );
}

/** A tolerated test that comes to pass shows a change too. A failure that the sandbox caused shows nothing. */
function hasFailures({ passed, report, obstacles }: Evidence): boolean {
  return !obstacles && (!passed || failuresOf(report ?? NO_TESTS).length > 0);
}

async function prove(context: StepContext, args: { steps?: string[] }): Promise<ToolOutcome> {
  const collector = await EvidenceCollector.of(context);
  const { plan } = collector.ledger;
  if (plan === null) return toolError("There is no plan to prove. Call commit_plan first.");
  const ids = plan.steps.map(({ id }) => id);
  const wanted = args.steps?.length ? args.steps : ids;
  const unknown = wanted.find((id) => !ids.includes(id));
  if (unknown !== undefined)
    return toolError(`The plan has no step "${oneLine(unknown)}". Its steps are ${ids.join(", ")}.`);

  const lines: string[] = [];
  let isError = false;
  for (const { id, check } of plan.steps.filter((step) => wanted.includes(step.id))) {
    const subject = collector.prepare(check, "plan");
    const { tree } = context.draft;
    const action = await collector.actionOf(subject);
    const evidence = action?.passed ? action : await collector.collect(subject, { tree }, { again: true });
    const isFlaky = collector.isFlaky(subject, tree);
    isError ||= !evidence.passed || isFlaky;
    lines.push(`${id}: ${describeEvidence(evidence, 6000)}`);
    if (action?.passed)
      lines.push("It has acted on the outside world, so that record stands and it was not run again.");
    if (isFlaky) lines.push("It has both passed and failed on these files, so it is flaky and proves nothing.");
  }
  collector.ledger.proved = [...new Set([...collector.ledger.proved, ...wanted])];
  await collector.save();
  return { text: clip(lines.join("\n"), MAX_RESULT_LENGTH), isError };
}
