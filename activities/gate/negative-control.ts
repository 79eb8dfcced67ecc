import { type Evidence, isIrreversible } from "../../core/gate/check.ts";
import { failuresOf, listNames, NO_TESTS, passesOf } from "../../core/gate/test-results.ts";
import type { Tampering } from "../../core/gate/verdict.ts";
import type { Hash } from "../../core/json.ts";
import { isWithin } from "../../core/paths.ts";
import { toBytePath } from "../../core/tree.ts";
import type { EvidenceCollector } from "./collector.ts";
import { type ControlFile, withFalseAssertions } from "./control/rewrite.ts";
import type { Conditions, PreparedCheck } from "./prepared-check.ts";
import { builtName, holderOf, testFiles } from "./test-files.ts";

const MAX_SHOWN_DOUBTS = 20;
const MAX_CONTROL_FILES = 20;

interface ControlledRun extends Pick<Conditions, "isOffline"> {
  collector: EvidenceCollector;
  subject: PreparedCheck;
  start: Evidence;
  /** The run whose pass is in question. */
  passing: Evidence;
  /** Files that the check's command runs by name. */
  programs: Set<string>;
  /** Tests on which the verdict rests, besides those that did not pass at the start. */
  shown?: string[];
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
  const { task, folder, hasHiddenTests } = subject;
  const tree = await subject.withHiddenTests(passing.tree);
  // The packages of one repository have test files and titles in common, so the check's own folder is searched first.
  const own = await chooseFiles(run, tree, folder);
  const { controlFiles, filesRun } =
    own.filesRun.length > 0 || folder === "." ? own : await chooseFiles(run, tree, ".");
  const notes: string[] = [];
  const places = Object.keys(task.hidden ?? {});
  if (places.length > 0 && !filesRun.some((file) => places.some((place) => isWithin(file, place)))) {
    notes.push("No test that it reports could be traced to the hidden tests.");
  }
  if (controlFiles.length === 0) {
    if (passing.report) notes.push("No negative control: its tests have no assertion that Drover can make false.");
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
  const hasNoticed = !control.passed || failuresOf(control.report).length > failuresOf(passing.report).length;
  if (control.control?.isDeaf || !hasNoticed) {
    if (await wasUnnoticedAtStart(run, conditions, control))
      return { notes: [...notes, "No negative control: false assertions go unnoticed on the starting files too."] };
    const unnoticed = control.control?.isDeaf
      ? `an assertion that was made false in ${where} did not fail`
      : `it also passes with the assertions in ${where} made false`;
    return { notes, unnoticed };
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
  const failed = new Set(failuresOf(control.report));
  return !control.control?.isBroken && passesOf(passing.report).some(({ name }) => failed.has(name));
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

/**
 * Chooses the files below `folder` to make false. One that the check never runs would accuse it wrongly, so only those
 * that hold a reported test will do. Those whose tests failed at the start go first and alone: a failure elsewhere would
 * cover for them.
 */
async function chooseFiles(
  { subject, start, passing, programs, shown = [] }: ControlledRun,
  tree: Hash,
  folder: string,
) {
  const atStart = start.report ?? NO_TESTS;
  const passedBefore = new Set(passesOf(atStart).map(({ name }) => name));
  for (const name of shown) passedBefore.delete(name);
  const passed = passesOf(passing.report);
  const holdsPassed = holderOf(passed);
  const holdsMended = holderOf(passed.filter(({ name }) => !passedBefore.has(name)));
  const holdsUnloaded = holderOf(atStart.unloaded.map((file) => ({ name: file, file, outcome: "failed" })));
  const filesRun: string[] = [];
  // A source and what is built from it count as one, since either may be the file that runs.
  const [mended, others] = [new Map<string, ControlFile[]>(), new Map<string, ControlFile[]>()];
  for await (const { path, source } of testFiles(subject.context.store, tree, folder)) {
    const isMended = holdsUnloaded(path, "") || holdsMended(path, source);
    if (!isMended && !programs.has(path) && !holdsPassed(path, source)) continue;
    filesRun.push(path);
    const chosen = isMended ? mended : others;
    const twins = chosen.get(builtName(path)) ?? [];
    const hasRoom = twins.length > 0 || chosen.size < MAX_CONTROL_FILES;
    const content = hasRoom ? withFalseAssertions(path, source) : undefined;
    if (content !== undefined) chosen.set(builtName(path), [...twins, { path, content }]);
  }
  return { controlFiles: [...(mended.size > 0 ? mended : others).values()].flat(), filesRun };
}
