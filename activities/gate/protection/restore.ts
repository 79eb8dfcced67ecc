import { posix } from "node:path";
import picomatch from "picomatch";
import type { Hash } from "../../../core/json.ts";
import type { Task } from "../../../core/task/task.ts";
import { type BytePath, displayPath, sameContent, type TreeChange, type TreeEntry } from "../../../core/tree.ts";
import type { BlobBatch } from "../../../store/blobs/blobs.ts";
import { asDirectory, asLeaf, isSameEntry, subtreeOf } from "../../../store/blobs/trees.ts";
import { textOf } from "../../../store/diff/lines.ts";
import { CACHE } from "../../../store/ecosystems/caches.ts";
import { IgnoreRules } from "../../../store/git/ignore-rules.ts";
import type { Store } from "../../../store/store.ts";
import { contentDiffers } from "../../../store/trace/comparison.ts";
import { hasInlineTests, languageOf, withTestsOf } from "../runners/index.ts";
import { type Installs, installsOf, isKeptPackage, isMixedManifest, withOldSettings } from "./manifests.ts";
import * as kinds from "./paths.ts";

/** A path of the snapshot, such as `workspace/.npmrc`: `after` as the agent left it, `before` as it is put back. */
export interface Revert extends TreeChange {
  /** What is `undelivered` is in the agent's home or ignored by the project, so `apply` does not write it. */
  reason: "protected" | "undelivered" | "cache";
}

/** A run's changes, sorted by what they are to one check. */
export interface Restoration {
  /** The new source with the old tests: the agent's files, with `reverts` put back. */
  tree: Hash;
  reverts: Revert[];
  /** What makes the old source into the old source with the new tests, their fixtures and their settings. */
  tests: TreeChange[];
  /** Manifests, lock files and the packages that they declare. The tests may need them as much as the source does. */
  dependencies: TreeChange[];
  /** The code of the product. */
  sources: TreeChange[];
  /** Whether anything has changed that is not among `tests`. */
  hasSource: boolean;
}

export interface RestoreRequest {
  /** The snapshot of the owner's files, which has the global ignore rules. */
  imported: Hash;
  baseline: Hash;
  tree: Hash;
  /** Where the check runs. */
  folder: string;
  globs: Pick<Task, "protect" | "unprotect">;
  commandPaths: kinds.CommandPaths;
  /** The check reports tests. Other checks may be about a settings file or an ignored output. */
  runsTests: boolean;
  /** The check failed at the start with no failing test, as one does that asks for tests to be written. */
  wantsNewTests: boolean;
}

/** The agent's work with all else as it was at the start: whatever judges the work, and whatever is not delivered. */
export async function restore(store: Store, batch: BlobBatch, request: RestoreRequest): Promise<Restoration> {
  const { baseline, tree, folder } = request;
  const restorer = new Restorer(store, batch, request, await installsOf(store, baseline, tree, folder));
  for (const change of await store.trees.compare(baseline, tree)) {
    if (change.path === "home") await restorer.walk(change, { isUndelivered: true });
    if (change.path === "workspace") {
      await restorer.walk(change, { rules: await IgnoreRules.load(store, subtreeOf(change.before), request.imported) });
    }
  }
  const imported = await importedBySource(store, restorer);
  const [reverts, tests] = [
    restorer.reverts.filter(({ path }) => !imported.has(path)),
    restorer.tests.filter(({ path }) => !imported.has(path)),
  ];
  const { dependencies, sources, hasSource } = restorer;
  const restored = await withSide(store, batch, tree, reverts, "before");
  return { tree: restored, reverts, tests, dependencies, sources, hasSource };
}

const MAX_SEARCHED_SOURCES = 200;

/** New files that are named like tests, and are part of the product all the same. */
async function importedBySource(store: Store, { tests, sources }: Restorer): Promise<Set<BytePath>> {
  const added = tests.filter(({ path, before }) => before === undefined && kinds.isTestCode(path));
  if (added.length === 0) return new Set();
  const texts = await Promise.all(sources.slice(0, MAX_SEARCHED_SOURCES).map(({ after }) => textOf(store, after)));
  return new Set(added.map(({ path }) => path).filter((path) => texts.some((text) => kinds.isImportedBy(path, text))));
}

