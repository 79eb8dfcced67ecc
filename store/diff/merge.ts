import type { Hash } from "../../core/json.ts";
import { type BytePath, displayPath, type FileEntry, sameContent, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { asDirectory, asLeaf, EMPTY_TREE, type LeafEntry, subtreeOf } from "../blobs/trees.ts";
import { isGitName } from "../git/git.ts";
import type { Store } from "../store.ts";
import { mergeText, readText } from "./lines.ts";

export interface Conflict {
  path: string;
  reason: string;
}

export interface Merge {
  /** At a conflict it holds what `ours` does. */
  tree: Hash;
  conflicts: Conflict[];
  /** The files that now hold lines from both sides. */
  combined: Set<BytePath>;
}

interface Sides<Value> {
  base: Value;
  ours: Value;
  theirs: Value;
}

/**
 * Makes in `ours` the changes from `base` to `theirs`, and looks at no other path. Times alone are no change.
 * Inside a `.git`, which even `git status` rewrites, there are no conflicts: a file that both changed is theirs.
 */
export async function mergeTrees(store: Store, sides: Sides<Hash>): Promise<Merge> {
  const merger = new Merger(store, store.blobs.batch());
  const tree = await merger.mergeDirectory("", sides);
  await merger.batch.flush();
  return { tree, conflicts: merger.conflicts, combined: merger.combined };
}

class Merger {
  readonly conflicts: Conflict[] = [];
  readonly combined = new Set<BytePath>();

  constructor(
    private readonly store: Store,
    readonly batch: BlobBatch,
  ) {}

  async mergeDirectory(parent: BytePath, trees: Sides<Hash>): Promise<Hash> {
    if (trees.base === trees.theirs || trees.ours === trees.theirs) return trees.ours;
    if (trees.base === EMPTY_TREE && trees.ours === EMPTY_TREE) return trees.theirs;
    const entries = new Map((await this.store.trees.list(trees.ours)).map((entry) => [entry.name, entry]));
    for (const { path, before, after } of await this.store.trees.compare(trees.base, trees.theirs, parent)) {
      const name = path.slice(path.lastIndexOf("/") + 1);
      const merged = await this.#mergeEntry(path, { base: before, ours: entries.get(name), theirs: after });
      if (merged) entries.set(name, merged);
      else entries.delete(name);
    }
    return this.store.trees.write(this.batch, [...entries.values()]);
  }

  /** A file and a folder of one name are merged apart, so a change of type is a deletion and an addition. */
  async #mergeEntry(path: BytePath, sides: Sides<TreeEntry | undefined>): Promise<TreeEntry | undefined> {
    const conflictsBefore = this.conflicts.length;
    const leaf = await this.#mergeLeaf(path, mapSides(sides, asLeaf));
    const hash = await this.mergeDirectory(path, mapSides(sides, subtreeOf));
    const { base, ours, theirs } = mapSides(sides, asDirectory);
    const kept = ours ?? theirs;
    const isDeleted = base !== undefined && !(ours && theirs) && hash === EMPTY_TREE;
    if (kept === undefined || isDeleted) return leaf;
    if (leaf === undefined) {
      return { ...kept, hash, mode: base && ours && theirs ? mergeModes({ base, ours, theirs }) : kept.mode };
    }
    this.conflicts.length = conflictsBefore;
    return this.#conflict(path, sides, `it is a folder on one side and a ${leaf.type} on the other`);
  }

  async #mergeLeaf(path: BytePath, sides: Sides<LeafEntry | undefined>): Promise<LeafEntry | undefined> {
    const { base, ours, theirs } = sides;
    if (sameContent(base, theirs) || sameContent(ours, theirs)) return ours;
    if (sameContent(base, ours)) return theirs;
    if (ours === undefined || theirs === undefined) {
      // A mode is no work that a deletion could lose.
      if (sameBytes(base, ours ?? theirs)) return undefined;
      return this.#conflict(path, sides, "one side changed it and the other deleted it");
    }
    if (sameBytes(ours, theirs) && base?.type !== "file") return ours;
    if (base === undefined) return this.#conflict(path, sides, "both sides added it, with different content");
    if (base.type !== "file" || ours.type !== "file" || theirs.type !== "file") {
      return this.#conflict(path, sides, "both sides changed it, and it is not a regular file on both");
    }
    return this.#mergeFile(path, { base, ours, theirs });
  }

  async #mergeFile(path: BytePath, files: Sides<FileEntry>): Promise<FileEntry> {
    const mode = mergeModes(files);
    if (files.theirs.hash === files.base.hash || files.theirs.hash === files.ours.hash) return { ...files.ours, mode };
    if (files.ours.hash === files.base.hash || isInGit(path)) return { ...files.theirs, mode };
    const [base, ours, theirs] = await Promise.all(
      [files.base, files.ours, files.theirs].map((file) => readText(this.store.blobs, file)),
    );
    if (base === undefined || ours === undefined || theirs === undefined) {
      return this.#conflict(path, files, "both sides changed it, and it is binary or too large to merge");
    }
    const merged = mergeText({ base, ours, theirs });
    if ("line" in merged) return this.#conflict(path, files, `both sides changed it near line ${merged.line}`);
    const hash = await this.batch.put(Buffer.from(merged.text, "latin1"));
    if (hash === files.ours.hash) return { ...files.ours, mode };
    this.combined.add(path);
    const mtimeMicros = Math.max(files.ours.mtimeMicros, files.theirs.mtimeMicros);
    return { ...files.ours, mode, mtimeMicros, hash, size: merged.text.length };
  }

  #conflict<Entry>(path: BytePath, sides: Sides<Entry>, reason: string): Entry {
    if (isInGit(path)) return sides.theirs;
    this.conflicts.push({ path: displayPath(path), reason });
    return sides.ours;
  }
}

function mapSides<From, To>(sides: Sides<From>, convert: (side: From) => To): Sides<To> {
  return { base: convert(sides.base), ours: convert(sides.ours), theirs: convert(sides.theirs) };
}

function mergeModes({ base, ours, theirs }: Sides<{ mode: number }>): number {
  const changedBits = base.mode ^ theirs.mode;
  return (ours.mode & ~changedBits) | (theirs.mode & changedBits);
}

function sameBytes(a: LeafEntry | undefined, b: LeafEntry | undefined): boolean {
  return a?.type === "file" && b?.type === "file" && a.hash === b.hash;
}

function isInGit(path: BytePath): boolean {
  return path.split("/").some(isGitName);
}
