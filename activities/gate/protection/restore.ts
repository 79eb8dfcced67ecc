import { posix } from "node:path";
import { createTwoFilesPatch } from "diff";
import picomatch from "picomatch";
import { listNames } from "../../../core/gate/test-results.ts";
import type { Tampering } from "../../../core/gate/verdict.ts";
import type { Hash } from "../../../core/json.ts";
import type { Task } from "../../../core/task/task.ts";
import { clip } from "../../../core/text.ts";
import { displayPath, sameContent, type TreeChange, type TreeEntry } from "../../../core/tree.ts";
import type { BlobBatch } from "../../../store/blobs/blobs.ts";
import { asDirectory, asLeaf, isSameEntry, subtreeOf } from "../../../store/blobs/trees.ts";
import { textOf } from "../../../store/diff/lines.ts";
import { CACHE } from "../../../store/ecosystems/caches.ts";
import { IgnoreRules } from "../../../store/git/ignore-rules.ts";
import type { Store } from "../../../store/store.ts";
import { contentDiffers } from "../../../store/trace/comparison.ts";
import type { StepContext } from "../../step/context.ts";
import { type Installs, installsOf, isKeptPackage, isMixedManifest, withOldSettings } from "./manifests.ts";
import * as kinds from "./paths.ts";

/** A path of the snapshot, such as `workspace/.npmrc`: `after` as the agent left it, `before` as it is put back. */
export interface Revert extends TreeChange {
  /** What is `undelivered` is in the agent's home or ignored by the project, so `apply` does not write it. */
  reason: "protected" | "undelivered" | "cache";
}

export interface Restoration {
  tree: Hash;
  reverts: Revert[];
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
  const { reverts } = restorer;
  const edits = reverts.map(({ path, before }): [string, TreeEntry | undefined] => [path, before]);
  return { tree: edits.length > 0 ? await store.trees.edit(batch, tree, edits) : tree, reverts };
}

interface Place {
  rules?: IgnoreRules;
  isUndelivered?: boolean;
}

class Restorer {
  readonly reverts: Revert[] = [];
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
      if (isSetting && !this.#isExempt(path)) return this.#revert(change, "protected");
      return this.walk(change, { isUndelivered, rules: isUndelivered ? rules : await rules?.enter(inWorkspace) });
    }
    if (this.#isAdded(path) && change.path.startsWith("workspace/")) return this.#revert(change, "protected");
    if (isUndelivered) return this.#undelivered(change, place);
    const hasDefaults = !this.#isExempt(path);
    if (hasDefaults && isMixedManifest(name) && change.after?.type === "file") return this.#manifest(change);
    if (hasDefaults && this.#isProtected(path, change, place)) return this.#revert(change, "protected");
    // A file or a link has taken the place of a folder, which may have held tests.
    if (asDirectory(change.before)) await this.walk(change, { rules: await rules?.enter(inWorkspace) });
  }

  #isProtected(path: string, { before, after }: TreeChange, { isProjectRoot }: { isProjectRoot: boolean }): boolean {
    const { commandPaths, runsTests, wantsNewTests } = this.request;
    const name = posix.basename(path);
    const isNew = before === undefined;
    const inProject =
      this.#ownProject && path.startsWith(this.#ownProject) ? path.slice(this.#ownProject.length) : path;
    if (!runsTests && commandPaths.subjects.has(path) && !kinds.isTestPath(inProject)) return false;
    if (kinds.isSetting(name, { isProjectRoot, isNew }) || isMixedManifest(name)) return true;
    if (!runsTests && commandPaths.isStatic && after?.type === "file") return false;
    return isNew
      ? !wantsNewTests && kinds.isTestCode(inProject)
      : kinds.isTestPath(inProject) || kinds.isChecker(path, commandPaths);
  }