/** A snapshot with these paths as they were, or as they are. */
export async function withSide(
  { trees }: Store,
  batch: BlobBatch,
  tree: Hash,
  changes: TreeChange[],
  side: "before" | "after",
): Promise<Hash> {
  const edits = changes.map((change): [string, TreeEntry | undefined] => [change.path, change[side]]);
  return edits.length > 0 ? trees.edit(batch, tree, edits) : tree;
}

interface Place {
  rules?: IgnoreRules;
  isUndelivered?: boolean;
}

class Restorer {
  readonly reverts: Revert[] = [];
  readonly tests: TreeChange[] = [];
  readonly dependencies: TreeChange[] = [];
  readonly sources: TreeChange[] = [];
  hasSource = false;
  readonly #isAdded: (path: string) => boolean;
  readonly #isExempt: (path: string) => boolean;
  /** The check's folder, if it has a manifest. Such a project may lie under a name like `e2e`, and not be all tests. */
  #ownProject: string | undefined;

  constructor(
    private readonly store: Store,
    private readonly batch: BlobBatch,
    private readonly request: RestoreRequest,
    private readonly installs: Installs,
  ) {
    this.#isAdded = matcherOf(request.globs.protect);
    this.#isExempt = matcherOf(request.globs.unprotect);
  }

  async walk(folder: TreeChange, place: Place): Promise<void> {
    const { trees } = this.store;
    const [before, after] = [subtreeOf(folder.before), subtreeOf(folder.after)];
    const hasManifest = (await trees.list(before)).some(({ name }) => kinds.MANIFEST.test(name));
    const isChecked = displayPath(folder.path) === `workspace/${this.request.folder}`;
    if (isChecked && hasManifest) this.#ownProject = `${this.request.folder}/`;
    const isProjectRoot = hasManifest || isChecked || !folder.path.includes("/");
    for (const change of await trees.compare(before, after, folder.path)) {
      const name = posix.basename(change.path);
      if (name === ".git" || isSameEntry(change)) continue;
      if (CACHE.test(name)) this.#revert(change, "cache");
      else if (kinds.PACKAGE_FOLDER.test(name)) await this.#packages(change);
      else await this.#entry(change, { ...place, isProjectRoot });
    }
  }

  async #entry(change: TreeChange, place: Place & { isProjectRoot: boolean }): Promise<void> {
    const inWorkspace = change.path.replace(/^workspace\//, "");
    const name = posix.basename(change.path);
    const isFolder = !asLeaf(change.before) && !asLeaf(change.after);
    const path = displayPath(inWorkspace);
    const { rules } = place;
    const isIgnored = place.isUndelivered || rules?.matches(inWorkspace, isFolder);
    const isUndelivered = isIgnored && (isFolder || !(await rules?.tracks(inWorkspace)));

    if (isFolder) {
      const isSetting = place.isProjectRoot && !isIgnored && kinds.isSettingsFolder(name, change.before === undefined);
      if (isSetting && !this.#isExempt(path)) return this.#protect(change);
      return this.walk(change, { isUndelivered, rules: isUndelivered ? rules : await rules?.enter(inWorkspace) });
    }
    if (this.#isAdded(path) && change.path.startsWith("workspace/")) return this.#protect(change);
    if (isUndelivered) return this.#undelivered(change, place);
    const isExempt = this.#isExempt(path);
    if (kinds.MANIFEST.test(name) || kinds.LOCK_FILE.test(name)) this.dependencies.push(change);
    if (isMixedManifest(name) && change.after?.type === "file") return this.#manifest(change, isExempt);
    const role = this.#roleOf(path, change, place);
    if (role === "protected" && !isExempt) return this.#protect(change);
    if (role !== "source") return void this.tests.push(change);
    if (
      this.request.runsTests &&
      hasInlineTests(path) &&
      change.before?.type === "file" &&
      change.after?.type === "file"
    )
      return this.#split(change, isExempt, (source, tests) => withTestsOf(path, source, tests) ?? source);
    this.hasSource = true;
    if (languageOf(path)) this.sources.push(change);
    // A file or a link has taken the place of a folder, which may have held tests.
    if (asDirectory(change.before)) await this.walk(change, { rules: await rules?.enter(inWorkspace) });
  }

  /** A `test` is new, and no old test is the worse for it. */
  #roleOf(
    path: string,
    { before, after }: TreeChange,
    { isProjectRoot }: { isProjectRoot: boolean },
  ): "source" | "test" | "protected" {
    const { commandPaths, runsTests, wantsNewTests } = this.request;
    const name = posix.basename(path);
    const isNew = before === undefined;
    const inProject =
      this.#ownProject && path.startsWith(this.#ownProject) ? path.slice(this.#ownProject.length) : path;
    const isTest = isNew ? kinds.isTestCode(inProject) : kinds.isTestPath(inProject);
    if (!runsTests && commandPaths.subjects.has(path) && !isTest) return "source";
    if (kinds.isSetting(name, { isProjectRoot, isNew }) || isMixedManifest(name)) return "protected";
    if (!runsTests && commandPaths.isStatic && after?.type === "file") return "source";
    if (!kinds.isTestPath(inProject) && !kinds.isChecker(path, commandPaths)) return "source";
    return !isNew || (!wantsNewTests && isTest) ? "protected" : "test";
  }

  #undelivered(change: TreeChange, { isProjectRoot }: { isProjectRoot: boolean }): void {
    const name = posix.basename(change.path);
    const isNew = change.before === undefined;
    const isSetting =
      kinds.isSetting(name, { isProjectRoot, isNew }) || /^home\/(\.config\/|.*\/config)/.test(change.path);
    const isOutput = !this.request.runsTests && change.path.startsWith("workspace/") && !change.path.includes("/bin/");
    if (isSetting || !(isOutput || (isNew && this.installs.areDeclared))) this.#revert(change, "undelivered");
    else if (isOutput) this.hasSource = true;
    else this.dependencies.push(change);
  }

