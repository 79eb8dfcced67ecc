import { rejectionPrompt } from "../../core/prompt.ts";
import type { ContentOf } from "../../core/step.ts";
import type { Task } from "../../core/task.ts";
import { clip } from "../../core/text.ts";
import type { ToolArguments } from "../../core/tools.ts";
import { describeVerdict, type Finding, judge } from "../../core/verdict.ts";
import { compileSchema } from "../../store/json-schema.ts";
import type { Attempt } from "../steps/attempt.ts";
import { MAX_RESULT_LENGTH } from "../tools/bash.ts";
import { filesDiffer } from "./changes.ts";
import { Witness } from "./witness.ts";

/** Judges the claim that the work is done, and either ends the run or sends the agent back. */
export async function verify(
  attempt: Attempt,
  claim: ToolArguments<"finish">,
): Promise<ContentOf<"verify">["outcome"]> {
  const { draft, runtime } = attempt;
  const { state, tree, batch } = draft;
  const task = await draft.task();
  const witness = await Witness.of(attempt);
  const verdict = judge({
    tree,
    ledger: witness.ledger,
    findings: await findingsOf(witness, task),
    filesChanged: await filesDiffer(runtime.store, state.baseline, tree),
    outputProblem: outputProblem(task, claim),
  });
  await witness.save();
  state.verdict = await batch.putJson(verdict);

  const attemptsLeft = verdict.passed ? 0 : state.limits.attempts - ++state.rejections;
  if (attemptsLeft <= 0) {
    const output = verdict.passed && claim.output !== undefined ? await batch.putJson(claim.output) : undefined;
    state.ending = { status: verdict.status, summary: clip(claim.summary, 100_000), output };
  }
  const text = attemptsLeft > 0 ? rejectionPrompt(verdict, attemptsLeft) : describeVerdict(verdict);
  return { text: clip(text, MAX_RESULT_LENGTH), isError: !verdict.passed, verdict };
}

async function findingsOf(witness: Witness, task: Task): Promise<Finding[]> {
  const { plan, proved } = witness.ledger;
  const claims = [
    ...(task.checks ?? []).map((check, index) => ({ id: `check-${index + 1}`, source: "owner" as const, check })),
    ...(plan?.steps ?? []).map(({ id, check }) => ({ id, source: "plan" as const, check })),
  ];
  const findings: Finding[] = [];
  for (const claim of claims) {
    const atStart = await witness.atStart(claim);
    const isJudged = claim.source === "owner" || proved.includes(claim.id);
    findings.push({ ...claim, atStart, atEnd: isJudged ? await witness.now(claim) : undefined });
  }
  return findings;
}

function outputProblem(task: Task, { output }: ToolArguments<"finish">): string | undefined {
  if (task.output === undefined) return undefined;
  return output === undefined ? "no output was given" : compileSchema(task.output, "output")(output);
}
