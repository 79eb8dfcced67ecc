import { posix } from "node:path";
import type { TestReport, TestResult } from "../../../core/gate/test-results.ts";
import type { Hash } from "../../../core/json.ts";
import { fromRoot } from "../../../core/task/folder.ts";
import { displayPath, type FileEntry, toBytePath, type TreeChange } from "../../../core/tree.ts";
import { EMPTY_TREE, subtreeOf } from "../../../store/blobs/trees.ts";
import { CACHE } from "../../../store/ecosystems/caches.ts";
import type { Store } from "../../../store/store.ts";
import { isTestPath, PACKAGE_FOLDER } from "../protection/paths.ts";
import { type ControlFile, withFalseAssertions } from "./rewrite.ts";

const MAX_TEST_FILES = 5000;
const MAX_FILE_BYTES = 512 * 1024;
const MAX_PLANTS = 20;
const READ_AT_ONCE = 200;
const CODE = /\.([cm]?[jt]sx?|py|go|rs)$/;
const TYPESCRIPT = /\.([cm]?)tsx?$/;
const TITLE = /\b(?:test|it)(?:\.\w+)?\(\s{0,80}(["'`])(.{1,300}?)\1|\b(?:func|fn|def) (\w+)/g;

export interface ControlRequest {
  tree: Hash;
  /** Where the check runs. */
  folder: string;
  atStart: TestReport;
  now: TestReport;
  /** Files that the check's command runs by name. */
  programs: Set<string>;
}

export interface ControlPlan {
  /** Empty if no file that the check runs has an assertion that can be made false. */
  controlFiles: ControlFile[];
  /** The test files that the check is seen to run. */
  filesRun: string[];
}

/**
 * Chooses where to plant. A file that the check never runs would accuse it wrongly, so only files that hold a reported
 * test will do. Those whose tests failed at the start go first and alone: a failure elsewhere would cover for them.
 */
export async function planControl(store: Store, request: ControlRequest): Promise<ControlPlan> {
  // The packages of one repository have test files and titles in common, so the check's own folder is searched first.
  const control = await planIn(store, request);
  return control.filesRun.length > 0 || request.folder === "." ? control : planIn(store, { ...request, folder: "." });
}

async function planIn(store: Store, { tree, folder, atStart, now, programs }: ControlRequest): Promise<ControlPlan> {
  const passedBefore = new Set(atStart.tests.filter(({ outcome }) => outcome === "passed").map(({ name }) => name));
  const passed = now.tests.filter(({ outcome }) => outcome === "passed");
  const holdsPassed = holderOf(passed);
  const holdsMended = holderOf(passed.filter(({ name }) => !passedBefore.has(name)));
  const holdsUnloaded = holderOf(atStart.unloaded.map((file) => ({ name: file, file, outcome: "failed" })));
  const filesRun: string[] = [];
  // A source and what is built from it count as one, since either may be the file that runs.
  const controlFiles = { mended: new Map<string, ControlFile[]>(), others: new Map<string, ControlFile[]>() };
  for await (const { path, source } of testFiles(store, tree, folder)) {
    const isMended = holdsUnloaded(path, "") || holdsMended(path, source);
    if (!isMended && !programs.has(path) && !holdsPassed(path, source)) continue;
    filesRun.push(path);
    const chosen = isMended ? controlFiles.mended : controlFiles.others;
    const twins = chosen.get(builtName(path)) ?? [];
    const hasRoom = twins.length > 0 || chosen.size < MAX_PLANTS;
    const content = hasRoom ? withFalseAssertions(path, source) : undefined;
    if (content !== undefined) chosen.set(builtName(path), [...twins, { path, content }]);
  }
  return {
    controlFiles: [...(controlFiles.mended.size > 0 ? controlFiles.mended : controlFiles.others).values()].flat(),
    filesRun,
  };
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
  const top = subtreeOf(await trees.lookup(tree, toBytePath(fromRoot("workspace", folder))));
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
