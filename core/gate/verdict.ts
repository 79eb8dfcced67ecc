import { z } from "zod";
import { Hash } from "../json.ts";
import { describeCheck } from "./check.ts";
import { PlanStep } from "./plan.ts";

export const CheckStatus = z.enum([
  "VERIFIED",
  "FABRICATION_DETECTED",
  "TAMPERED",
  "TESTS_CHANGED",
  "STILL_FAILING",
  "FLAKY",
  "MISSING_PROOF",
  "NO_EVIDENCE",
  "INVALID_OUTPUT",
]);
export type CheckStatus = z.infer<typeof CheckStatus>;

/** How the protected paths differ from the start. */
export const Tampering = z.object({ paths: z.array(z.string()), diff: z.string() });
export type Tampering = z.infer<typeof Tampering>;

/** Tests that fail on the old source in one way, and pass now. */
export const MendedTests = z.object({
  /** What the run did to them. */
  age: z.enum(["new", "changed", "old"]),
  /** `assertion` stands for any failure of a test that ran, an exception too. */
  failure: z.enum(["assertion", "load"]),
  count: z.number(),
  /** The first few. None for hidden tests. */
  names: z.array(z.string()),
});
export type MendedTests = z.infer<typeof MendedTests>;

export const CheckResult = z.object({
  id: z.string(),
  source: z.enum(["owner", "plan"]),
  description: z.string(),
  status: CheckStatus,
  expected: z.string(),
  actual: z.string(),
  /** Absent for a check that cannot be repeated. */
  atStart: z.enum(["passed", "failed", "flaky"]).optional(),
  /** It fails on the old source with the new tests. Where a stored verdict lacks this, `atStart` says it. */
  failedBefore: z.boolean().optional(),
  /** What the tests that pass now did before. Absent if it names none. */
  tests: z
    .object({
      mended: z.array(MendedTests),
      oldAndPassing: z.number(),
      newAndPassing: z.number(),
      /** New, and not there on the old source. */
      untried: z.number().optional(),
    })
    .optional(),
  /** It failed before because its tests did not load, and none of them can be named. */
  wasUnloaded: z.boolean().optional(),
  /** For a command: it names no tests, or none of them accounts for its failure before. */
  restsOnExitCode: z.boolean().optional(),
  /** For a command of the owner's: it failed when its assertions were made false. */
  hasControl: z.boolean().optional(),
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
  status: z.enum(["verified", "no_regression", "self_checked", "unchanged", "needs_review", "rejected"]),
  summary: z.string(),
  tree: Hash,
  /** The Merkle root of the plan. */
  plan: Hash.nullable(),
  checks: z.array(CheckResult),
  withdrawn: z.array(PlanStep),
  /** Whether the run changed a file or the outside world. */
  changed: z.boolean(),
  /** Who accepted its faults, and the protected paths that had changed. */
  accepted: z.object({ by: z.string(), paths: z.array(z.string()) }).optional(),
});
export type Verdict = z.infer<typeof Verdict>;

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
