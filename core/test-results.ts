import { z } from "zod";

export const TestOutcome = z.enum(["passed", "failed", "skipped"]);
export type TestOutcome = z.infer<typeof TestOutcome>;

/** Tests that share a name each have an entry. */
export const TestResult = z.object({ name: z.string(), outcome: TestOutcome });
export type TestResult = z.infer<typeof TestResult>;

export const TestReport = z.object({
  tests: z.array(TestResult),
  /** Files or packages that failed to load or to build. They are not tests. */
  unloaded: z.array(z.string()),
});
export type TestReport = z.infer<typeof TestReport>;

/** What a command's evidence holds besides its exit code and output. */
export const TEST_EVIDENCE_FIELDS = {
  /** Absent where no test runner's report could be read. */
  report: TestReport.optional(),
};
