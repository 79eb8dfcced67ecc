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
type Tolerance = (name: string) => boolean;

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

/** The tests that ran at the start and are not reported as passed now, and the files that still report none. */
export function lostTests(atStart: TestReport, now: TestReport, isTolerated: Tolerance): string[] {
  const known = new Set(atStart.tests.map(({ name }) => name));
  const passed = passesOf(now);
  // A name may hold a time, a port or an address, so a new name stands in for one that differs only in its numbers.
  const shape = (name: string) => `~${name.replace(/(0x|@)[0-9a-f]+|\d+/g, "0")}`;
  const unclaimed = new Map<string, number>();
  const add = (key: string, count: number) => unclaimed.set(key, (unclaimed.get(key) ?? 0) + count);
  for (const { name } of passed) add(known.has(name) ? `=${name}` : shape(name), 1);

  const reported = new Set(now.tests.map(({ name }) => name));
  const claim = (key: string) => (unclaimed.get(key) ?? 0) > 0 && add(key, -1);
  // Of two tests with one name, the one that passed must go on passing even if the other is tolerated.
  const alsoFailed = new Set(failuresOf(atStart));
  const isDue = ({ name, outcome }: TestResult) =>
    outcome !== "skipped" && (!isTolerated(name) || (outcome === "passed" && alsoFailed.has(name)));
  const tests = atStart.tests.filter(isDue).filter(({ name }) => !claim(reported.has(name) ? `=${name}` : shape(name)));

  const hasLoaded = (unloaded: string) =>
    passed.some(({ file, name }) =>
      file === undefined ? !reported.has(unloaded) : file.includes(unloaded) || name.startsWith(unloaded),
    );
  return [
    ...atStart.unloaded.filter((file) => !isTolerated(file) && !hasLoaded(file)),
    ...tests.map(({ name }) => name),
  ];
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

export function listNames(names: string[]): string {
  const shown = names.slice(0, 5).map((name) => JSON.stringify(oneLine(name, 200)));
  return shown.join(", ") + (names.length > shown.length ? ` and ${names.length - shown.length} more` : "");
}
