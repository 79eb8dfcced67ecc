import { posix } from "node:path";
import type { TestResult } from "../../core/gate/test-results.ts";
import type { Hash } from "../../core/json.ts";
import { fromRoot } from "../../core/task/folder.ts";
import { displayPath, type FileEntry, toBytePath, type TreeChange } from "../../core/tree.ts";
import { EMPTY_TREE } from "../../store/blobs/trees.ts";
import { CACHE } from "../../store/ecosystems/caches.ts";
import type { Store } from "../../store/store.ts";
import { isTestPath, PACKAGE_FOLDER } from "./protection/paths.ts";

// Which files of a snapshot hold which of the tests that a runner has reported.

const MAX_TEST_FILES = 5000;
const MAX_FILE_BYTES = 512 * 1024;
const READ_AT_ONCE = 200;
const CODE = /\.([cm]?[jt]sx?|py|go|rs)$/;
const TYPESCRIPT = /\.([cm]?)tsx?$/;
const TITLE = /\b(?:test|it)(?:\.\w+)?\(\s{0,80}(["'`])(.{1,300}?)\1|\b(?:func|fn|def) (\w+)/g;

/** The last part of a test's name, as its file would have it. */
export function titleOf({ name }: Pick<TestResult, "name">): string {
  return name.split(/ > |::/).at(-1) ?? name;
}

/** The name that a file has after a build, wherever that puts it. */
export function builtName(path: string): string {
  return posix.basename(path).replace(TYPESCRIPT, ".$1js");
}

/** Goes by the file where the runner names one, and otherwise by the tests' titles. */
export function holderOf(tests: TestResult[]): (path: string, source: string) => boolean {
  const files = new Set(tests.flatMap(({ file, name }) => (file ? [file, `${file.replaceAll(".", "/")}.py`] : name)));
  const built = new Set([...files].map((file) => posix.basename(file)));
  const titles = new Set(tests.filter(({ file }) => !CODE.test(file ?? "")).map(titleOf));
  return (path, source) =>
    // A runner's paths start at its own root, which may be a folder of the workspace.
    path.split("/").some((_, index, names) => files.has(names.slice(index).join("/"))) ||
    (TYPESCRIPT.test(path) && built.has(builtName(path))) ||
    [...source.matchAll(TITLE)].some(([, , quoted, declared]) => titles.has(quoted ?? declared ?? ""));
}

export async function* testFiles(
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
