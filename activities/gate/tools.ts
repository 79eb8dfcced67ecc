import { z } from "zod";
import type { Evidence } from "../../core/gate/check.ts";
import { amend, merkleRoot, type PlanStep, PlanSteps } from "../../core/gate/plan.ts";
import { failuresOf } from "../../core/gate/test-results.ts";
import { type CheckResult, describeVerdict, isOnlyTampered, judge, Verdict } from "../../core/gate/verdict.ts";
import { fields } from "../../core/parse.ts";
import type { ContentOf } from "../../core/run/step.ts";
import { FINISH, MAX_RESULT_LENGTH, toolAnswer, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { describeEvidence, rejectionPrompt } from "../../core/task/prompt.ts";
import type { Task } from "../../core/task/task.ts";
import { clip, oneLine } from "../../core/text.ts";
import { digest } from "../../store/blobs/hash.ts";
import { checkProblem } from "../../store/check-problem.ts";
import { compileSchema } from "../../store/json-schema.ts";
import { filesDiffer } from "../../store/trace/comparison.ts";
import { creditedToRun, requiredChecks } from "../shared-state/gate.ts";
import type { StepContext } from "../step/context.ts";
import { tool } from "../step/tool.ts";
import { EvidenceCollector } from "./collector.ts";
import { verifyCheck } from "./verify-check.ts";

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
  return !obstacles && (!passed || failuresOf(report).length > 0);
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

const Claim = fields({
  summary: z.string().describe("What you did and what is left, or the answer if the task was a question."),
  /** The model is shown the task's own schema for it, and that is what it must fit. */
  output: z.unknown().optional(),
});
type Claim = z.infer<typeof Claim>;

export const finishTool = tool({
  name: FINISH,
  description:
    "Hand in the work. The runtime verifies the owner's checks and your plan's on the final files. If it rejects the " +
    "work, you are told why and can go on, a limited number of times.",
  input: Claim,
  run: verify,
});

export const giveUpTool = tool({
  name: "give_up",
  description:
    "End without claiming success, when the task cannot be done. Your changes are kept for the owner to look at.",
  input: fields({ reason: z.string().describe("What you tried, and what stands in the way.") }),
  run({ draft }, { reason }) {
    draft.emit({ type: "ended", ending: { status: "gave_up", summary: reason } });
    return Promise.resolve(toolAnswer("The run has ended with no claim of success."));
  },
});

/** Judges the claim that the work is done, and either ends the run or sends the agent back. */
async function verify(context: StepContext, claim: Claim): Promise<ContentOf<"verify">["outcome"]> {
  const { draft, store } = context;
  const { state, tree, batch } = draft;
  const task = await draft.task();
  const collector = await EvidenceCollector.of(context);
  const verdict = judge({
    tree,
    ledger: collector.ledger,
    results: await verifyChecks(context, task, collector),
    filesChanged: Boolean(state.shared?.written.length) || (await filesDiffer(store, state.baseline, tree)),
    outputProblem: outputProblem(task, claim),
  });
  const output = claim.output === undefined ? undefined : await batch.putJson(claim.output);
  collector.ledger.output = output;
  await collector.save();
  const isFinal = verdict.passed || (await asksOwner(context, verdict));
  const ending = {
    status: verdict.status,
    summary: clip(claim.summary, 100_000),
    output: verdict.passed ? output : undefined,
  };
  draft.emit({ type: "judged", verdict: await batch.putJson(verdict), isFinal, ending });
  const attemptsLeft = state.limits.attempts - draft.state.rejections;
  const text = draft.state.ending ? describeVerdict(verdict) : rejectionPrompt(verdict, attemptsLeft);
  return { text: clip(text, MAX_RESULT_LENGTH), isError: !verdict.passed, verdict };
}

async function verifyChecks(context: StepContext, task: Task, collector: EvidenceCollector): Promise<CheckResult[]> {
  const given = (task.checks ?? []).map((check, index) => ({ id: `check-${index + 1}`, check }));
  const checks = { owner: [...given, ...(await requiredChecks(context))], plan: collector.ledger.plan?.steps ?? [] };
  const results: CheckResult[] = [];
  for (const source of ["owner", "plan"] as const) {
    for (const { id, check } of checks[source])
      results.push(creditedToRun(context, check, await verifyCheck(collector, id, collector.prepare(check, source))));
  }
  return results;
}

/** Finishing twice on files that only the owner can pass is the agent's way to ask for that. */
async function asksOwner({ store, draft }: StepContext, verdict: Verdict): Promise<boolean> {
  const last = draft.state.verdict;
  if (last === null || !isOnlyTampered(verdict)) return false;
  const earlier = await store.blobs.readJson(last, Verdict);
  return isOnlyTampered(earlier) && !(await filesDiffer(store, earlier.tree, verdict.tree));
}

function outputProblem(task: Task, { output }: Claim): string | undefined {
  if (task.output === undefined) return undefined;
  return output === undefined ? "no output was given" : compileSchema(task.output, "output")(output);
}
