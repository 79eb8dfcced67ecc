import { z } from "zod";
import { type Check, describeCheck, type Evidence, expectationOf } from "./check.ts";
import { Hash } from "./json.ts";
import { type Ledger, PlanStep } from "./plan.ts";
import { clip } from "./text.ts";

const CheckStatus = z.enum(["VERIFIED", "FABRICATION_DETECTED", "MISSING_PROOF", "NO_EVIDENCE", "INVALID_OUTPUT"]);

export const CheckResult = z.object({
  id: z.string(),
  source: z.enum(["owner", "plan"]),
  description: z.string(),
  status: CheckStatus,
  expected: z.string(),
  actual: z.string(),
  atStart: z.enum(["passed", "failed"]).optional(),
  /** The end of what a failed command printed. */
  output: z.string().optional(),
});
export type CheckResult = z.infer<typeof CheckResult>;

/** Says that these checks passed, or did not, on this exact tree, and no more. */
export const Verdict = z.object({
  passed: z.boolean(),
  status: z.enum(["verified", "self_checked", "unchanged", "rejected"]),
  summary: z.string(),
  tree: Hash,
  /** The Merkle root of the plan. */
  plan: Hash.nullable(),
  checks: z.array(CheckResult),
  withdrawn: z.array(PlanStep),
});
export type Verdict = z.infer<typeof Verdict>;

export interface Finding {
  id: string;
  source: CheckResult["source"];
  check: Check;
  atStart: Evidence;
  /** Undefined for a step of the plan that was never proved. */
  atEnd: Evidence | undefined;
}

export interface Claim {
  tree: Hash;
  ledger: Ledger;
  findings: Finding[];
  filesChanged: boolean;
  /** How the output breaks the task's schema, if it does. */
  outputProblem: string | undefined;
}

const OUTPUT_EXCERPT_LENGTH = 4000;

/** The whole decision. No model takes part in it, and nothing that a model said is an input. */
export function judge({ tree, ledger, findings, filesChanged, outputProblem }: Claim): Verdict {
  const checks = findings.map(resultOf);
  const mended = checks.filter(({ status, atStart }) => status === "VERIFIED" && atStart === "failed");
  if (filesChanged && mended.length === 0 && checks.every(({ status }) => status === "VERIFIED"))
    checks.push(NO_EVIDENCE);
  if (outputProblem !== undefined) checks.push({ ...INVALID_OUTPUT, actual: outputProblem });

  const failed = checks.filter(({ status }) => status !== "VERIFIED");
  const owners = checks.filter(({ source }) => source === "owner");
  const verdict = (status: Verdict["status"], summary: string): Verdict => {
    const { plan, withdrawn } = ledger;
    return { passed: failed.length === 0, status, summary, tree, plan: plan?.root ?? null, checks, withdrawn };
  };
  const tally = `${checks.length} of ${checks.length} checks passed`;

  if (failed.length > 0) return verdict("rejected", `${failed.length} of ${checks.length} checks failed.`);
  if (!filesChanged) return verdict("unchanged", checks.length > 0 ? `No file changed. ${tally}.` : "No file changed.");
  if (owners.length === 0) return verdict("self_checked", `${tally}, all of them the agent's own.`);
  const caveat = mended.some(({ source }) => source === "owner") ? "" : "Only the agent's own checks show a change. ";
  return verdict("verified", `${caveat}${tally}, ${owners.length} of them the owner's.`);
}

function resultOf({ id, source, check, atStart, atEnd }: Finding): CheckResult {
  return {
    id,
    source,
    description: describeCheck(check),
    status: atEnd === undefined ? "MISSING_PROOF" : atEnd.passed ? "VERIFIED" : "FABRICATION_DETECTED",
    expected: expectationOf(check),
    actual: atEnd?.actual ?? "never proved",
    atStart: atStart.passed ? "passed" : "failed",
    ...(atEnd?.output && !atEnd.passed ? { output: clip(atEnd.output, OUTPUT_EXCERPT_LENGTH) } : {}),
  };
}

const NO_EVIDENCE: CheckResult = {
  id: "change",
  source: "plan",
  description: "evidence of the change",
  status: "NO_EVIDENCE",
  expected: "a check that failed at the start and passes now",
  actual: "every check already passed at the start",
};

const INVALID_OUTPUT: Omit<CheckResult, "actual"> = {
  id: "output",
  source: "owner",
  description: "the output",
  status: "INVALID_OUTPUT",
  expected: "a value that fits the task's schema",
};

/** Plain text, for the agent and for a commit message. */
export function describeVerdict(verdict: Verdict): string {
  const lines = verdict.checks.map(({ id, source, description, status, expected, actual, output }) => {
    const detail = status === "VERIFIED" ? "" : `\n  expected: ${expected}\n  actual: ${actual}`;
    return `${status} ${id} (${source}): ${description}${detail}${output ? `\n  output:\n${output.trimEnd()}` : ""}`;
  });
  const withdrawn = verdict.withdrawn.map(({ id, check }) => `Withdrawn from the plan: ${id}: ${describeCheck(check)}`);
  return [`${verdict.status}: ${verdict.summary}`, ...lines, ...withdrawn].join("\n");
}
