import { type CheckResult, describeVerdict, isOnlyTampered, judge, Verdict } from "../../core/gate/verdict.ts";
import type { ContentOf } from "../../core/run/step.ts";
import type { ToolArguments } from "../../core/run/tool-call.ts";
import { rejectionPrompt } from "../../core/task/prompt.ts";
import type { Task } from "../../core/task/task.ts";
import { clip } from "../../core/text.ts";
import { compileSchema } from "../../store/json-schema.ts";
import { creditedToRun, requiredChecks } from "../shared-state/gate.ts";
import type { Attempt } from "../step/context.ts";
import { MAX_RESULT_LENGTH } from "../tools/bash.ts";
import { filesDiffer } from "./changes.ts";
import { examine, type Inquiry } from "./examine.ts";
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
    results: await examineAll({ attempt, task, witness }),
    filesChanged: Boolean(state.shared?.written.length) || (await filesDiffer(runtime.store, state.baseline, tree)),
    outputProblem: outputProblem(task, claim),
  });
  const output = claim.output === undefined ? undefined : await batch.putJson(claim.output);
  witness.ledger.output = output;
  await witness.save();
  const isFinal = verdict.passed || (await asksOwner(attempt, verdict));
  state.verdict = await batch.putJson(verdict);

  const attemptsLeft = isFinal ? 0 : state.limits.attempts - ++state.rejections;
  if (attemptsLeft <= 0) {
    state.ending = {
      status: verdict.status,
      summary: clip(claim.summary, 100_000),
      output: verdict.passed ? output : undefined,
    };
  }
  const text = attemptsLeft > 0 ? rejectionPrompt(verdict, attemptsLeft) : describeVerdict(verdict);
  return { text: clip(text, MAX_RESULT_LENGTH), isError: !verdict.passed, verdict };
}

async function examineAll(inquiry: Inquiry): Promise<CheckResult[]> {
  const { task, witness } = inquiry;
  const questions = [
    ...(task.checks ?? []).map((check, index) => ({ id: `check-${index + 1}`, source: "owner" as const, check })),
    ...(await requiredChecks(inquiry.attempt)),
    ...(witness.ledger.plan?.steps ?? []).map(({ id, check }) => ({ id, source: "plan" as const, check })),
  ];
  const results: CheckResult[] = [];
  for (const question of questions)
    results.push(creditedToRun(inquiry.attempt, question.check, await examine(inquiry, question)));
  return results;
}

/** Finishing twice on files that only the owner can pass is the agent's way to ask for that. */
async function asksOwner({ runtime, draft }: Attempt, verdict: Verdict): Promise<boolean> {
  const last = draft.state.verdict;
  if (last === null || !isOnlyTampered(verdict)) return false;
  const earlier = await runtime.store.blobs.readJson(last, Verdict);
  return isOnlyTampered(earlier) && !(await filesDiffer(runtime.store, earlier.tree, verdict.tree));
}

function outputProblem(task: Task, { output }: ToolArguments<"finish">): string | undefined {
  if (task.output === undefined) return undefined;
  return output === undefined ? "no output was given" : compileSchema(task.output, "output")(output);
}
