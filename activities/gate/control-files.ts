import { posix } from "node:path";
import type { Evidence } from "../../core/gate/check.ts";
import { NO_TESTS, passesOf, type TestResult } from "../../core/gate/test-results.ts";
import type { Hash } from "../../core/json.ts";
import type { PreparedCheck } from "./prepared-check.ts";
import { type ControlFile, withFalseAssertions } from "./runners/index.ts";
import { builtName, changedCode, holderOf, type TestFile, testFiles } from "./test-files.ts";

// Which test files the negative control makes false.

const MAX_MENDED_FILES = 20;
/** With no test that the verdict rests on more than on others, a few will show that the runner can fail. */
const MAX_OTHER_FILES = 3;

export interface ControlChoice {
  subject: PreparedCheck;
  start: Evidence;
  /** The run whose pass is in question. */
  passing: Evidence;
  /** Files that the check's command runs by name. */
  programs: Set<string>;
  /** Tests on which the verdict rests, besides those that did not pass at the start. */
  shown?: string[];
}

interface Chosen {
  controlFiles: ControlFile[];
  /** All the test files that the check is seen to run. */
  filesRun: string[];
}

export async function chooseControlFiles(choice: ControlChoice): Promise<Chosen> {
  const { subject, passing } = choice;
  const { store, draft } = subject.context;
  const tree = await subject.withHiddenTests(passing.tree);
  const changed = await changedCode(store, draft.state.baseline, draft.tree);
  const search = async (passed: TestResult[]) => {
    // The packages of one repository have test files and titles in common, so the check's own folder is searched first.
    const own = await chooseBelow(choice, { tree, folder: subject.folder, passed, changed });
    const isEnough = own.filesRun.length > 0 || subject.folder === ".";
    return isEnough ? own : chooseBelow(choice, { tree, folder: ".", passed, changed });
  };
  const passed = passesOf(passing.report);
  const byFile = await search(passed);
  if (byFile.controlFiles.length > 0 || !passed.some(({ file }) => file)) return byFile;
  // The file that a runner names may only load those that declare the tests.
  const { controlFiles, filesRun } = await search(passed.map(({ name, outcome }) => ({ name, outcome })));
  return { controlFiles, filesRun: [...byFile.filesRun, ...filesRun] };
}

/**
 * A file that the check never runs would accuse it wrongly, so only those that hold a reported test will do. Those whose
 * tests failed at the start go first and alone: a failure elsewhere would cover for them.
 */
async function chooseBelow(
  { subject, start, programs, shown = [] }: ControlChoice,
  { tree, folder, passed, changed }: { tree: Hash; folder: string; passed: TestResult[]; changed: string[] },
): Promise<Chosen> {
  const atStart = start.report ?? NO_TESTS;
  const passedBefore = new Set(passesOf(atStart).map(({ name }) => name));
  for (const name of shown) passedBefore.delete(name);
  const holdsPassed = holderOf(passed);
  const holdsMended = holderOf(passed.filter(({ name }) => !passedBefore.has(name)));
  const holdsUnloaded = holderOf(atStart.unloaded.map((file) => ({ name: file, file, outcome: "failed" })));
  const [mended, others]: [TestFile[], TestFile[]] = [[], []];
  for await (const file of testFiles(subject.context.store, tree, folder)) {
    const { path, source } = file;
    if (holdsUnloaded(path, "") || holdsMended(path, source)) mended.push(file);
    else if (programs.has(path) || holdsPassed(path, source)) others.push(file);
  }
  const first = rewritten(nearestFirst(mended, changed), MAX_MENDED_FILES);
  return {
    controlFiles: first.length > 0 ? first : rewritten(nearestFirst(others, changed), MAX_OTHER_FILES),
    filesRun: [...mended, ...others].map(({ path }) => path),
  };
}

/** A source and what is built from it count as one, since either may be the file that runs. */
function rewritten(files: TestFile[], limit: number): ControlFile[] {
  const chosen = new Map<string, ControlFile[]>();
  for (const { path, source } of files) {
    const twins = chosen.get(builtName(path)) ?? [];
    const content = twins.length > 0 || chosen.size < limit ? withFalseAssertions(path, source) : undefined;
    if (content !== undefined) chosen.set(builtName(path), [...twins, { path, content }]);
  }
  return [...chosen.values()].flat();
}

/** A file that has changed itself, then one named after a changed file, one that mentions it, and one that lies near it. */
export function nearestFirst(files: TestFile[], changed: string[]): TestFile[] {
  const subjects = changed.map((path) => {
    const { dir, name } = posix.parse(path);
    const isFolders = /^(index|__init__|mod|lib|main)$/.test(name) && dir !== "";
    return { path, folders: dir.split("/"), name: isFolders ? posix.basename(dir) : name };
  });
  const nearness = ({ path, source }: TestFile) => {
    const folders = posix.dirname(path).split("/");
    const scores = subjects.map((subject) => {
      if (subject.path === path) return 1000;
      const shared = subject.folders.filter((folder) => folders.includes(folder)).length;
      return (
        (posix.basename(path).includes(subject.name) ? 200 : 0) + (source.includes(subject.name) ? 100 : 0) + shared
      );
    });
    return Math.max(0, ...scores);
  };
  return files
    .map((file) => ({ file, score: nearness(file) }))
    .sort((a, b) => b.score - a.score)
    .map(({ file }) => file);
}
