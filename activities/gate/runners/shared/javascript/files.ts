import type { TestReport, TestResult } from "../../../../../core/gate/test-results.ts";

/** node:test gives a file a result of its own when the file reports no test, or dies. */
export function withFilesApart(results: TestResult[]): TestReport {
  const isUnloaded = ({ name, outcome }: TestResult) => outcome === "failed" && /^(\/.*|\S+)\.[cm]?[jt]sx?$/.test(name);
  return {
    tests: results.filter((result) => !isUnloaded(result)),
    unloaded: results.filter(isUnloaded).map(({ name }) => name),
  };
}