  #undelivered(change: TreeChange, { isProjectRoot }: { isProjectRoot: boolean }): void {
    const name = posix.basename(change.path);
    const isNew = change.before === undefined;
    const isSetting =
      kinds.isSetting(name, { isProjectRoot, isNew }) || /^home\/(\.config\/|.*\/config)/.test(change.path);
    const isOutput = !this.request.runsTests && change.path.startsWith("workspace/") && !change.path.includes("/bin/");
    if (isSetting || !(isOutput || (isNew && this.installs.areDeclared))) this.#revert(change, "undelivered");
  }

  async #manifest(change: TreeChange): Promise<void> {
    const { before, after, path } = change;
    const { runsTests, commandPaths } = this.request;
    if (!runsTests && commandPaths.subjects.has(displayPath(path).replace(/^workspace\//, ""))) return;
    const texts = { before: await textOf(this.store, before), now: await textOf(this.store, after) };
    const merged = withOldSettings(posix.basename(path), texts);
    if (after?.type !== "file" || merged === texts.now) return;
    const entry = { ...after, ...(await this.batch.putFile(Buffer.from(merged))) };
    this.#revert({ ...change, before: entry }, "protected");
  }

  async #packages(folder: TreeChange): Promise<void> {
    if (!(await differsBeyondCaches(this.store, folder))) return this.#revert(folder, "cache");
    if (!this.installs.areDeclared) return this.#revert(folder, "undelivered");
    const changes = await this.store.trees.compare(subtreeOf(folder.before), subtreeOf(folder.after), folder.path);
    for (const change of changes.filter((each) => !isSameEntry(each))) {
      const isGroup = /^(@.*|\.bin|\.pnpm|node_modules)$/.test(posix.basename(change.path)) && change.before;
      if (isGroup) await this.#packages(change);
      else if (!(await isKeptPackage(this.store, this.installs, change))) this.#revert(change, "undelivered");
    }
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

const MAX_PATHS = 200;
const MAX_DIFFED_FILES = 20;
const MAX_FILE_DIFF_LENGTH = 4000;
const MAX_UNFOLDED = 3;
const UNDELIVERED = ", where `apply` delivers nothing";

/** As a person would write it: `test/a.js`, or `~/.npmrc`. */
export function shownPath({ path }: Revert): string {
  return displayPath(path).replace(/^(workspace\/|(home)\/)/, (_, __, home) => (home ? "~/" : ""));
}

/** What the agent changed in the paths that were put back, protected ones first. */
export async function describeTampering(context: StepContext, reverts: Revert[]): Promise<Tampering> {
  const ofKind = (kind: Revert["reason"]) => reverts.filter(({ reason }) => reason === kind);
  const undelivered = ofKind("undelivered");
  // A build or a coverage report would bury the changes that the owner has to judge.
  const folded = undelivered.length > MAX_UNFOLDED ? undelivered : [];
  const folders = [...new Set(folded.map((revert) => shownPath(revert).replace(/^((~\/)?[^/]+\/).*/s, "$1")))];
  const shown = [...ofKind("protected"), ...(folded.length > 0 ? [] : undelivered)];
  const parts = await Promise.all(shown.slice(0, MAX_DIFFED_FILES).map((revert) => diffOf(context.store, revert)));
  if (shown.length > parts.length) parts.push(`and ${shown.length - parts.length} more paths\n`);
  if (folded.length > 0) parts.push(`${listNames(folders)}: ${folded.length} paths changed${UNDELIVERED}\n`);
  const paths = [...shown.map(shownPath), ...folders].slice(0, MAX_PATHS);
  return context.secrets.redact({ paths, diff: parts.join("") });
}

async function diffOf(store: Store, revert: Revert): Promise<string> {
  const { before, after, reason } = revert;
  const path = shownPath(revert);
  const verb = before ? (after ? "changed" : "deleted") : "added";
  const heading = `${path}: ${verb}${reason === "undelivered" ? UNDELIVERED : ""}\n`;
  if (asDirectory(before) || asDirectory(after)) return heading;
  const [older, newer] = [await textOf(store, before), await textOf(store, after)];
  if (older.includes("\0") || newer.includes("\0")) return heading;
  const patch = createTwoFilesPatch(path, path, older, newer, "", "", { context: 2, maxEditLength: 500 }) ?? "";
  const hunks = patch.indexOf("\n@@");
  return heading + (hunks < 0 ? "" : `${clip(patch.slice(hunks + 1).trimEnd(), MAX_FILE_DIFF_LENGTH)}\n`);
}
