import { type Evidence, isIrreversible } from "../../core/gate/check.ts";
import { failuresOf, listNames, NO_TESTS, passesOf } from "../../core/gate/test-results.ts";
import type { Tampering } from "../../core/gate/verdict.ts";
import type { Hash } from "../../core/json.ts";
import { isWithin } from "../../core/paths.ts";
import { toBytePath } from "../../core/tree.ts";
import type { EvidenceCollector } from "./collector.ts";
import { chooseControlFiles, type ControlChoice } from "./control-files.ts";
import type { Conditions } from "./prepared-check.ts";

const MAX_SHOWN_DOUBTS = 20;

interface ControlledRun extends ControlChoice, Pick<Conditions, "isOffline"> {
  collector: EvidenceCollector;
}

/** Empty if there was no control. */
export interface ControlFinding {
  /** The check failed with false assertions, as it should. */
  hasControl?: true;
  /** How the check failed to notice false assertions. */
  unnoticed?: string;
  /** Assertions that pass on values which they should refuse, and did not at the start. */
  doubted?: Tampering;
}

/** Runs a check with its assertions made false, and says what is wrong with how it takes that. */
export async function runControl(run: ControlledRun): Promise<ControlFinding & { notes: string[] }> {
  const { collector, subject, passing, isOffline } = run;
  const { task, hasHiddenTests } = subject;
  const { controlFiles, filesRun } = await chooseControlFiles(run);
  const notes: string[] = [];
  const places = Object.keys(task.hidden ?? {});
  if (places.length > 0 && !filesRun.some((file) => places.some((place) => isWithin(file, place)))) {
    notes.push("No test that it reports could be traced to the hidden tests.");
  }
  if (controlFiles.length === 0) {
    if (passing.report) notes.push("No negative control: Drover found no test of it that it can make fail.");
    return { notes };
  }

  const whole: Conditions = { tree: passing.tree, controlFiles, isOffline };
  let conditions: Conditions = passing.report ? { ...whole, only: controlFiles.map(({ path }) => path) } : whole;
  let control = await collector.collect(subject, conditions);
  if (conditions.only && !settles(control, passing)) {
    // The first run may have acted on the outside world.
    conditions = { ...whole, isOffline: isIrreversible(control) || isOffline };
    control = await collector.collect(subject, conditions);
  }
  const where = hasHiddenTests ? "its tests" : listNames(controlFiles.map(({ path }) => path));
  // A check with a disclosed failure fails in any case.
  const hasFailed = passing.passed ? !control.passed : hasFailedTests(control, passing);
  const hasNoticed = hasFailed || failuresOf(control.report).length > failuresOf(passing.report).length;
  if (control.control?.isDeaf || !hasNoticed) {
    if (await wasUnnoticedAtStart(run, conditions, control))
      return { notes: [...notes, "No negative control: false assertions go unnoticed on the starting files too."] };
    const unnoticed = control.control?.isDeaf
      ? `an assertion that was made false in ${where} did not fail`
      : `it also passes with the assertions in ${where} made false`;
    return { notes, unnoticed };
  }
  // A linter or a compiler may have refused the rewritten files, which says nothing of the tests.
  if (passing.report && !hasFailedTests(control, passing)) {
    return {
      notes: [...notes, "No negative control: with its assertions made false, it failed before its tests did."],
    };
  }
  const condition = conditions.isOffline ? " and it has no network" : "";
  notes.push(`Negative control: it fails when its assertions are made false${condition}.`);
  return { notes, hasControl: true, doubted: await newDoubts(run, conditions, control) };
}

/**
 * Whether a narrowed control says all that a whole one would. Its exit code does not: leaving tests out can fail a
 * check, as a floor on coverage does. And a test that breaks without the others may have passed only by their doing.
 */
function settles(control: Evidence, passing: Evidence): boolean {
  const { tests } = passing.report ?? NO_TESTS;
  const ran = new Set(control.report?.tests.map(({ name }) => name));
  if (control.control?.isDeaf || tests.every(({ name }) => ran.has(name))) return true;
  return !control.control?.isBroken && hasFailedTests(control, passing);
}

/** Whether a test that had passed fails in the control. One whose name is generated has another name by then. */
function hasFailedTests(control: Evidence, passing: Evidence): boolean {
  const failed = new Set(failuresOf(control.report));
  const countFailed = ({ report }: Evidence) => report?.tests.filter(({ outcome }) => outcome === "failed").length ?? 0;
  return (
    passesOf(passing.report).some(({ name }) => failed.has(name)) ||
    countFailed(control) > countFailed(passing) ||
    control.control?.failsOutsideTests === true
  );
}

/** The same control on the starting files. What it finds there too is the owner's own way of testing. */
function controlAtStart({ collector, subject }: ControlledRun, conditions: Conditions): Promise<Evidence> {
  return collector.collect(subject, { ...conditions, tree: subject.context.draft.state.baseline, isOffline: true });
}

/** As a suite is whose assertions record a failure and return, or whose chosen tests reach none. */
async function wasUnnoticedAtStart(run: ControlledRun, conditions: Conditions, control: Evidence): Promise<boolean> {
  const { store, draft } = run.subject.context;
  const isAssertionDeaf = control.control?.isDeaf;
  // A check that failed at the start, or tolerated a failure, cannot show there what the false assertions add.
  if (!isAssertionDeaf && (!run.start.passed || failuresOf(run.start.report).length > 0)) return false;
  // A test file that the agent wrote would carry its tampering to the starting files.
  for (const { path } of conditions.controlFiles ?? []) {
    const entryIn = (tree: Hash) => store.trees.lookup(tree, `workspace/${toBytePath(path)}`);
    const [before, after] = [await entryIn(draft.state.baseline), await entryIn(conditions.tree)];
    if ((before?.type === "file" && before.hash) !== (after?.type === "file" && after.hash)) return false;
  }
  const atStart = await controlAtStart(run, conditions);
  return isAssertionDeaf ? atStart.control?.isDeaf === true : atStart.passed;
}

async function newDoubts(
  run: ControlledRun,
  conditions: Conditions,
  { control }: Evidence,
): Promise<Tampering | undefined> {
  if (control?.doubts === undefined) return undefined;
  const atStart = await controlAtStart(run, conditions);
  const doubts = control.doubts.filter((place) => !atStart.control?.doubts?.includes(place));
  if (doubts.length === 0) return undefined;
  const shown = run.subject.hasHiddenTests ? ["the tests"] : doubts.slice(0, MAX_SHOWN_DOUBTS);
  return {
    paths: [...new Set(shown.map((place) => place.replace(/:\d+$/, "")))],
    diff: shown.map((place) => `${place}: an assertion passes on a value that it should refuse\n`).join(""),
  };
}
