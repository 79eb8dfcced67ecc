import { type Evidence, isIrreversible, typeOf } from "../../core/gate/check.ts";
import {
  failuresOf,
  namesOf,
  newTests,
  NO_TESTS,
  notPassing,
  passesOf,
  type TestReport,
  type TestResult,
} from "../../core/gate/test-results.ts";
import type { MendedTests } from "../../core/gate/verdict.ts";
import type { TreeChange } from "../../core/tree.ts";
import { textOf } from "../../store/diff/lines.ts";
import type { Trial } from "./check-changes.ts";
import { lacksItsTests } from "./missing-tests.ts";
import { type Restoration, withSide } from "./protection/restore.ts";
import { shownPath } from "./protection/tampering.ts";
import { holderOf } from "./test-files.ts";

// The "before" of a check is the old source with the new tests. Only what fails there and passes now shows a change.

/** More old tests than this do not fail together by chance. */
const MAX_TRACED_TESTS = 50;

export interface Before {
  hasFailed: boolean;
  /** The tests that account for that, with all their names. Empty if only the check as a whole does. */
  mended: Omit<MendedTests, "count">[];
  /** No test does, but a file that loads now. */
  wasUnloaded?: boolean;
  /** New tests that pass on the old source too. */
  newAndPassing: string[];
}

interface TestFile {
  path: string;
  source: string;
}

const NOT_SHOWN: Before = { hasFailed: false, mended: [], newAndPassing: [] };

/** `trial.end` has passed, but for tests that may fail. */
export async function tryOldSource(trial: Trial, changes: Restoration): Promise<Before> {
  const { subject, start, end } = trial;
  const atStart = fromStart(trial);
  if (!hasNewBefore(trial, changes)) return atStart;
  const added = newTests(start.report ?? NO_TESTS, end.report ?? NO_TESTS);
  const old = atStart.mended.filter(({ failure }) => failure === "assertion");
  if (!changes.hasSource || (old.length > 0 && added.length === 0))
    return { hasFailed: old.length > 0, mended: old, newAndPassing: namesOf(added) };

  const files = await Promise.all(
    changes.tests.map(async (change) => ({
      path: shownPath(change),
      source: await textOf(subject.context.store, change.after),
    })),
  );
  const holdsTests = holderOf([...(start.report?.tests ?? []), ...(end.report?.tests ?? [])]);
  const hasFixtures = files.some(({ path, source }) => !holdsTests(path, source));
  const run = async (edits: TreeChange[], only?: string[]) => {
    const evidence = await runBefore(trial, edits, only);
    const found = compare(trial, evidence, { added, files: hasFixtures ? undefined : files });
    const { passed, report } = evidence;
    return { ...found, isExplained: report !== undefined && (passed || failuresOf(report).length > 0) };
  };

  // Where the rest of the suite has passed on the old source already, the changed files are all that is unknown.
  const only = !hasFixtures && (start.passed || old.length > 0) ? files.map(({ path }) => path) : undefined;
  let found = await run(changes.tests, only);
  // Leaving tests out can fail a check, as a floor on coverage does.
  if (only && !found.isExplained) found = await run(changes.tests);
  // New tests may only have lacked a package that they need.
  const hasRun = found.mended.some(({ failure }) => failure === "assertion");
  if (found.hasFailed && !hasRun && changes.dependencies.length > 0)
    found = await run([...changes.tests, ...changes.dependencies]);
  return { ...found, hasFailed: found.hasFailed || old.length > 0, mended: [...found.mended, ...old] };
}

/** Whether the new tests could make the old source fare otherwise than it did at the start. */
function hasNewBefore({ collector, subject, start, end }: Trial, { tests }: Restoration): boolean {
  const { check, command, source, task } = subject;
  if (tests.length === 0 || (source === "plan" && isIrreversible(end))) return false;
  if (command) return !(start.passed && tests.every(({ after }) => after === undefined));
  // That a test file exists is work enough, unless a change of behaviour has been promised.
  const isDemanded = task.expectChange || collector.ledger.plan?.changesBehaviour;
  return Boolean(isDemanded) && source === "plan" && typeOf(check).runsIn === "store" && !typeOf(check).sharedField;
}

/** What the starting files show by themselves. */
function fromStart({ collector, subject, start, end }: Trial): Before {
  // The agent's checks had no network at the start, so one that needs it failed there for that alone.
  const wasOffline = subject.source === "plan" && collector.isOfTreeAlone(start) && !collector.isOfTreeAlone(end);
  if (start.obstacles || collector.wasFlakyAtStart(subject) || (wasOffline && end.connections)) return NOT_SHOWN;
  if (lacksItsTests(start)) return NOT_SHOWN;
  const [earlier, now] = [start.report ?? NO_TESTS, end.report ?? NO_TESTS];
  const unloaded = loadedSince(earlier, now);
  const mended = groups([
    ["old", "assertion", mendedSince(earlier, now)],
    ["old", "load", newTests(earlier, now).filter((test) => isIn(test, unloaded))],
  ]);
  // An outside action may have mended the check itself.
  const hasFailed = mended.length > 0 || (!start.passed && end.passed && !isIrreversible(end));
  return { hasFailed, mended, wasUnloaded: unloaded.length > 0, newAndPassing: [] };
}

