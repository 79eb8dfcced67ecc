import type { BigIntStats } from "node:fs";
import type { Hash } from "../../../core/json.ts";
import {
  type BytePath,
  isSnapshotRoot,
  joinPath,
  toBytePath,
  type TreeEntry,
  unreadEntry,
} from "../../../core/tree.ts";
import type { BlobBatch } from "../../../store/blobs/blobs.ts";
import { EMPTY_TREE, Trees } from "../../../store/blobs/trees.ts";
import { type Folder, holdFolder } from "../../../store/files/held-folder.ts";
import { attributesOf, openLeaf, putLeaf } from "../../../store/files/leaf.ts";
import { checkSize, type LeftOut } from "../../../store/files/scan.ts";
import { timeSlicer } from "../../../store/files/time-slice.ts";
import type { ChangedPaths } from "./change-marker.ts";
import { MAX_RELOCATED_BYTES, type Relocation } from "./relocation.ts";

interface RescanOptions {
  root: string;
  trees: Trees;
  /** What the directory held before `changes`. */
  tree: Hash;
  changes: ChangedPaths | undefined;
  /** Which directory was at a path then. Files in one that was moved there keep their old change times. */
  inodeOf: (path: BytePath) => bigint | undefined;
  signal?: AbortSignal;
}

export interface Found {
  parent: Folder;
  path: BytePath;
  name: BytePath;
  stats: BigIntStats;
}

/** Walks only where something has changed, and takes the rest from the tree that the directory held. */
abstract class Rescan {
  readonly #yieldIfDue: ReturnType<typeof timeSlicer>;

  constructor(protected readonly options: RescanOptions) {
    this.#yieldIfDue = timeSlicer(options.signal);
  }

  /** The entry for anything but a directory that was there before. */
  protected abstract describe(found: Found): Promise<TreeEntry | undefined>;
  protected abstract write(entries: TreeEntry[]): Promise<Hash>;

  async run(): Promise<Hash> {
    const { root, tree, changes } = this.options;
    if (changes?.size === 0) return tree;
    using top = holdFolder(toBytePath(root));
    return await this.#list(top, changes ? tree : EMPTY_TREE);
  }

  protected async directory({ parent, name, stats }: Found, before: Hash): Promise<TreeEntry> {
    using _ = parent.unlock(name, stats, 0o500);
    using folder = parent.enter(name);
    return { type: "directory", ...attributesOf(name, stats), hash: await this.#list(folder, before) };
  }

  async #list(parent: Folder, before: Hash): Promise<Hash> {
    const { trees, changes, inodeOf } = this.options;
    const known = new Map((await trees.list(before)).map((entry) => [entry.name, entry]));
    const entries: TreeEntry[] = [];
    for (const name of parent.names()) {
      if (parent.path === "" && !isSnapshotRoot(name)) continue;
      const path = joinPath(parent.path, name);
      let entry = known.get(name);
      if (entry === undefined || changes?.has(path)) {
        await this.#yieldIfDue();
        const found = { parent, path, name, stats: parent.stat(name) };
        // `find` does not look into a locked directory.
        const isOpen = found.stats.isDirectory() && (found.stats.mode & 0o500n) === 0o500n;
        entry = await (entry?.type === "directory" && isOpen && inodeOf(path) === found.stats.ino
          ? this.directory(found, entry.hash)
          : this.describe(found));
      }
      if (entry) entries.push(entry);
    }
    return this.write(entries);
  }
}

/** Stores what has changed, in its canonical form. */
export class SnapshotScan extends Rescan {
  readonly leftOut: LeftOut[] = [];
  /** Of the directories that are new at their paths. */
  readonly inodes = new Map<BytePath, bigint>();
  /** For each file with several names, how many have not been met. */
  readonly #unmetLinks = new Map<bigint, bigint>();
  readonly #size = { files: 0, bytes: 0 };

  constructor(
    options: RescanOptions,
    private readonly into: { batch: BlobBatch; relocation: Relocation },
  ) {
    super(options);
  }

  /** False if the directory has more than its tree says: a socket, or a file that can be written from outside. */
  get isExact(): boolean {
    return this.leftOut.length === 0 && [...this.#unmetLinks.values()].every((count) => count === 0n);
  }

  protected override write(entries: TreeEntry[]): Promise<Hash> {
    return this.options.trees.write(this.into.batch, entries);
  }

  protected override async describe(found: Found): Promise<TreeEntry | undefined> {
    const { parent, path, name, stats } = found;
    this.#size.files++;
    this.#size.bytes += Number(stats.size);
    checkSize(this.#size);
    if (stats.isDirectory()) {
      this.inodes.set(path, stats.ino);
      return this.directory(found, EMPTY_TREE);
    }
    if (!stats.isFile() && !stats.isSymbolicLink()) return void this.leftOut.push({ path, reason: "special" });
    if (stats.nlink > 1n) this.#unmetLinks.set(stats.ino, (this.#unmetLinks.get(stats.ino) ?? stats.nlink) - 1n);
    const { batch, relocation } = this.into;
    using _ = stats.isFile() ? parent.unlock(name, stats, 0o400) : undefined;
    const leaf = parent.at(name, (reached) => openLeaf(reached, stats, MAX_RELOCATED_BYTES));
    if ("content" in leaf) leaf.content = relocation.canonicalContent(path, leaf.content);
    if ("target" in leaf) leaf.target = relocation.canonicalTarget(leaf.target);
    return await putLeaf(batch, leaf, { name, stats, signal: this.options.signal });
  }
}

/** Trees that say which parts of a directory are still good, for `restoreTree` to start from. They are never stored. */
export class ReusableTrees extends Trees {
  readonly #reusable = new Map<Hash, TreeEntry[]>();

  add(entries: TreeEntry[]): Hash {
    const name = `reusable-${this.#reusable.size}`;
    this.#reusable.set(name, entries);
    return name;
  }

  override async list(tree: Hash): Promise<TreeEntry[]> {
    return this.#reusable.get(tree) ?? super.list(tree);
  }
}

/** Finds what is still good in a directory after commands have run in it. It reads no file. */
export class DirtyScan extends Rescan {
  constructor(protected override readonly options: RescanOptions & { trees: ReusableTrees }) {
    super(options);
  }

  protected override describe({ name }: Found): Promise<TreeEntry> {
    return Promise.resolve(unreadEntry(name));
  }

  protected override write(entries: TreeEntry[]): Promise<Hash> {
    return Promise.resolve(this.options.trees.add(entries));
  }
}

/** What is good in a clone of another directory that held `tree`: all but what names that directory. */
export async function reusableInClone(
  reusable: ReusableTrees,
  relocation: Relocation,
  tree: Hash,
  parent = "",
): Promise<Hash> {
  const entries = await reusable.list(tree);
  relocation.enter(parent, entries);
  const kept: TreeEntry[] = [];
  for (const entry of entries) {
    const path = joinPath(parent, entry.name);
    if (entry.type === "directory") {
      kept.push({ ...entry, hash: await reusableInClone(reusable, relocation, entry.hash, path) });
    } else {
      const isLocal = entry.type === "link" ? entry.target.startsWith("/") : relocation.rewriter(path, entry);
      kept.push(isLocal ? unreadEntry(entry.name) : entry);
    }
  }
  return JSON.stringify(kept) === JSON.stringify(entries) ? tree : reusable.add(kept);
}
