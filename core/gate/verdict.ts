import { z } from "zod";
import { Hash } from "../json.ts";
import { plural } from "../text.ts";
import { describeCheck } from "./check.ts";
import { type Ledger, PlanStep } from "./plan.ts";

export const CheckStatus = z.enum([
  "VERIFIED",
  "FABRICATION_DETECTED",
  "TAMPERED",
  "FLAKY",
  "MISSING_PROOF",
  "NO_EVIDENCE",
  "INVALID_OUTPUT",
]);
export type CheckStatus = z.infer<typeof CheckStatus>;

/** How the protected paths differ from the start. */
export const Tampering = z.object({ paths: z.array(z.string()), diff: z.string() });
export type Tampering = z.infer<typeof Tampering>;

export const CheckResult = z.object({
  id: z.string(),
  source: z.enum(["owner", "plan"]),
  description: z.string(),
  status: CheckStatus,
  expected: z.string(),
  actual: z.string(),
  /** Absent for a check that cannot be repeated. */
  atStart: z.enum(["passed", "failed", "flaky"]).optional(),
  /** It acted on the outside world, so it is judged on its record. */
  irreversible: z.boolean().optional(),
  /** It is flaky, but passed within the retries that the owner allows. */
  tolerated: z.boolean().optional(),
  /** What the result rests on, and what it leaves open. */
  notes: z.array(z.string()).optional(),
  tampering: Tampering.optional(),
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
  /** Whether the run changed a file or the outside world. */
  changed: z.boolean(),
  /** Who accepted the changes to protected paths. */
  accepted: z.object({ by: z.string(), paths: z.array(z.string()) }).optional(),
});
export type Verdict = z.infer<typeof Verdict>;

interface Claim {
  tree: Hash;
  ledger: Pick<Ledger, "plan" | "withdrawn">;
  results: CheckResult[];
  filesChanged: boolean;
  /** How the output breaks the task's schema, if it does. */
  outputProblem: string | undefined;
}

/** The whole decision. No model takes part in it, and nothing that a model said is an input. */
export function judge({ tree, ledger, results, filesChanged, outputProblem }: Claim): Verdict {
  const checks = [...results];
  const isShown = results.some(showsChange);
  // Tampering that the owner may yet accept must not hide a lack of evidence.
  if (filesChanged && !isShown && results.every((result) => stands(result) || result.status === "TAMPERED"))
    checks.push(NO_EVIDENCE);
  if (outputProblem !== undefined) checks.push({ ...INVALID_OUTPUT, actual: outputProblem });
  const { plan, withdrawn } = ledger;
  return conclude({ tree, plan: plan?.root ?? null, checks, withdrawn, changed: filesChanged || isShown });
}

/** Whether the owner's acceptance is all that the verdict lacks. */
export function isOnlyTampered({ passed, checks }: Verdict): boolean {
  return !passed && checks.every((result) => stands(result) || result.status === "TAMPERED");
}

export function withTamperingAccepted(verdict: Verdict, by: string): Verdict & Required<Pick<Verdict, "accepted">> {
  const tampered = verdict.checks.filter(({ status }) => status === "TAMPERED");
  const accepted = { by, paths: [...new Set(tampered.flatMap(({ tampering }) => tampering?.paths ?? []))] };
  const checks = verdict.checks.map((result): CheckResult => {
    const { output: _, ...rest } = result;
    return tampered.includes(result) ? { ...rest, status: "VERIFIED" } : result;
  });
  return { ...conclude({ ...verdict, checks, accepted }), accepted };
}

function stands({ status, tolerated }: CheckResult): boolean {
  return status === "VERIFIED" || (status === "FLAKY" && tolerated === true);
}

function showsChange({ status, atStart, irreversible, source }: CheckResult): boolean {
  const passes = status === "VERIFIED" || status === "TAMPERED";
  // What an owner's check does to the outside world is not the agent's work.
  return passes && (atStart === "failed" || (irreversible === true && source === "plan"));
}

function conclude(facts: Omit<Verdict, "passed" | "status" | "summary">): Verdict {
  const { checks, changed, accepted } = facts;
  const verified = checks.filter(({ status }) => status === "VERIFIED");
  const owners = verified.filter(({ source }) => source === "owner");
  const verdict = (status: Verdict["status"], ...sentences: (string | false | undefined)[]): Verdict => {
    return { ...facts, passed: status !== "rejected", status, summary: sentences.filter(Boolean).join(" ") };
  };
  const tally = `${verified.length} of ${plural(checks.length, "artifact")} verified`;
  const faults = [...new Set(checks.filter((result) => !stands(result)).map(({ status }) => status))];

  if (faults.length > 0) return verdict("rejected", `${tally}: ${faults.join(", ")}.`);
  if (!changed) return verdict("unchanged", "No file changed.", checks.length > 0 && `${tally}.`);
  if (owners.length === 0) return verdict("self_checked", `${tally}, all of them the agent's own.`);
  return verdict(
    "verified",
    !owners.some(showsChange) && "Only the agent's own checks show a change.",
    `${tally}, ${owners.length} of them the owner's.`,
    accepted && `Changes to ${plural(accepted.paths.length, "protected path")} were accepted by ${accepted.by}.`,
  );
}

const NO_EVIDENCE: CheckResult = {
  id: "change",
  source: "plan",
  description: "evidence of the change",
  status: "NO_EVIDENCE",
  expected: "a check that failed at the start and passes now",
  actual: "there is none",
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
  const withdrawn = verdict.withdrawn.map(({ id, check }) => `Withdrawn from the plan: ${id}: ${describeCheck(check)}`);
  return [`${verdict.status}: ${verdict.summary}`, ...verdict.checks.flatMap(describeResult), ...withdrawn].join("\n");
}

function describeResult(result: CheckResult): string[] {
  const { id, source, description, status, expected, actual, notes = [], tampering, output } = result;
  const failed = status !== "VERIFIED";
  return [
    `${status} ${id} (${source}): ${description}`,
    ...(failed ? [`  expected: ${expected}`, `  actual: ${actual}`] : []),
    ...notes.map((note) => `  ${note}`),
    ...(failed && tampering ? [`  changes to protected paths:\n${tampering.diff.trimEnd()}`] : []),
    ...(output ? [`  output:\n${output.trimEnd()}`] : []),
  ];
}
