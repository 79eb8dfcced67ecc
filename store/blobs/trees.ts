import type { Hash } from "../../core/json.ts";
import {
  type BytePath,
  type DirectoryEntry,
  joinPath,
  sameContent,
  type TreeChange,
  type TreeEntry,
  TreeNode,
} from "../../core/tree.ts";
import type { BlobBatch, Blobs } from "./blobs.ts";
import { sha256 } from "./hash.ts";

export const EMPTY_TREE: Hash = sha256("[]");

/** A file or a link. */
export type LeafEntry = Exclude<TreeEntry, DirectoryEntry>;

export function asLeaf(entry: TreeEntry | undefined): LeafEntry | undefined {
  return entry?.type === "directory" ? undefined : entry;
}

export function asDirectory(entry: TreeEntry | undefined): DirectoryEntry | undefined {
  return entry?.type === "directory" ? entry : undefined;
}

export function subtreeOf(entry: TreeEntry | undefined): Hash {
  return entry?.type === "directory" ? entry.hash : EMPTY_TREE;
}

/** Whether nothing but an entry's own time has changed. */
export function isSameEntry({ before, after }: Omit<TreeChange, "path">): boolean {
  return sameContent(before, after) && subtreeOf(before) === subtreeOf(after);
}

/** Merkle trees of files. Every operation costs what it touches, whatever the size of the tree. */
export class Trees {
  constructor(private readonly blobs: Blobs) {}

  async list(tree: Hash): Promise<TreeEntry[]> {
    return tree === EMPTY_TREE ? [] : this.blobs.readJson(tree, TreeNode);
  }

  write(batch: BlobBatch, entries: TreeEntry[]): Promise<Hash> {
    return batch.putPlainJson(entries.map(inFixedKeyOrder).sort((a, b) => (a.name < b.name ? -1 : 1)));
  }

  /** Follows no link. */
  async lookup(tree: Hash, path: BytePath): Promise<TreeEntry | undefined> {
    let entry: TreeEntry | undefined;
    for (const name of path.split("/")) {
      entry = (await this.list(tree)).find((candidate) => candidate.name === name);
      tree = subtreeOf(entry);
    }
    return entry;
  }

  async subtree(tree: Hash, path: BytePath): Promise<Hash> {
    return subtreeOf(await this.lookup(tree, path));
  }

  /** The project's part of a snapshot, which also holds the sandbox's home. */
  workspace(snapshot: Hash): Promise<Hash> {
    return this.subtree(snapshot, "workspace");
  }

  /** The entries of one directory that differ in any way, times included, sorted by name. */
  async compare(before: Hash, after: Hash, parent: BytePath = ""): Promise<TreeChange[]> {
    if (before === after) return [];
    const byName = async (tree: Hash) => new Map((await this.list(tree)).map((entry) => [entry.name, entry]));
    const [older, newer] = await Promise.all([byName(before), byName(after)]);
    return [...new Set([...older.keys(), ...newer.keys()])]
      .sort()
      .map((name) => ({ path: joinPath(parent, name), before: older.get(name), after: newer.get(name) }))
      .filter((change) => JSON.stringify(change.before) !== JSON.stringify(change.after));
  }

  /** Every difference, a directory before its contents. `enter` can keep the walk out of a directory. */
  async *diff(
    before: Hash,
    after: Hash,
    enter: (directory: TreeChange) => boolean | Promise<boolean> = () => true,
    parent: BytePath = "",
  ): AsyncGenerator<TreeChange> {
    for (const change of await this.compare(before, after, parent)) {
      yield change;
      const [older, newer] = [subtreeOf(change.before), subtreeOf(change.after)];
      if (older !== newer && (await enter(change))) yield* this.diff(older, newer, enter, change.path);
    }
  }

  /** A tree with these paths set to an entry or, for undefined, removed. Missing parents are made. */
  async edit(batch: BlobBatch, tree: Hash, edits: Iterable<[BytePath, TreeEntry | undefined]>): Promise<Hash> {
    const entries = new Map((await this.list(tree)).map((entry) => [entry.name, entry]));
    const deeper = new Map<string, Map<BytePath, TreeEntry | undefined>>();
    for (const [path, entry] of edits) {
      const [name = "", ...rest] = path.split("/");
      const inner = deeper.get(name) ?? new Map<BytePath, TreeEntry | undefined>();
      if (rest.length > 0) deeper.set(name, inner.set(rest.join("/"), entry));
      else if (entry) entries.set(name, { ...entry, name });
      else entries.delete(name);
    }
    for (const [name, inner] of deeper) {
      const old = entries.get(name);
      if (old?.type !== "directory" && ![...inner.values()].some(Boolean)) continue;
      const { mode, mtimeMicros } = old?.type === "directory" ? old : { mode: 0o755, mtimeMicros: 0 };
      const hash = await this.edit(batch, subtreeOf(old), inner);
      entries.set(name, { type: "directory", name, mode, mtimeMicros, hash });
    }
    return this.write(batch, [...entries.values()]);
  }
}

function inFixedKeyOrder(entry: TreeEntry): TreeEntry {
  const { name, mode, mtimeMicros } = entry;
  switch (entry.type) {
    case "file":
      return { type: "file", name, mode, mtimeMicros, hash: entry.hash, size: entry.size };
    case "directory":
      return { type: "directory", name, mode, mtimeMicros, hash: entry.hash };
    case "link":
      return { type: "link", name, mode, mtimeMicros, target: entry.target };
  }
}

const MAX_LINKS = 40;

/** The file or directory at a path, following links as the kernel would. One that leads out of the tree finds nothing. */
export async function resolveInTree(trees: Trees, tree: Hash, path: BytePath): Promise<TreeEntry | undefined> {
  const root: TreeEntry = { type: "directory", name: "", mode: 0o755, mtimeMicros: 0, hash: tree };
  const walked: TreeEntry[] = [root];
  const ahead = path.split("/");
  let links = 0;
  for (let name = ahead.shift(); name !== undefined; name = ahead.shift()) {
    const parent = walked.at(-1);
    if (parent?.type !== "directory") return undefined;
    if (name === "..") walked.pop();
    if (["", ".", ".."].includes(name)) continue;
    const entry = await trees.lookup(parent.hash, name);
    if (entry === undefined) return undefined;
    if (entry.type !== "link") walked.push(entry);
    else if (entry.target.startsWith("/") || ++links > MAX_LINKS) return undefined;
    else ahead.unshift(...entry.target.split("/"));
  }
  return walked.at(-1);
}
