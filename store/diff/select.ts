import type { Hash } from "../../core/json.ts";
import { type BytePath, displayPath, sameContent, type TreeChange, type TreeEntry } from "../../core/tree.ts";
import { asDirectory, asLeaf, isSameEntry, type LeafEntry, subtreeOf } from "../blobs/trees.ts";
import { isGitName } from "../git/git.ts";
import { IgnoreRules } from "../git/ignore-rules.ts";
import { pointedHash, StoredRepository } from "../git/stored-repository.ts";
import type { Store } from "../store.ts";

export interface Comparison {
  before: Hash;
  after: Hash;
  /** The workspace as it was imported, whose ignore files count. */
  rules: Hash;
  /** The snapshot that holds that workspace, and with it the user's global ignore rules. */
  imported?: Hash;
  /** Also take what those rules ignore. */
  all?: boolean;
}

export interface LeafChange {
  path: BytePath;
  before: LeafEntry | undefined;
  after: LeafEntry | undefined;
}

export interface Skipped {
  path: string;
  files: number;
  reason: "ignored" | "excluded";
}

export interface Selection {
  files: LeafChange[];
  /** The same changes and those of folders, for `Trees.edit` to make in `before`. */
  edits: [BytePath, TreeEntry | undefined][];
  skipped: Skipped[];
  /** Folders that gave way to a file or link although they hold something that must be left alone. */
  blocked: BytePath[];
}

/** The changes that are the user's business: not times, not `.git`, not what is ignored or `excluded`. */
export async function selectChanges(
  store: Store,
  comparison: Comparison,
  excluded: BytePath[] = [],
): Promise<Selection> {
  const repository = await StoredRepository.at(store, comparison.rules, "");
  const selector = new Selector(store, new Set(excluded), repository?.path);
  const rules = comparison.all ? undefined : await IgnoreRules.load(store, comparison.rules, comparison.imported);
  await selector.walk("", comparison, { rules });
  const { files, edits, blocked } = selector;
  return { files, edits, blocked, skipped: [...selector.skipped.values()] };
}

/** The outermost path that is skipped, under which all below it is summed up. */
interface Skip {
  path: BytePath;
  reason: Skipped["reason"];
}

interface WalkState {
  rules: IgnoreRules | undefined;
  skip?: Skip;
}

class Selector {
  readonly files: Selection["files"] = [];
  readonly edits: Selection["edits"] = [];
  readonly blocked: Selection["blocked"] = [];
  readonly skipped = new Map<BytePath, Skipped>();

  constructor(
    private readonly store: Store,
    private readonly excluded: Set<BytePath>,
    private readonly gitDirectory: BytePath | undefined,
  ) {}

  /** Returns whether it held any change back. */
  async walk(parent: BytePath, trees: { before: Hash; after: Hash }, context: WalkState): Promise<boolean> {
    let heldBack = false;
    for (const change of await this.store.trees.compare(trees.before, trees.after, parent)) {
      const { path } = change;
      const isGit = isGitName(path.slice(path.lastIndexOf("/") + 1)) || path === this.gitDirectory;
      if (isGit || (await this.#entry(change, context))) heldBack = true;
    }
    return heldBack;
  }

  /** What goes is taken before what comes in its place. */
  async #entry(change: TreeChange, context: WalkState): Promise<boolean> {
    if (asLeaf(change.before)) {
      const leafHeld = await this.#leaf(change, context);
      return (await this.#directory(change, context)) || leafHeld;
    }
    const directoryHeld = await this.#directory(change, context);
    const leafHeld = await this.#leaf(change, context);
    if (directoryHeld && !leafHeld && asLeaf(change.after)) this.blocked.push(change.path);
    return directoryHeld || leafHeld;
  }

  async #leaf(change: TreeChange, context: WalkState): Promise<boolean> {
    const { path } = change;
    const [before, after] = [asLeaf(change.before), asLeaf(change.after)];
    if (sameContent(before, after)) return false;
    // Git has written the pointer to the very same content, as it does when it is set not to smudge.
    if (before?.type === "file" && (await pointedHash(this.store.blobs, after)) === before.hash) return false;
    const skip = await this.#skip(path, false, context);
    if (skip) {
      const files = (this.skipped.get(skip.path)?.files ?? 0) + 1;
      this.skipped.set(skip.path, { path: displayPath(skip.path), files, reason: skip.reason });
      return true;
    }
    this.files.push({ path, before, after });
    this.edits.push([path, after]);
    return false;
  }

  async #directory(change: TreeChange, context: WalkState): Promise<boolean> {
    const { path } = change;
    const [before, after] = [asDirectory(change.before), asDirectory(change.after)];
    if (isSameEntry({ before, after })) return false;
    // Tools such as pytest tag their caches, and so do not ask a project to ignore them.
    const isNewCache = context.rules && !before && (await this.store.trees.lookup(subtreeOf(after), "CACHEDIR.TAG"));
    const skip =
      (await this.#skip(path, true, context)) ?? (isNewCache ? { path, reason: "ignored" as const } : undefined);
    const rules = skip ? context.rules : await context.rules?.enter(path);
    const editsBefore = this.edits.length;
    const heldBack = await this.walk(path, { before: subtreeOf(before), after: subtreeOf(after) }, { rules, skip });
    if (sameContent(before, after)) return heldBack;

    // A folder is not made for the sake of what is skipped, nor removed with such things in it.
    const isNeeded = after && (before ? !skip : this.edits.length > editsBefore);
    if (!isNeeded && (heldBack || skip)) return true;
    this.edits.push([path, after && { ...after, hash: subtreeOf(before) }]);
    return heldBack;
  }

  async #skip(path: BytePath, isDirectory: boolean, { rules, skip }: WalkState): Promise<Skip | undefined> {
    if (skip?.reason === "excluded") return skip;
    if (this.excluded.has(path)) return { path, reason: "excluded" };
    const ignored = skip ?? (rules?.matches(path, isDirectory) ? { path, reason: "ignored" } : undefined);
    return ignored && !(await rules?.tracks(path)) ? ignored : undefined;
  }
}
