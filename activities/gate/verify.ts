import { z } from "zod";
import { type CheckResult, describeVerdict, isOnlyTampered, judge, Verdict } from "../../core/gate/verdict.ts";
import { fields } from "../../core/parse.ts";
import type { ContentOf } from "../../core/run/step.ts";
import { FINISH, MAX_RESULT_LENGTH, toolAnswer } from "../../core/run/tool-call.ts";
import { rejectionPrompt } from "../../core/task/prompt.ts";
import type { Task } from "../../core/task/task.ts";
import { clip } from "../../core/text.ts";
import { compileSchema } from "../../store/json-schema.ts";
import { filesDiffer } from "../../store/trace/comparison.ts";
import { creditedToRun, requiredChecks } from "../shared-state/gate.ts";
import type { StepContext } from "../step/context.ts";
import { tool } from "../step/tool.ts";
import { EvidenceCollector } from "./collector.ts";
import { verifyCheck } from "./verify-check.ts";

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
    results: await verifyChecks(context, collector),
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

async function verifyChecks(context: StepContext, collector: EvidenceCollector): Promise<CheckResult[]> {
  const given = ((await context.draft.task()).checks ?? []).map((check, index) => ({
    id: `check-${index + 1}`,
    check,
  }));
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
