import { createHash } from "node:crypto";
import type { Hash } from "../../core/json.ts";
import { type BytePath, joinPath } from "../../core/tree.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import type { LeafEntry } from "../../store/blobs/trees.ts";
import { selectChanges } from "../../store/diff/select.ts";
import { isGitName } from "../../store/git/git.ts";
import { IgnoreRules } from "../../store/git/ignore-rules.ts";
import { inheritOuterRepository } from "../../store/git/outer-repository.ts";
import type { Store } from "../../store/store.ts";
import type { ApplyRequest } from "../changes/index.ts";

/** For each path, the kind and the hash of what is there. */
export type Listing = Map<BytePath, string>;

interface Leaf {
  path: BytePath;
  entry: LeafEntry;
  /** The rules of its repository, if they ignore it. */
  ignoredBy: IgnoreRules | undefined;
}

/**
 * The owner's folder as `apply` leaves it. A copy of it may have no git index, and its ignore files may be the
 * agent's, so what is tracked in spite of a rule and what the run wrote are named outright.
 */
export async function deliveredFiles(
  store: Store,
  { origin, result, excluded }: Omit<ApplyRequest, "directory">,
): Promise<{ tree: Hash; alwaysCovered: BytePath[] }> {
  const comparison = { before: origin.tree, after: result, rules: origin.tree, imported: origin.snapshot };
  const { edits, files } = await selectChanges(store, comparison, excluded);
  const batch = store.blobs.batch();
  const tree = await store.trees.edit(batch, origin.tree, edits);
  await batch.flush();
  await inheritOuterRepository(store, { from: origin.tree, to: tree });

  const covered = new Set(files.filter(({ after }) => after).map(({ path }) => path));
  for await (const { path, ignoredBy } of leavesOf(store, tree)) if (await ignoredBy?.tracks(path)) covered.add(path);
  return { tree, alwaysCovered: [...covered].sort() };
}

/** Of a mode only the owner's execute bit counts, as in git: the rest depends on the umask of whoever has the copy. */
export async function listFiles(store: Store, tree: Hash, alwaysCovered: BytePath[]): Promise<Listing> {
  const covered = new Set(alwaysCovered);
  const listing: Listing = new Map();
  for await (const { path, entry, ignoredBy } of leavesOf(store, tree)) {
    if (ignoredBy && !covered.has(path)) continue;
    if (entry.type === "link") listing.set(path, `link ${sha256(Buffer.from(entry.target, "latin1"))}`);
    else listing.set(path, `${entry.mode & 0o100 ? "exec" : "file"} ${entry.hash}`);
  }
  return listing;
}

export function digestOf(listing: Listing): Hash {
  const hash = createHash("sha256");
  for (const path of [...listing.keys()].sort()) hash.update(`${listing.get(path)} ${path}\0`, "latin1");
  return hash.digest("hex");
}

/** The user's global rules do not count, since whoever checks a receipt has others. */
async function* leavesOf(store: Store, root: Hash): AsyncGenerator<Leaf> {
  async function* walk(parent: BytePath, tree: Hash, rules: IgnoreRules, inIgnored: boolean): AsyncGenerator<Leaf> {
    for (const entry of await store.trees.list(tree)) {
      if (isGitName(entry.name)) continue;
      const path = joinPath(parent, entry.name);
      const isIgnored = inIgnored || rules.matches(path, entry.type === "directory");
      if (entry.type !== "directory") yield { path, entry, ignoredBy: isIgnored ? rules : undefined };
      else yield* walk(path, entry.hash, isIgnored ? rules : await rules.enter(path), isIgnored);
    }
  }
  yield* walk("", root, await IgnoreRules.load(store, root), false);
}
