import { posix } from "node:path";
import { type Evidence, isIrreversible } from "../../core/gate/check.ts";
import { failuresOf, listNames, NO_TESTS, passesOf, type TestResult } from "../../core/gate/test-results.ts";
import type { Tampering } from "../../core/gate/verdict.ts";
import type { Hash } from "../../core/json.ts";
import { isWithin } from "../../core/paths.ts";
import { fromRoot } from "../../core/task/folder.ts";
import { displayPath, type FileEntry, toBytePath, type TreeChange } from "../../core/tree.ts";
import { EMPTY_TREE } from "../../store/blobs/trees.ts";
import { CACHE } from "../../store/ecosystems/caches.ts";
import type { Store } from "../../store/store.ts";
import type { EvidenceCollector } from "./collector.ts";
import { type ControlFile, withFalseAssertions } from "./control/rewrite.ts";
import type { Conditions, PreparedCheck } from "./prepared-check.ts";
import { isTestPath, PACKAGE_FOLDER } from "./protection/paths.ts";

const MAX_SHOWN_DOUBTS = 20;
const MAX_TEST_FILES = 5000;
const MAX_FILE_BYTES = 512 * 1024;
const MAX_CONTROL_FILES = 20;
const READ_AT_ONCE = 200;
const CODE = /\.([cm]?[jt]sx?|py|go|rs)$/;
const TYPESCRIPT = /\.([cm]?)tsx?$/;
const TITLE = /\b(?:test|it)(?:\.\w+)?\(\s{0,80}(["'`])(.{1,300}?)\1|\b(?:func|fn|def) (\w+)/g;

interface ControlledRun extends Pick<Conditions, "isOffline"> {
  collector: EvidenceCollector;
  subject: PreparedCheck;
  start: Evidence;
  /** The run whose pass is in question. */
  passing: Evidence;
  /** Files that the check's command runs by name. */
  programs: Set<string>;
}

/** Empty if the control found nothing wrong. */
export interface ControlFinding {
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
  let conditions: Conditions = passing.report ? { ...whole, isNarrow: true } : whole;
  let control = await collector.collect(subject, conditions);
  if (conditions.isNarrow && !settles(control, passing)) {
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
  return { notes, doubted: await newDoubts(run, conditions, control) };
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
async function chooseFiles({ subject, start, passing, programs }: ControlledRun, tree: Hash, folder: string) {
  const atStart = start.report ?? NO_TESTS;
  const passedBefore = new Set(passesOf(atStart).map(({ name }) => name));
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

/** The name that a file has after a build, wherever that puts it. */
function builtName(path: string): string {
  return posix.basename(path).replace(TYPESCRIPT, ".$1js");
}

/** Goes by the file where the runner names one, and otherwise by the tests' titles. */
function holderOf(tests: TestResult[]): (path: string, source: string) => boolean {
  const files = new Set(tests.flatMap(({ file, name }) => (file ? [file, `${file.replaceAll(".", "/")}.py`] : name)));
  const built = new Set([...files].map((file) => posix.basename(file)));
  const titleOf = ({ name }: TestResult) => name.split(/ > |::/).at(-1);
  const titles = new Set(tests.filter(({ file }) => !CODE.test(file ?? "")).map(titleOf));
  return (path, source) =>
    // A runner's paths start at its own root, which may be a folder of the workspace.
    path.split("/").some((_, index, names) => files.has(names.slice(index).join("/"))) ||
    (TYPESCRIPT.test(path) && built.has(builtName(path))) ||
    [...source.matchAll(TITLE)].some(([, , quoted, declared]) => titles.has(quoted ?? declared));
}

async function* testFiles(
  { trees, blobs }: Store,
  tree: Hash,
  folder: string,
): AsyncGenerator<{ path: string; source: string }> {
  const enter = ({ path }: TreeChange) => {
    const name = posix.basename(path);
    return name !== ".git" && !PACKAGE_FOLDER.test(name) && !CACHE.test(name);
  };
  const found: { path: string; entry: FileEntry }[] = [];
  const top = await trees.subtree(tree, toBytePath(fromRoot("workspace", folder)));
  for await (const change of trees.diff(EMPTY_TREE, top, enter)) {
    const [path, entry] = [fromRoot(folder, displayPath(change.path)), change.after];
    if (entry?.type !== "file" || entry.size > MAX_FILE_BYTES || !CODE.test(path) || !isTestPath(path)) continue;
    if (found.push({ path, entry }) === MAX_TEST_FILES) break;
  }
  for (let from = 0; from < found.length; from += READ_AT_ONCE) {
    const some = found.slice(from, from + READ_AT_ONCE);
    const read = await blobs.readMany(some.map(({ entry }) => entry.hash));
    for (const { path, entry } of some) yield { path, source: read(entry.hash).toString() };
  }
}
