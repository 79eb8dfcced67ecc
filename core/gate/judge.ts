import type { Hash } from "../json.ts";
import { plural } from "../text.ts";
import type { Ledger } from "./plan.ts";
import { summarise } from "./summary.ts";
import { couldStand, isForReview, mayBeAccepted, showsChange, stands } from "./standing.ts";
import type { CheckResult, Verdict } from "./verdict.ts";

interface Claim {
  tree: Hash;
  ledger: Pick<Ledger, "plan" | "withdrawn" | "hasDiscardedWork">;
  results: CheckResult[];
  filesChanged: boolean;
  /** The owner demands that some check shows a change. */
  expectChange?: boolean;
  /** How the output breaks the task's schema, if it does. */
  outputProblem: string | undefined;
}

/** The whole decision. No model takes part in it. */
export function judge(claim: Claim): Verdict {
  const { tree, ledger, results, filesChanged, outputProblem } = claim;
  const checks = [...results];
  const isShown = results.some(showsChange);
  // A fault that the owner may yet accept must not hide a lack of evidence.
  const lack = isShown || !results.every(couldStand) ? undefined : lackOfEvidence(claim);
  if (lack)
    checks.push({
      id: "change",
      source: "plan",
      description: "evidence of the change",
      status: "NO_EVIDENCE",
      ...lack,
    });
  if (outputProblem !== undefined) checks.push({ ...INVALID_OUTPUT, actual: outputProblem });
  const { plan, withdrawn } = ledger;
  return conclude({ tree, plan: plan?.root ?? null, checks, withdrawn, changed: filesChanged || isShown });
}

/** Why a run in which no check shows a change may not pass, if it may not. */
function lackOfEvidence(claim: Claim): Pick<CheckResult, "expected" | "actual"> | undefined {
  const { ledger, results, filesChanged, expectChange } = claim;
  if (!filesChanged && ledger.hasDiscardedWork)
    return {
      expected: "the changes that the agent made",
      actual: "the agent's changes came before a plan, and were thrown away",
    };
  const expected = "a check that fails on the old code and passes now";
  if (expectChange || ledger.plan?.changesBehaviour) {
    const demand = expectChange
      ? "the owner expects a change, and no check shows one"
      : "the plan says that behaviour changes, and no check shows a change";
    const count = Math.max(0, ...results.map(({ tests }) => tests?.newAndPassing ?? 0));
    const reason = count > 0 ? `: the old code passes the ${plural(count, "new test")} too` : "";
    return { expected, actual: demand + reason };
  }
  // An agent's check that passes either way may be `true`. Only tests say that nothing has broken.
  const guards = ({ source, status, tests }: CheckResult) => status !== "FLAKY" && (source === "owner" || tests);
  if (!filesChanged || results.some(guards)) return undefined;
  return { expected: `${expected}, or tests that pass`, actual: "files changed, and no check says anything of them" };
}

export function withAcceptance(verdict: Verdict, by: string): Verdict & Required<Pick<Verdict, "accepted">> {
  const faults = verdict.checks.filter(mayBeAccepted);
  const accepted = { by, paths: [...new Set(faults.flatMap(({ tampering }) => tampering?.paths ?? []))] };
  const checks = verdict.checks.map((result): CheckResult => {
    const { output: _, ...rest } = result;
    return faults.includes(result) ? { ...rest, status: "VERIFIED" } : result;
  });
  return { ...conclude({ ...verdict, checks, accepted }), accepted };
}

function conclude(facts: Omit<Verdict, "passed" | "status" | "summary">): Verdict {
  const faults = facts.checks.filter((result) => !stands(result));
  const status = statusOf(facts, faults);
  const summary = summarise({ ...facts, status, faults, showing: facts.checks.filter(showsChange) });
  return { ...facts, passed: faults.length === 0, status, summary };
}

function statusOf({ checks, changed }: Pick<Verdict, "checks" | "changed">, faults: CheckResult[]): Verdict["status"] {
  if (faults.length > 0) return faults.every(isForReview) ? "needs_review" : "rejected";
  if (!changed) return "unchanged";
  const owners = checks.filter(({ source, status }) => source === "owner" && status === "VERIFIED");
  if (owners.length === 0) return "self_checked";
  return owners.some(showsChange) ? "verified" : "no_regression";
}

const INVALID_OUTPUT: Omit<CheckResult, "actual"> = {
  id: "output",
  source: "owner",
  description: "the output",
  status: "INVALID_OUTPUT",
  expected: "a value that fits the task's schema",
};
