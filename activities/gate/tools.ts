import { posix } from "node:path";
import { z } from "zod";
import { type Evidence, planProblem } from "../../core/gate/check.ts";
import { judge } from "../../core/gate/judge.ts";
import { amend, merkleRoot, PlanSteps } from "../../core/gate/plan.ts";
import { listNames } from "../../core/gate/test-results.ts";
import { isAcceptable } from "../../core/gate/standing.ts";
import { type CheckResult, describeVerdict, Verdict } from "../../core/gate/verdict.ts";
import { fields } from "../../core/parse.ts";
import type { ContentOf } from "../../core/run/step.ts";
import {
  COMMIT_PLAN,
  FINISH,
  MAX_RESULT_LENGTH,
  toolAnswer,
  toolError,
  type ToolOutcome,
} from "../../core/run/tool-call.ts";
import { describeEvidence, rejectionPrompt } from "../../core/task/prompt.ts";
import { changesFiles } from "../../core/task/rules.ts";
import type { Task } from "../../core/task/task.ts";
import { clip, oneLine } from "../../core/text.ts";
import { digest } from "../../store/blobs/hash.ts";
import { checkProblem } from "../../store/check-problem.ts";
import { compileSchema } from "../../store/json-schema.ts";
import { filesDiffer } from "../../store/trace/comparison.ts";
import { creditedToRun, requiredChecks } from "../shared-state/gate.ts";
import type { StepContext } from "../step/context.ts";
import { tool } from "../step/tool.ts";
import { sortChanges, type Trial } from "./check-changes.ts";
import { EvidenceCollector } from "./collector.ts";
import { NEEDS_ONLY_FILES, tryOldSource } from "./old-source.ts";
import { verifyCheck } from "./verify-check.ts";

const Plan = fields({
  steps: PlanSteps,
  changesBehaviour: z
    .boolean()
    .optional()
    .describe("For a fix or feature: a check must then fail on the old code with your new tests."),
});

export const commitPlanTool = tool({
  name: COMMIT_PLAN,
  description:
    "Commit to what you will do, before you change anything. The runtime runs each step's check. To amend, send all " +
    "steps again; the owner sees what you withdrew.",
  isOfGate: true,
  input: Plan,
  run: commitPlan,
});

export const proveTool = tool({
  name: "prove",
  description:
    "Run your plan's checks now on a clean copy, and your new tests on the old code. finish does too, except steps " +
    "that act outside the sandbox.",
  isOfGate: true,
  input: fields({ steps: z.array(z.string()).optional().describe("Ids. Default: all.") }),
  run: prove,
});

/** Runs the plan's checks on the starting files at once: one that reads the outside world has no start later on. */
async function commitPlan(context: StepContext, plan: z.infer<typeof Plan>): Promise<ToolOutcome> {
  const { steps } = plan;
  const task = await context.draft.task();
  for (const { id, check } of steps) {
    const problem = (await checkProblem(check, task)) ?? planProblem(check, task);
    if (problem !== undefined) return toolError(`The plan was refused. Step ${id}: ${problem}`);
  }
  const collector = await EvidenceCollector.of(context);
  const lines: string[] = [];
  for (const { id, check } of steps) {
    const evidence = await collector.atStart(collector.prepare(check, "plan"));
    const cause = evidence.obstacles ? " because of the sandbox, so it cannot show your work" : "";
    lines.push(`${id}: ${evidence.passed ? "passes" : `fails (${evidence.actual})${cause}`}`);
  }
  collector.ledger = amend(collector.ledger, { root: merkleRoot(steps, digest), ...plan });
  // A rejection has told the agent what was thrown away, so this plan is its answer to that.
  if (context.draft.state.rejections > 0) delete collector.ledger.hasDiscardedWork;
  await collector.save();
  const when = changesFiles(task) ? "On the starting files, with none of your tests yet" : "At the start";
  return toolAnswer(`The plan is committed. ${when}:\n${lines.join("\n")}`);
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

  const lines: (string | { id: string; evidence: Evidence })[] = [];
  const pictures: Buffer[] = [];
  let isError = false;
  for (const { id, check } of plan.steps.filter((step) => wanted.includes(step.id))) {
    const subject = collector.prepare(check, "plan");
    const { tree } = context.draft;
    const action = await collector.actionOf(subject);
    const evidence = action?.passed ? action : await collector.collect(subject, { tree }, { again: true });
    const isFlaky = collector.isFlaky(subject, tree);
    isError ||= !evidence.passed || isFlaky;
    lines.push({ id, evidence });
    pictures.push(...(await picturesIn(context, evidence)));
    if (action?.passed)
      lines.push("It has acted on the outside world, so that record stands and it was not run again.");
    if (isFlaky) lines.push("It has both passed and failed on these files, so it is flaky and proves nothing.");
    else if (evidence.passed && evidence.report)
      lines.push(
        ...(await describeOldSource({ collector, subject, start: await collector.atStart(subject), end: evidence })),
      );
  }
  collector.ledger.proved = [...new Set([...collector.ledger.proved, ...wanted])];
  await collector.save();
  const report = (maxOutputLength: number) =>
    lines
      .map((line) =>
        typeof line === "string" ? line : `${line.id}: ${describeEvidence(line.evidence, maxOutputLength)}`,
      )
      .join("\n");
  const [text, whole] = [clip(report(6000), MAX_RESULT_LENGTH), report(Infinity)];
  return { text, uncut: text === whole ? undefined : whole, isError, pictures };
}

