import { posix } from "node:path";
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
import { pathsOfCommand, type Trial } from "./check-changes.ts";
import { lacksItsTests } from "./missing-tests.ts";
import { isTestPath } from "./protection/paths.ts";
import { type Restoration, withSide } from "./protection/restore.ts";
import { shownPath } from "./protection/tampering.ts";
import { hasInlineTests } from "./runners/index.ts";
import { holderOf, type TestFile, titleOf } from "./test-files.ts";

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
  /** New tests that it does not have at all, such as those inside a new module. */
  untried: string[];
  /** The tests fail to load on the old source only because new files are missing, whatever those hold. */
  needsOnlyFiles?: boolean;
  /** Why its failure at the start does not count. */
  doubt?: string;
}

export const NEEDS_ONLY_FILES =
  "The tests pass on the old code too once the new files are there and empty, so they show no change.";

type Failure = Pick<Before, "hasFailed" | "mended" | "wasUnloaded" | "needsOnlyFiles">;

const NO_FAILURE: Failure = { hasFailed: false, mended: [] };

/** `trial.end` has passed, but for tests that may fail. */
export async function tryOldSource(trial: Trial, changes: Restoration): Promise<Before> {
  const { subject, start, end } = trial;
  const doubt = await doubtAboutStart(trial, changes);
  const atStart = doubt ? NO_FAILURE : fromStart(trial);
  const { added, renamed } = addedTests(trial);
  const tell = (failure: Failure, before: Evidence): Before => {
    const [hasPassed, wasReported] = [isAmong(passesOf(before.report)), isAmong(before.report?.tests ?? [])];
    const counted = new Set(failure.mended.flatMap(({ names }) => names));
    const passing = added.filter(hasPassed);
    const untried = added.filter((test) => !wasReported(test) && !counted.has(test.name));
    // Which of them are old tests under a new title is not known, unless all are.
    const named = (tests: TestResult[]) => (tests.length > renamed ? namesOf(tests) : []);
    return { ...failure, newAndPassing: named(passing), untried: failure.hasFailed ? [] : named(untried), doubt };
  };
  if (!hasNewBefore(trial, changes)) return tell(atStart, start);
  const old = atStart.mended.filter(({ failure }) => failure === "assertion");
  if (!changes.hasSource || (old.length > 0 && added.length === 0))
    return tell({ hasFailed: old.length > 0, mended: old }, end);

  const files = await Promise.all(
    changes.tests.map(async (change) => ({
      path: shownPath(change),
      source: await textOf(subject.context.store, change.after),
    })),
  );
  const holdsTests = holderOf([...(start.report?.tests ?? []), ...(end.report?.tests ?? [])]);
  const hasFixtures = files.some(({ path, source }) => !holdsTests(path, source));
  // A stricter setting, such as a higher floor on coverage, fails the old source with no change of behaviour.
  const isBarRaised = start.passed && files.some(({ path }) => !isTestPath(path) && !hasInlineTests(path));
  const known = {
    added,
    files: hasFixtures ? undefined : files,
    isStartVoid: Boolean(start.obstacles ?? doubt),
    isBarRaised,
  };
  const { found, before } = await tryNewTests(trial, changes, known);
  return tell({ ...found, hasFailed: found.hasFailed || old.length > 0, mended: [...found.mended, ...old] }, before);
}

/** The whole suite runs each time, since a new test that is run alone could fail for want of the others. */
async function tryNewTests(trial: Trial, { tests, dependencies, sources }: Restoration, known: Known) {
  const tryWith = async (edits: TreeChange[]) => {
    const before = await runBefore(trial, edits);
    return { before, found: compare(trial, before, known) };
  };
  const hasNoneRun = ({ hasFailed, mended }: Failure) => hasFailed && mended.every(({ failure }) => failure === "load");
  let tried = await tryWith(tests);
  // New tests may only have lacked a package that they need.
  if (hasNoneRun(tried.found) && dependencies.length > 0) tried = await tryWith([...tests, ...dependencies]);
  // Or they may import a new module and never use it. The owner's own tests are entitled to ask for no more.
  const { found } = tried;
  const isOwnersDemand = loadedSince(trial.start.report ?? NO_TESTS, trial.end.report ?? NO_TESTS).length > 0;
  if (!hasNoneRun(found) || !found.wasUnloaded || isOwnersDemand) return tried;
  const emptyFiles = await emptied(trial, sources);
  if (emptyFiles.length === 0) return tried;
  const hollow = await tryWith([...tests, ...dependencies, ...emptyFiles]);
  const haveAllPassed = passesOf(hollow.before.report).length >= passesOf(trial.end.report).length;
  return haveAllPassed && !hollow.found.hasFailed
    ? { ...tried, found: { ...NO_FAILURE, needsOnlyFiles: true } }
    : tried;
}

