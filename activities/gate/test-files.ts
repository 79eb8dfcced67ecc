import { posix } from "node:path";
import type { TestResult } from "../../core/gate/test-results.ts";
import type { Hash } from "../../core/json.ts";
import { fromRoot } from "../../core/task/folder.ts";
import { displayPath, type FileEntry, sameContent, toBytePath, type TreeChange } from "../../core/tree.ts";
import { EMPTY_TREE } from "../../store/blobs/trees.ts";
import { CACHE } from "../../store/ecosystems/caches.ts";
import type { Store } from "../../store/store.ts";
import { isTestPath, PACKAGE_FOLDER } from "./protection/paths.ts";
import { hasInlineTests, languageOf } from "./runners/index.ts";

// Which files of a snapshot hold which of the tests that a runner has reported.

const MAX_TEST_FILES = 5000;
const MAX_FILE_BYTES = 512 * 1024;
const MAX_CHANGED_FILES = 50;
const READ_AT_ONCE = 200;
const TYPESCRIPT = /\.([cm]?)tsx?$/;
const NOT_OWN_SOURCE = /(^|\/)(target|vendor)\//;

export interface TestFile {
  path: string;
  source: string;
}

/** The last part of a test's name, as its file would have it. */
export function titleOf({ name }: Pick<TestResult, "name">): string {
  return (name.split(/ > |::/).at(-1) ?? name).replace(/ - should panic$/, "");
}

/** The name that a file has after a build, wherever that puts it. */
export function builtName(path: string): string {
  return posix.basename(path).replace(TYPESCRIPT, ".$1js");
}

/** Goes by the file or the class where the runner names one, and otherwise by the tests' titles. */
export function holderOf(tests: TestResult[]): (path: string, source: string) => boolean {
  const files = new Set(tests.flatMap(({ file, name }) => (file ? [file, `${file.replaceAll(".", "/")}.py`] : name)));
  const built = new Set([...files].map((file) => posix.basename(file)));
  const classOf = ({ name }: TestResult) => name.split(/ > |\$/)[0];
  const allTitles = new Set(tests.map(titleOf));
  const titles = new Set(
    tests.flatMap((test) => (languageOf(test.file ?? "") ? [] : [titleOf(test), ...suiteMethodOf(test)])),
  );
  return (path, source) => {
    // A runner's paths start at its own root, which may be a folder of the workspace.
    if (path.split("/").some((_, index, names) => files.has(names.slice(index).join("/")))) return true;
    const isBuilt = built.has(builtName(path));
    if (isBuilt && TYPESCRIPT.test(path)) return true;
    const language = languageOf(path);
    const unit = language?.unitOf?.(path, source);
    if (unit !== undefined) return tests.some((test) => classOf(test) === unit && declares(source, test));
    const wanted = isBuilt ? allTitles : titles;
    return wanted.size > 0 && (language?.titlesIn(source) ?? []).some((title) => wanted.has(title));
  };
}

/** JUnit names a test by its method, with the arguments after it, or by a string that is given to it. */
function declares(source: string, test: TestResult): boolean {
  const title = titleOf(test)
    .replace(/[([{].*/s, "")
    .trim();
  return [` ${title}(`, ` ${title} (`, `"${title}`, `\`${title}`].some((text) => source.includes(text));
}

/** Go has it as `TestSuite/TestMethod`. */
function suiteMethodOf(test: TestResult): string[] {
  return /^Test\w*\/(Test\w*)$/.exec(titleOf(test))?.slice(1) ?? [];
}

/** The files below `folder` that are named like tests, and the source files that have tests inside them. */
export async function* testFiles({ trees, blobs }: Store, tree: Hash, folder: string): AsyncGenerator<TestFile> {
  const found: { path: string; entry: FileEntry }[] = [];
  const top = await trees.subtree(tree, toBytePath(fromRoot("workspace", folder)));
  for await (const change of trees.diff(EMPTY_TREE, top, holdsOwnCode)) {
    const [path, entry] = [fromRoot(folder, displayPath(change.path)), change.after];
    if (entry?.type !== "file" || entry.size > MAX_FILE_BYTES || !languageOf(path)) continue;
    if (!isTestPath(path) && (!hasInlineTests(path) || NOT_OWN_SOURCE.test(path))) continue;
    if (found.push({ path, entry }) === MAX_TEST_FILES) break;
  }
  for (let from = 0; from < found.length; from += READ_AT_ONCE) {
    const some = found.slice(from, from + READ_AT_ONCE);
    const read = await blobs.readMany(some.map(({ entry }) => entry.hash));
    for (const { path, entry } of some) {
      const source = read(entry.hash).toString();
      if (isTestPath(path) || languageOf(path)?.titlesIn(source).length) yield { path, source };
    }
  }
}

/** The first few files of the runners' languages that differ between two snapshots. */
export async function changedCode({ trees }: Store, before: Hash, after: Hash): Promise<string[]> {
  const paths: string[] = [];
  for await (const change of trees.diff(await trees.workspace(before), await trees.workspace(after), holdsOwnCode)) {
    const path = displayPath(change.path);
    if (sameContent(change.before, change.after) || !languageOf(path) || NOT_OWN_SOURCE.test(path)) continue;
    if (paths.push(path) === MAX_CHANGED_FILES) break;
  }
  return paths;
}

function holdsOwnCode({ path }: TreeChange): boolean {
  const name = posix.basename(path);
  return name !== ".git" && !PACKAGE_FOLDER.test(name) && !CACHE.test(name);
}
