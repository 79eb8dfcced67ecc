import {
  type BigIntStats,
  chmodSync,
  closeSync,
  constants,
  lstatSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
} from "node:fs";
import { errorCode, RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { type BytePath, joinPath, pathBytes, toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { INLINE_BYTES } from "../blobs/hash.ts";
import { EMPTY_TREE, type LeafEntry, subtreeOf, type Trees } from "../blobs/trees.ts";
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
  /** The files are Drover's own, so an unreadable one is unlocked for a moment instead of being left out. */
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

/** The last two matter if the file was swapped for a link or a FIFO since its stat. */
const READ_FLAGS = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;

/** Stores a directory as a tree. It follows no link and opens nothing but regular files. */
export async function scanDirectory(options: ScanOptions): Promise<Scan> {
  const scanner = new Scanner(options);
  const stats = lstatSync(`${options.directory}/.`, { bigint: true });
  const tree = await scanner.scan("", stats, () => Promise.resolve(options.overlay?.lower ?? EMPTY_TREE));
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

  async scan(path: BytePath, stats: BigIntStats, lowerTree: () => Promise<Hash>): Promise<Hash> {
    const { trees, batch, memo, overlay } = this.options;
    using _ = this.#unlock(path, stats, 0o500);
    let lowerEntries: Promise<TreeEntry[]> | undefined;
    const lower = () => (lowerEntries ??= lowerTree().then((tree) => trees.list(tree)));
    const { found, names } = await this.#list(path, lower);

    // In an upper layer a deletion shows only in the directory's own stamp.
    const stamps = [overlay ? this.#stamp("", stats) : "", ...found.map(({ stamp }) => stamp)];
    const joined = stamps.join("\0");
    const known = memo?.get(path);
    let tree = known?.stamps === joined && !stamps.includes(UNTRUSTED) ? known.tree : undefined;
    if (tree === undefined) {
      const inherited = overlay ? this.#inherited(`${toBytePath(overlay.merged)}/${path}`, names, await lower()) : [];
      const entries = await this.#read(path, found, known);
      tree = await trees.write(batch, [...inherited, ...entries]);
      if (entries.length < found.length) return tree;
    }
    this.result.memo.set(path, { tree, stamps: joined });
    return tree;
  }

  async #list(parent: BytePath, lower: () => Promise<TreeEntry[]>): Promise<{ found: Found[]; names: BytePath[] }> {
    const names = readdirSync(this.#absolute(parent), "latin1");
    const found: Found[] = [];
    for (const name of names) {
      const path = joinPath(parent, name);
      const rest = this.#yieldIfDue();
      if (rest) await rest;
      try {
        const stats = lstatSync(this.#absolute(path), { bigint: true });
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
          const subtree = await this.scan(path, stats, lowerTree);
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

  async #read(parent: BytePath, found: Found[], known?: { tree: Hash; stamps: string }): Promise<TreeEntry[]> {
    const unchanged = new Set(known?.stamps.split("\0"));
    unchanged.delete(UNTRUSTED);
    const previous = new Map((await this.options.trees.list(known?.tree ?? EMPTY_TREE)).map((old) => [old.name, old]));
    const entries: TreeEntry[] = [];
    for (const item of found) {
      const path = joinPath(parent, item.name);
      await this.#yieldIfDue();
      try {
        entries.push((unchanged.has(item.stamp) && previous.get(item.name)) || (await this.#entry(path, item)));
      } catch (error) {
        this.#tolerate(path, error);
      }
    }
    return entries;
  }

  async #entry(path: BytePath, { name, stats, subtree, substitute }: Found): Promise<TreeEntry> {
    if (substitute) return substitute;
    if (subtree !== undefined) return { type: "directory", ...attributesOf(name, stats), hash: subtree };
    const { batch, signal } = this.options;
    using _ = stats.isFile() ? this.#unlock(path, stats, 0o400) : undefined;
    return await storeLeaf(batch, { absolute: this.#absolute(path), name, stats, signal });
  }

  /** Asking the kernel what is visible covers whiteouts and opaque directories alike, with no need to read xattrs. */
  #inherited(merged: BytePath, upperNames: BytePath[], lower: TreeEntry[]): TreeEntry[] {
    if (lower.length === 0) return [];
    const visible = new Set(readdirSync(pathBytes(merged), "latin1"));
    for (const name of upperNames) visible.delete(name);
    return lower.filter((entry) => visible.has(entry.name));
  }

  #stamp(name: BytePath, stats: BigIntStats): string {
    if (stats.ctimeNs >= this.#trustedBeforeNs) return UNTRUSTED;
    return `${name}/${stampOf(stats)}`;
  }

  #unlock(path: BytePath, stats: BigIntStats, needed: number): Disposable | undefined {
    const { owned, overlay } = this.options;
    if (!owned) return undefined;
    // An overlay caches modes, so it must be changed through its merged view.
    return unlock(overlay ? pathBytes(`${toBytePath(overlay.merged)}/${path}`) : this.#absolute(path), stats, needed);
  }

  /** The user's directory is live, and may hold files of other users. Drover's own has neither excuse. */
  #tolerate(path: BytePath, error: unknown): void {
    const code = errorCode(error);
    const isAboutThisPath = String((error as { path?: unknown }).path) === this.#absolute(path).toString();
    if (this.options.owned || !isAboutThisPath) throw error;
    if (code === "EACCES") this.result.leftOut.push({ path, reason: "unreadable" });
    else if (code !== "ENOENT") throw error;
  }

  #count(bytes: number): void {
    this.result.bytes += bytes;
    if (++this.result.files % 1000 === 0) this.options.onProgress?.(this.result.files);
    checkSize(this.result);
  }

  #absolute(path: BytePath): Buffer {
    return pathBytes(`${this.#root}/${path}`);
  }
}

/** Adds the `needed` bits to a mode, until the result is disposed of. */
export function unlock(absolute: Buffer, stats: BigIntStats, needed: number): Disposable | undefined {
  const mode = Number(stats.mode) & 0o7777;
  if ((mode & needed) === needed) return undefined;
  chmodSync(absolute, mode | needed);
  return { [Symbol.dispose]: () => chmodSync(absolute, mode) };
}

export function attributesOf(name: BytePath, stats: BigIntStats): Pick<TreeEntry, "name" | "mode" | "mtimeMicros"> {
  const micros = stats.mtimeNs / 1000n - (stats.mtimeNs % 1000n < 0n ? 1n : 0n);
  return { name, mode: Number(stats.mode) & 0o7777, mtimeMicros: Number(micros) };
}

/** Text that changes whenever the file does, except within one tick of the file system's clock. */
export function stampOf(stats: BigIntStats): string {
  return `${stats.ino}/${stats.size}/${stats.mtimeNs}/${stats.ctimeNs}`;
}

/** Stores the link or regular file at `absolute`. */
export async function storeLeaf(
  batch: BlobBatch,
  leaf: { absolute: Buffer; name: BytePath; stats: BigIntStats; signal?: AbortSignal },
): Promise<LeafEntry> {
  const { absolute, stats } = leaf;
  const attributes = attributesOf(leaf.name, stats);
  if (stats.isSymbolicLink()) return { type: "link", ...attributes, target: readlinkSync(absolute, "latin1") };
  if (stats.size > INLINE_BYTES) {
    return { type: "file", ...attributes, ...(await batch.putStream(openSync(absolute, READ_FLAGS), leaf.signal)) };
  }
  return { type: "file", ...attributes, ...(await batch.putFile(readRegularFile(absolute))) };
}

export function readRegularFile(absolute: Buffer): Buffer {
  const fd = openSync(absolute, READ_FLAGS);
  try {
    return readFileSync(fd);
  } finally {
    closeSync(fd);
  }
}