/** The new files among `sources`, with nothing in them. */
async function emptied({ subject }: Trial, sources: TreeChange[]): Promise<TreeChange[]> {
  const nothing = await subject.context.draft.batch.putFile(Buffer.alloc(0));
  return sources.flatMap(({ path, before, after }) =>
    before === undefined && after?.type === "file" ? { path, before, after: { ...after, ...nothing } } : [],
  );
}

/** One that has kept its title in another file or module is not new. `renamed` counts the others that are gone. */
function addedTests({ start, end }: Trial): { added: TestResult[]; renamed: number } {
  const [earlier, now] = [start.report ?? NO_TESTS, end.report ?? NO_TESTS];
  const gone = notPassing(passesOf(earlier), earlier, now);
  const all = newTests(earlier, now);
  const goneTitles = new Set(gone.map(titleOf));
  const added = all.filter((test) => !goneTitles.has(titleOf(test)));
  return { added, renamed: Math.max(gone.length - (all.length - added.length), 0) };
}

/** `drover check` gives its base the user's packages and `.git`, which are those of the change. */
async function doubtAboutStart({ subject, start }: Trial, { dependencies }: Restoration): Promise<string | undefined> {
  const hasFailedTests = start.report?.tests.some(({ outcome }) => outcome === "failed");
  if (!subject.task.change || start.passed || hasFailedTests) return undefined;
  const { programs } = await pathsOfCommand(subject);
  if (programs.has(posix.join(subject.folder, "git")) || /^diff --git /m.test(start.output ?? ""))
    return "git compares the base's files with your HEAD";
  return dependencies.length > 0 ? "the installed packages are those of the change" : undefined;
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
function fromStart({ collector, subject, start, end }: Trial): Failure {
  // The agent's checks had no network at the start, so one that needs it failed there for that alone.
  const wasOffline = subject.source === "plan" && collector.isOfTreeAlone(start) && !collector.isOfTreeAlone(end);
  if (start.obstacles || collector.wasFlakyAtStart(subject) || (wasOffline && end.connections)) return NO_FAILURE;
  if (lacksItsTests(start)) return NO_FAILURE;
  const [earlier, now] = [start.report ?? NO_TESTS, end.report ?? NO_TESTS];
  const unloaded = loadedSince(earlier, now);
  const mended = groups([
    ["old", "assertion", mendedSince(earlier, now)],
    ["old", "load", newTests(earlier, now).filter((test) => isIn(test, unloaded))],
  ]);
  // An outside action may have mended the check itself.
  const hasFailed = mended.length > 0 || (!start.passed && end.passed && !isIrreversible(end));
  return { hasFailed, mended, wasUnloaded: unloaded.length > 0 };
}

async function runBefore({ collector, subject, start, end }: Trial, edits: TreeChange[]) {
  const { store, draft } = subject.context;
  const tree = await withSide(store, draft.batch, draft.state.baseline, edits, "after");
  const mayConnect = subject.hasNetwork({ tree, isStart: true }) && ![start, end].some(isIrreversible);
  const isOffline = (subject.hasNetwork({ tree }) && !mayConnect) || undefined;
  return collector.collect(subject, { tree, isBefore: true, isOffline });
}

interface Known {
  added: TestResult[];
  /** The changed tests, if nothing else that tests use has changed. */
  files?: TestFile[];
  /** What failed at the start says nothing of the source. */
  isStartVoid: boolean;
  isBarRaised: boolean;
}

function compare(trial: Trial, before: Evidence, { added, files, isStartVoid, isBarRaised }: Known): Failure {
  const { start, end } = trial;
  const [atStart, earlier, now] = [start.report ?? NO_TESTS, before.report ?? NO_TESTS, end.report ?? NO_TESTS];
  const isNew = isAmong(added);
  if (wasObstructed(trial, before) || lacksItsTests(before)) return NO_FAILURE;

  const failedAtStart = new Set(failuresOf(atStart));
  const mended = mendedSince(earlier, now).filter(({ name }) => !failedAtStart.has(name));
  const known = mended.filter((test) => !isNew(test));
  // The old source has passed an old test once. Unless that test has changed since, it failed by chance.
  const isChanged = (test: TestResult) => files?.some(({ path, source }) => holderOf([test])(path, source)) ?? true;
  const changed = known.length > MAX_TRACED_TESTS ? known : known.filter(isChanged);
  const unloaded = loadedSince(earlier, now).filter((file) => !isStartVoid || !failedAtStart.has(file));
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
  const failsAsWhole = !before.passed && end.passed && !isStartVoid && !isBarRaised && failuresOf(earlier).length === 0;
  const hasFailed = found.length > 0 || unloaded.length > 0 || failsAsWhole;
  return { hasFailed, mended: found, wasUnloaded: unloaded.length > 0 };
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
