import type { BigIntStats } from "node:fs";
import { errorCode, RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { type BytePath, displayPath, joinPath, toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { EMPTY_TREE, subtreeOf, type Trees } from "../blobs/trees.ts";
import { type Folder, holdFolder, usersFolder } from "./held-folder.ts";
import { attributesOf, openLeaf, putLeaf } from "./leaf.ts";
import { timeSlicer } from "./time-slice.ts";

export const MAX_FILES = 2_000_000;
const MAX_BYTES = 50 * 1024 ** 3;

/** For each directory, its tree and a line for each entry that changes whenever that entry does. */
export type ScanMemo = Map<BytePath, { tree: Hash; stamps: string }>;

export interface LeftOut {
  path: BytePath;
  reason: "special" | "unreadable" | "excluded";
}

export interface ScanOptions {
  directory: string;
  trees: Trees;
  batch: BlobBatch;
  /** From the last scan of this directory: files whose stamp is the same are not read again. */
  memo?: ScanMemo;
  exclude?: (path: BytePath, name: BytePath, isDirectory: boolean) => boolean | Promise<boolean>;
  /** Sees all that is not excluded, a directory before its contents. An entry that it gives is stored for the file. */
  substitute?: (batch: BlobBatch, path: BytePath, stats: BigIntStats) => Promise<TreeEntry | undefined> | undefined;
  /** The files are a sandbox's, and not the user's. An unreadable one is unlocked for a moment, not left out. */
  owned?: boolean;
  /** `directory` is an overlay's upper layer. What it does not hold is in `lower`, if the merged view still lists it. */
  overlay?: { merged: string; lower: Hash };
  signal?: AbortSignal;
  onProgress?: (files: number) => void;
}

export interface Scan {
  tree: Hash;
  memo: ScanMemo;
  leftOut: LeftOut[];
  /** The entries and bytes that the directory itself holds. */
  files: number;
  bytes: number;
}

/** A write in the same tick of the file system's clock leaves the stamp as it was, so newer stamps are not trusted. */
const CLOCK_TICK_MS = { owned: 20, foreign: 2000 };
const UNTRUSTED = "?";

/** Stores a directory as a tree. It follows no link and opens nothing but regular files. */
export async function scanDirectory(options: ScanOptions): Promise<Scan> {
  const { directory, owned, overlay } = options;
  const scanner = new Scanner(options);
  using own = (owned ? holdFolder : usersFolder)(toBytePath(directory));
  using merged = overlay && holdFolder(toBytePath(overlay.merged));
  const stats = own.stat(".");
  using _ = scanner.unlock({ own, merged }, { name: ".", stats }, 0o500);
  const tree = await scanner.scan({ own, merged }, stats, () => Promise.resolve(overlay?.lower ?? EMPTY_TREE));
  return { ...scanner.result, tree };
}

export function checkSize({ files, bytes }: { files: number; bytes: number }): void {
  if (files > MAX_FILES || bytes > MAX_BYTES) {
    throw new RefusedError(
      `The files are past the limit of ${MAX_FILES.toLocaleString("en")} entries or ${MAX_BYTES / 1024 ** 3} GiB.`,
    );
  }
}

interface Found {
  name: BytePath;
  stats: BigIntStats;
  stamp: string;
  subtree?: Hash;
  substitute?: TreeEntry;
}

/** A directory, and for one of an upper layer, the same in the overlay's merged view. */
interface Views {
  own: Folder;
  merged: Folder | undefined;
}

class Scanner {
  readonly result: Omit<Scan, "tree"> = { memo: new Map(), leftOut: [], files: 0, bytes: 0 };
  readonly #root: BytePath;
  readonly #yieldIfDue: ReturnType<typeof timeSlicer>;
  readonly #trustedBeforeNs: bigint;

  constructor(private readonly options: ScanOptions) {
    this.#root = toBytePath(options.directory);
    this.#yieldIfDue = timeSlicer(options.signal);
    this.#trustedBeforeNs = BigInt(Date.now() - CLOCK_TICK_MS[options.owned ? "owned" : "foreign"]) * 1_000_000n;
  }

  async scan(views: Views, stats: BigIntStats, lowerTree: () => Promise<Hash>): Promise<Hash> {
    const { trees, batch, memo, overlay } = this.options;
    const { path } = views.own;
    let lowerEntries: Promise<TreeEntry[]> | undefined;
    const lower = () => (lowerEntries ??= lowerTree().then((tree) => trees.list(tree)));
    const { found, names } = await this.#list(views, lower);

    // In an upper layer a deletion shows only in the directory's own stamp.
    const stamps = [overlay ? this.#stamp("", stats) : "", ...found.map(({ stamp }) => stamp)];
    const joined = stamps.join("\0");
    const known = memo?.get(path);
    let tree = known?.stamps === joined && !stamps.includes(UNTRUSTED) ? known.tree : undefined;
    if (tree === undefined) {
      const inherited = views.merged ? this.#inherited(views.merged, names, await lower()) : [];
      const entries = await this.#read(views, found, known);
      tree = await trees.write(batch, [...inherited, ...entries]);
      if (entries.length < found.length) return tree;
    }
    this.result.memo.set(path, { tree, stamps: joined });
    return tree;
  }

  unlock(
    { own, merged }: Views,
    { name, stats }: Pick<Found, "name" | "stats">,
    needed: number,
  ): Disposable | undefined {
    // An overlay caches modes, so it must be changed through its merged view.
    return this.options.owned ? (merged ?? own).unlock(name, stats, needed) : undefined;
  }

  async #list(views: Views, lower: () => Promise<TreeEntry[]>): Promise<{ found: Found[]; names: BytePath[] }> {
    const names = views.own.names();
    const found: Found[] = [];
    for (const name of names) {
      const path = joinPath(views.own.path, name);
      const rest = this.#yieldIfDue();
      if (rest) await rest;
      try {
        const stats = views.own.stat(name);
        const isDirectory = stats.isDirectory();
        const excluded = this.options.exclude?.(path, name, isDirectory);
        if (excluded && (await excluded)) {
          this.result.leftOut.push({ path, reason: "excluded" });
          continue;
        }
        const substituting = this.options.substitute?.(this.options.batch, path, stats);
        const substitute = substituting && (await substituting);
        if (substitute) {
          found.push({ name, stats, substitute, stamp: JSON.stringify(substitute) });
          this.#count(Number(stats.size));
        } else if (isDirectory) {
          const lowerTree = async () => subtreeOf((await lower()).find((entry) => entry.name === name));
          using _ = this.unlock(views, { name, stats }, 0o500);
          using own = views.own.enter(name);
          using merged = views.merged?.enter(name);
          const subtree = await this.scan({ own, merged }, stats, lowerTree);
          found.push({ name, stats, subtree, stamp: `${name}/${stats.mode}/${stats.mtimeNs}/${subtree}` });
          this.#count(0);
        } else if (stats.isFile() || stats.isSymbolicLink()) {
          found.push({ name, stats, stamp: this.#stamp(name, stats) });
          this.#count(Number(stats.size));
        } else if (!(this.options.overlay && stats.isCharacterDevice())) {
          this.result.leftOut.push({ path, reason: "special" });
        }
      } catch (error) {
        this.#tolerate(path, error);
      }
    }
    return { found, names };
  }

  async #read(views: Views, found: Found[], known?: { tree: Hash; stamps: string }): Promise<TreeEntry[]> {
    const unchanged = new Set(known?.stamps.split("\0"));
    unchanged.delete(UNTRUSTED);
    const previous = new Map((await this.options.trees.list(known?.tree ?? EMPTY_TREE)).map((old) => [old.name, old]));
    const entries: TreeEntry[] = [];
    for (const item of found) {
      const path = joinPath(views.own.path, item.name);
      await this.#yieldIfDue();
      try {
        entries.push((unchanged.has(item.stamp) && previous.get(item.name)) || (await this.#entry(views, item)));
      } catch (error) {
        this.#tolerate(path, error);
      }
    }
    return entries;
  }

  async #entry(views: Views, { name, stats, subtree, substitute }: Found): Promise<TreeEntry> {
    if (substitute) return substitute;
    if (subtree !== undefined) return { type: "directory", ...attributesOf(name, stats), hash: subtree };
    const { batch, signal } = this.options;
    using _ = stats.isFile() ? this.unlock(views, { name, stats }, 0o400) : undefined;
    const leaf = views.own.at(name, (path) => openLeaf(path, stats));
    return await putLeaf(batch, leaf, { name, stats, signal });
  }

  /** Asking the kernel what is visible covers whiteouts and opaque directories alike, with no need to read xattrs. */
  #inherited(merged: Folder, upperNames: BytePath[], lower: TreeEntry[]): TreeEntry[] {
    if (lower.length === 0) return [];
    const visible = new Set(merged.names());
    for (const name of upperNames) visible.delete(name);
    return lower.filter((entry) => visible.has(entry.name));
  }

  #stamp(name: BytePath, stats: BigIntStats): string {
    if (stats.ctimeNs >= this.#trustedBeforeNs) return UNTRUSTED;
    return `${name}/${stampOf(stats)}`;
  }

  /** The user's directory is live, and may hold files of other users. Drover's own has neither excuse. */
  #tolerate(path: BytePath, error: unknown): void {
    const code = errorCode(error);
    const isAboutThisPath = String((error as { path?: unknown }).path) === displayPath(`${this.#root}/${path}`);
    if (this.options.owned || !isAboutThisPath) throw error;
    if (code === "EACCES") this.result.leftOut.push({ path, reason: "unreadable" });
    else if (code !== "ENOENT") throw error;
  }

  #count(bytes: number): void {
    this.result.bytes += bytes;
    if (++this.result.files % 1000 === 0) this.options.onProgress?.(this.result.files);
    checkSize(this.result);
  }
}

/** Text that changes whenever the file does, except within one tick of the file system's clock. */
export function stampOf(stats: BigIntStats): string {
  return `${stats.ino}/${stats.size}/${stats.mtimeNs}/${stats.ctimeNs}`;
}
