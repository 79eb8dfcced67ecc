import { z } from "zod";
import { oneLine, plural } from "../text.ts";

export const TestOutcome = z.enum(["passed", "failed", "skipped"]);
export type TestOutcome = z.infer<typeof TestOutcome>;

/** Tests that share a name each have an entry. `file` is the file, module or package, where the runner tells it. */
export const TestResult = z.object({ name: z.string(), outcome: TestOutcome, file: z.string().optional() });
export type TestResult = z.infer<typeof TestResult>;

export const TestReport = z.object({
  tests: z.array(TestResult),
  /** Files or packages that failed to load or to build. They are not tests. */
  unloaded: z.array(z.string()),
});
export type TestReport = z.infer<typeof TestReport>;

export const NO_TESTS: TestReport = { tests: [], unloaded: [] };

/** Says whether a test, or a file that does not load, may fail. */
export type Tolerance = (name: string) => boolean;

/** A name stands for a test's whole name, or for its last parts: `adds` for `math.test.js > sums > adds`. */
export function toleranceOf(tolerate: "failing" | string[] = [], atStart?: TestReport): Tolerance {
  if (tolerate === "failing") {
    const failing = new Set(failuresOf(atStart));
    return (name) => failing.has(name);
  }
  return (name) =>
    tolerate.some((given) => name === given || [" > ", "::", "."].some((joint) => name.endsWith(joint + given)));
}

export function passesOf({ tests }: TestReport = NO_TESTS): TestResult[] {
  return tests.filter(({ outcome }) => outcome === "passed");
}

export function failuresOf({ tests, unloaded }: TestReport = NO_TESTS): string[] {
  return [...unloaded, ...tests.filter(({ outcome }) => outcome === "failed").map(({ name }) => name)];
}

/** A name may hold a time, a port, an address or an id. */
const GENERATED = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(0x|@)[\da-f]+|\b[\da-f]{8,}\b|\d+/gi;

/** One run's tests, and which of them are of interest. */
interface Side {
  report: TestReport;
  tests: TestResult[];
}

/** Those of `ours` with no partner among `theirs`. Names that only one run has may differ in their generated parts. */
function unpaired(ours: Side, theirs: Side, steady: string[]): TestResult[] {
  const keysAgainst = ({ report }: Side) => {
    const names = new Set([...namesOf(report.tests), ...steady]);
    return ({ name }: TestResult) => (names.has(name) ? `=${name}` : `~${name.replace(GENERATED, "0")}`);
  };
  const free = new Map<string, number>();
  for (const key of theirs.tests.map(keysAgainst(ours))) free.set(key, (free.get(key) ?? 0) + 1);
  const keyOf = keysAgainst(theirs);
  return ours.tests.filter((test) => {
    const count = free.get(keyOf(test)) ?? 0;
    free.set(keyOf(test), count - 1);
    return count <= 0;
  });
}

/** Those of an earlier run's `tests` that are not reported as passed now. `steady` names are known not to be generated. */
export function notPassing(
  tests: TestResult[],
  earlier: TestReport,
  now: TestReport,
  steady: string[] = [],
): TestResult[] {
  return unpaired({ report: earlier, tests }, { report: now, tests: passesOf(now) }, steady);
}

/** The tests that pass now, and that an earlier run did not report at all. */
export function newTests(earlier: TestReport, now: TestReport, steady: string[] = []): TestResult[] {
  return unpaired({ report: now, tests: passesOf(now) }, { report: earlier, tests: earlier.tests }, steady);
}

/** The tests that ran at the start and are not reported as passed now, and the files that still report none. */
export function lostTests(
  atStart: TestReport,
  now: TestReport,
  isTolerated: Tolerance,
  steady: string[] = [],
): string[] {
  // Of two tests with one name, the one that passed must go on passing even if the other is tolerated.
  const alsoFailed = new Set(failuresOf(atStart));
  const isDue = ({ name, outcome }: TestResult) =>
    outcome !== "skipped" && (!isTolerated(name) || (outcome === "passed" && alsoFailed.has(name)));
  const reported = new Set(now.tests.map(({ name }) => name));
  const hasLoaded = (unloaded: string) =>
    passesOf(now).some(({ file, name }) =>
      file === undefined ? !reported.has(unloaded) : file.includes(unloaded) || name.startsWith(unloaded),
    );
  return [
    ...atStart.unloaded.filter((file) => !isTolerated(file) && !hasLoaded(file)),
    ...namesOf(notPassing(atStart.tests.filter(isDue), atStart, now, steady)),
  ];
}

export function namesOf(tests: TestResult[]): string[] {
  return tests.map(({ name }) => name);
}

/** Such as `3 tests passed, 1 failed`. */
export function countTests({ tests, unloaded }: TestReport): string {
  const count = (outcome: TestOutcome) => tests.filter((test) => test.outcome === outcome).length;
  return [
    `${plural(count("passed"), "test")} passed`,
    ...(["failed", "skipped"] as const).flatMap((outcome) =>
      count(outcome) > 0 ? `${count(outcome)} ${outcome}` : [],
    ),
    ...(unloaded.length > 0 ? [`${plural(unloaded.length, "file")} did not load`] : []),
  ].join(", ");
}

/** The first few. `count` is of all, where `names` has been cut already. */
export function listNames(names: string[], count = names.length): string {
  const shown = names.slice(0, 5).map((name) => JSON.stringify(oneLine(name, 200)));
  return shown.join(", ") + (count > shown.length ? ` and ${count - shown.length} more` : "");
}
