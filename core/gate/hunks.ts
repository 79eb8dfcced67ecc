import { z } from "zod";
import type { CheckObservation } from "./observation.ts";
import { passesOf, type TestReport } from "./test-results.ts";

// Which lines does no test hold? Each hunk of a change is taken back alone, and the owner's checks run without it.

/**
 * - `unnoticed`: every check is as it was with the hunk.
 * - `noticed`: a test or a check fails without it.
 * - `timed_out`: a check hangs without it.
 * - `broken`: the code no longer builds or loads, which says nothing of the tests.
 * - `not_reached`: it was not tried.
 */
export const HunkOutcome = z.enum(["unnoticed", "noticed", "timed_out", "broken", "not_reached"]);
export type HunkOutcome = z.infer<typeof HunkOutcome>;

export const Hunk = z.object({
  path: z.string(),
  /** That of its file. */
  status: z.enum(["added", "modified", "deleted"]),
  /** Its first and last line in the new file. Absent for a file that is deleted or is not text. */
  lines: z.object({ first: z.number(), last: z.number() }).optional(),
  /** In unified form, from its `@@` line on. Empty for a file that is not text. */
  diff: z.string(),
  outcome: HunkOutcome,
  /** The check that failed or hung, and some of the tests that failed. Those of a check with hidden tests are not named. */
  noticedBy: z.object({ check: z.string(), tests: z.array(z.string()) }).optional(),
});
export type Hunk = z.infer<typeof Hunk>;

export const HunkReport = z.object({
  /** The step whose files were tried. */
  seq: z.number(),
  /** In the order of the diff. */
  hunks: z.array(Hunk),
  /** The files that have changed and have no hunk to try. `prose` is docs, pictures, comments and the like of `.github/`. */
  skipped: z.array(z.object({ path: z.string(), reason: z.enum(["test", "prose", "lock file"]) })),
  /** Limits of the result, such as a check that could not be used. */
  notes: z.array(z.string()),
  /** The time that there was for hunks, which is 0 if no check could be used, and the time that they took. */
  budgetMs: z.number(),
  durationMs: z.number(),
});
export type HunkReport = z.infer<typeof HunkReport>;

export const HunkProgress = z.object({ tried: z.number(), total: z.number() });
export type HunkProgress = z.infer<typeof HunkProgress>;

const BUDGET = { runs: 30, leastMs: 60_000, mostMs: 600_000 };

/** `checksMs` is how long the checks take once. */
export function defaultBudgetMs(checksMs: number): number {
  return Math.round(Math.min(Math.max(BUDGET.runs * checksMs, BUDGET.leastMs), BUDGET.mostMs));
}

/** After this long, a check counts as hung. */
export function hangsAfterMs(checkMs: number): number {
  return Math.round(3 * checkMs + 5000);
}

type Seen = Pick<CheckObservation, "passed" | "report">;

/** Whether a check could get worse without a hunk, given how it does with all of them. */
export function canNotice({ passed, report }: Seen): boolean {
  return passed || passesOf(report).length > 0;
}

/** Compares a check's run without a hunk with its run on the `whole` change. Tests that fail in both show nothing. */
export function outcomeOf(whole: Seen, without: Seen): { outcome: HunkOutcome; tests: string[] } {
  const [before, now] = [failedIn(whole.report), failedIn(without.report)];
  const passedBefore = new Set(passesOf(whole.report).map(({ name }) => name));
  // A name may differ from run to run, so one that is new counts only if more tests fail.
  const tests = now.filter((name) => !before.includes(name) && (passedBefore.has(name) || now.length > before.length));
  if (tests.length > 0 || now.length > before.length) return { outcome: "noticed", tests };
  const unloaded = ({ report }: Seen) => report?.unloaded.length ?? 0;
  const hasLostTests = without.report === undefined || (!without.passed && passesOf(without.report).length === 0);
  if (unloaded(without) > unloaded(whole) || (whole.report && hasLostTests)) return { outcome: "broken", tests };
  return { outcome: whole.passed && !without.passed ? "noticed" : "unnoticed", tests };
}

function failedIn(report: TestReport | undefined): string[] {
  return report?.tests.flatMap(({ name, outcome }) => (outcome === "failed" ? name : [])) ?? [];
}