async function runBefore({ collector, subject, start, end }: Trial, edits: TreeChange[], only?: string[]) {
  const { store, draft } = subject.context;
  const tree = await withSide(store, draft.batch, draft.state.baseline, edits, "after");
  const mayConnect = subject.hasNetwork({ tree, isStart: true }) && ![start, end].some(isIrreversible);
  const isOffline = (subject.hasNetwork({ tree }) && !mayConnect) || undefined;
  return collector.collect(subject, { tree, isBefore: true, isOffline, only });
}

/** `files` are the changed tests, if nothing else that tests use has changed. */
function compare(
  trial: Trial,
  before: Evidence,
  { added, files }: { added: TestResult[]; files?: TestFile[] },
): Before {
  const { start, end } = trial;
  const [atStart, earlier, now] = [start.report ?? NO_TESTS, before.report ?? NO_TESTS, end.report ?? NO_TESTS];
  const isNew = isAmong(added);
  const newAndPassing = namesOf(passesOf(earlier).filter(isNew));
  if (wasObstructed(trial, before) || lacksItsTests(before)) return { ...NOT_SHOWN, newAndPassing };

  const failedAtStart = new Set(failuresOf(atStart));
  const mended = mendedSince(earlier, now).filter(({ name }) => !failedAtStart.has(name));
  const known = mended.filter((test) => !isNew(test));
  // The old source has passed an old test once. Unless that test has changed since, it failed by chance.
  const isChanged = (test: TestResult) => files?.some(({ path, source }) => holderOf([test])(path, source)) ?? true;
  const changed = known.length > MAX_TRACED_TESTS ? known : known.filter(isChanged);
  const unloaded = loadedSince(earlier, now).filter((file) => !start.obstacles || !failedAtStart.has(file));
  const missing = unloaded.length > 0 ? newTests(earlier, now).filter(isNew) : [];
  const neverLoaded = isAmong(
    lacksItsTests(start) ? [] : missing.filter((test) => isIn(test, loadedSince(atStart, now))),
  );
  const found = groups([
    ["new", "assertion", mended.filter(isNew)],
    ["changed", "assertion", changed],
    ["new", "load", missing.filter((test) => !neverLoaded(test))],
    ["old", "load", missing.filter(neverLoaded)],
  ]);
  const failsAsWhole = !before.passed && end.passed && !start.obstacles && failuresOf(earlier).length === 0;
  const hasFailed = found.length > 0 || unloaded.length > 0 || failsAsWhole;
  return { hasFailed, mended: found, wasUnloaded: unloaded.length > 0, newAndPassing };
}

/** It was refused something that the passing run had, or did not ask for. */
function wasObstructed({ end }: Trial, before: Evidence): boolean {
  const refusedIn = ({ connections = [] }: Evidence) =>
    connections.flatMap(({ host, port, refusal }) => (refusal === undefined ? [] : `${host}:${port}`));
  const harmless = new Set(refusedIn(end));
  return before.obstacles !== undefined || refusedIn(before).some((target) => !harmless.has(target));
}

function mendedSince(earlier: TestReport, now: TestReport): TestResult[] {
  const stillFailing = new Set(failuresOf(now));
  const failed = earlier.tests.filter(({ name, outcome }) => outcome === "failed" && !stillFailing.has(name));
  const gone = new Set(notPassing(failed, earlier, now));
  return failed.filter((test) => !gone.has(test));
}

function loadedSince(earlier: TestReport, now: TestReport): string[] {
  return earlier.unloaded.filter((file) => !now.unloaded.includes(file));
}

/** Where the runner does not tell a test's file, it may be in any. */
function isIn({ file, name }: TestResult, unloaded: string[]): boolean {
  return unloaded.some((each) => file === undefined || file.includes(each) || name.startsWith(each));
}

function isAmong(tests: TestResult[]): (test: TestResult) => boolean {
  const names = new Set(namesOf(tests));
  return ({ name }) => names.has(name);
}

function groups(all: [MendedTests["age"], MendedTests["failure"], TestResult[]][]): Before["mended"] {
  return all.flatMap(([age, failure, tests]) => (tests.length > 0 ? { age, failure, names: namesOf(tests) } : []));
}