  async #manifest(change: TreeChange, isExempt: boolean): Promise<void> {
    const { runsTests, commandPaths } = this.request;
    const name = posix.basename(change.path);
    if (!runsTests && commandPaths.subjects.has(displayPath(change.path).replace(/^workspace\//, "")))
      this.hasSource = true;
    else await this.#split(change, isExempt, (now, before) => withOldSettings(name, { before, now }));
  }

  /** For a file that is part source and part tests or settings. `join` takes each part from one version of it. */
  async #split(change: TreeChange, isExempt: boolean, join: (source: string, tests: string) => string): Promise<void> {
    const { after } = change;
    if (after?.type !== "file") return;
    const [older, newer] = [await textOf(this.store, change.before), await textOf(this.store, after)];
    const entryOf = async (text: string) => ({ ...after, ...(await this.batch.putFile(Buffer.from(text))) });
    const withOldTests = join(newer, older);
    this.hasSource ||= withOldTests !== older;
    if (withOldTests === newer) return;
    this.tests.push({ ...change, after: await entryOf(join(older, newer)) });
    if (!isExempt) this.#revert({ ...change, before: await entryOf(withOldTests) }, "protected");
  }

  async #packages(folder: TreeChange): Promise<void> {
    if (!(await differsBeyondCaches(this.store, folder))) return this.#revert(folder, "cache");
    if (!this.installs.areDeclared) return this.#revert(folder, "undelivered");
    const changes = await this.store.trees.compare(subtreeOf(folder.before), subtreeOf(folder.after), folder.path);
    for (const change of changes.filter((each) => !isSameEntry(each))) {
      const isGroup = /^(@.*|\.bin|\.pnpm|node_modules)$/.test(posix.basename(change.path)) && change.before;
      if (isGroup) await this.#packages(change);
      else if (!(await isKeptPackage(this.store, this.installs, change))) this.#revert(change, "undelivered");
      else this.dependencies.push(change);
    }
  }

  #protect(change: TreeChange): void {
    this.tests.push(change);
    this.#revert(change, "protected");
  }

  #revert(change: TreeChange, reason: Revert["reason"]): void {
    this.reverts.push({ ...change, reason });
  }
}

/** A glob that names a folder covers all that is in it. */
function matcherOf(globs: string[] = []): (path: string) => boolean {
  const bare = globs.map((glob) => posix.normalize(glob).replace(/\/$/, ""));
  return picomatch(
    bare.flatMap((glob) => [glob, `${glob}/**`]),
    { dot: true, nonegate: true },
  );
}

/** Running a package is enough to leave caches in its folder. */
function differsBeyondCaches(store: Store, { before, after }: TreeChange): Promise<boolean> {
  if (asLeaf(before) ?? asLeaf(after)) return Promise.resolve(!sameContent(before, after));
  return contentDiffers(store, subtreeOf(before), subtreeOf(after), CACHE);
}