/** Only of a plan's checks, which never run with the hidden tests. */
async function picturesIn({ store, draft }: StepContext, { artifacts = [] }: Evidence): Promise<Buffer[]> {
  const images = artifacts.filter(({ mediaType }) => mediaType === "image/png");
  if (images.length > 0) await draft.batch.flush();
  return Promise.all(images.map(({ hash }) => store.blobs.read(hash)));
}

async function describeOldSource(trial: Trial): Promise<string[]> {
  const { mended, newAndPassing, needsOnlyFiles } = await tryOldSource(trial, await sortChanges(trial));
  const failed = mended.filter(({ age }) => age !== "old").flatMap(({ names }) => names);
  return [
    ...(failed.length > 0 ? [`These fail on the old code, so they show your change: ${listNames(failed)}.`] : []),
    ...(newAndPassing.length > 0
      ? [`These new tests pass on the old code too, so they show no change: ${listNames(newAndPassing)}.`]
      : []),
    ...(needsOnlyFiles ? [NEEDS_ONLY_FILES] : []),
  ];
}

const Claim = fields({
  summary: z.string().describe("What you did and what is left, or the answer to a question."),
  /** The model is shown the task's own schema for it, and that is what it must fit. */
  output: z.unknown().optional(),
  stillFailing: z.array(z.string()).optional().describe("Tests that failed at the start and still do."),
});
type Claim = z.infer<typeof Claim>;

export const finishTool = tool({
  name: FINISH,
  description: "Hand in the work, to be verified. If it is rejected you are told why, and have a few more attempts.",
  isOfGate: true,
  input: Claim,
  run: verify,
});

export const giveUpTool = tool({
  name: "give_up",
  description: "End with no claim of success, if the task cannot be done. Your changes are kept.",
  isOfGate: true,
  input: fields({ reason: z.string() }),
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
    // With no agent, nobody has claimed that a test which failed at the start passes now.
    results: await verifyChecks(context, collector, task.change ? "failing" : claim.stillFailing),
    expectChange: task.expectChange,
    filesChanged: Boolean(state.shared?.written.length) || (await filesDiffer(store, state.baseline, tree)),
    outputProblem: outputProblem(task, claim),
  });
  const output = claim.output === undefined ? undefined : await batch.putJson(claim.output);
  collector.ledger.output = output;
  await collector.save();
  const isFinal = verdict.passed || (await asksOwner(context, verdict, claim));
  const ending = {
    status: verdict.status,
    summary: clip(claim.summary, 100_000),
    output: verdict.passed ? output : undefined,
  };
  draft.emit({ type: "judged", verdict: await batch.putJson(verdict), isFinal, ending });
  const attemptsLeft = state.limits.attempts - draft.state.rejections;
  const text = draft.state.ending ? describeVerdict(verdict) : rejectionPrompt(task, verdict, attemptsLeft);
  return { text: clip(text, MAX_RESULT_LENGTH), isError: !verdict.passed, verdict };
}

async function verifyChecks(
  context: StepContext,
  collector: EvidenceCollector,
  disclosed: "failing" | string[] | undefined,
): Promise<CheckResult[]> {
  const task = await context.draft.task();
  const given = (task.checks ?? []).map((check, index) => ({ id: `check-${index + 1}`, check }));
  const checks = { owner: [...given, ...(await requiredChecks(context))], plan: collector.ledger.plan?.steps ?? [] };
  const results: CheckResult[] = [];
  for (const source of ["owner", "plan"] as const) {
    for (const { id, check } of checks[source]) {
      const result = await verifyCheck(collector, { id, subject: collector.prepare(check, source), disclosed });
      results.push(creditedToRun(context, check, result));
    }
  }
  return results;
}

/** The agent asks for the owner's decision by owning up to each fault, or by finishing twice on the same files. */
async function asksOwner({ store, draft }: StepContext, verdict: Verdict, { summary }: Claim): Promise<boolean> {
  const isDisclosed = ({ status, tampering }: CheckResult) =>
    status !== "TESTS_CHANGED" || tampering?.paths.some((path) => summary.includes(posix.basename(path)));
  if (verdict.status === "needs_review" && verdict.checks.every(isDisclosed)) return true;
  const last = draft.state.verdict;
  if (last === null || !isAcceptable(verdict)) return false;
  const earlier = await store.blobs.readJson(last, Verdict);
  return isAcceptable(earlier) && !(await filesDiffer(store, earlier.tree, verdict.tree));
}

function outputProblem(task: Task, { output }: Claim): string | undefined {
  if (task.output === undefined) return undefined;
  return output === undefined ? "no output was given" : compileSchema(task.output, "output")(output);
}
