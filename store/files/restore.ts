import {
  chmodSync,
  lstatSync,
  lutimesSync,
  mkdirSync,
  readdirSync,
  rmdirSync,
  symlinkSync,
  unlinkSync,
  writeFileSync,
} from "node:fs";
import type { Hash } from "../../core/json.ts";
import { type BytePath, type FileEntry, pathBytes, toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { Blobs } from "../blobs/blobs.ts";
import { INLINE_BYTES } from "../blobs/hash.ts";
import { subtreeOf, type Trees } from "../blobs/trees.ts";
import { timeSlicer } from "./time-slice.ts";

const FETCH_COUNT = 500;
const FETCH_BYTES = 4 * 1024 * 1024;

interface RestoreOptions {
  /** Holds exactly the tree `from`, and nothing else writes to it meanwhile. */
  directory: string;
  from: Hash;
  to: Hash;
  signal?: AbortSignal;
  adaptation?: Adaptation;
  /** Called for each directory that is made or entered. */
  onDirectory?: (path: BytePath) => void;
}

/** Changes files on their way to the disk. Paths are relative to the directory. */
export interface Adaptation {
  /** Called before anything in a directory is written, with all that it will hold. */
  enter(path: BytePath, entries: TreeEntry[]): void;
  target(target: BytePath): BytePath;
  /** Undefined for a file that is written as it is. */
  rewriter(path: BytePath, entry: FileEntry): Rewriter | undefined;
}

type Rewriter = (content: Buffer) => Buffer;

/** Turns a directory from one tree into another, and returns how many entries it touched. It follows no link. */
export async function restoreTree(store: { blobs: Blobs; trees: Trees }, options: RestoreOptions): Promise<number> {
  const { adaptation, onDirectory } = options;
  const root = toBytePath(options.directory);
  const yieldIfDue = timeSlicer(options.signal);
  const files = new FileWriter(store.blobs, yieldIfDue);
  const directories: [BytePath, TreeEntry][] = [];
  let touched = 0;

  async function restore(directory: BytePath, from: Hash, to: Hash): Promise<void> {
    if (adaptation && from !== to) adaptation.enter(directory, await store.trees.list(to));
    for (const { path: relative, before, after } of await store.trees.compare(from, to, directory)) {
      const path = `${root}/${relative}`;
      await yieldIfDue();
      touched++;
      const staysDirectory = before?.type === "directory" && after?.type === "directory";
      if (before && !staysDirectory) await removeTree(path, yieldIfDue);
      if (after?.type === "file") {
        await files.add(path, after, adaptation?.rewriter(relative, after));
      } else if (after?.type === "link") {
        symlinkSync(pathBytes(adaptation?.target(after.target) ?? after.target), pathBytes(path));
        setAttributes(path, after);
      } else if (after) {
        if (staysDirectory) chmodSync(pathBytes(path), 0o700);
        else mkdirSync(pathBytes(path), 0o700);
        onDirectory?.(relative);
        await restore(relative, subtreeOf(before), after.hash);
        directories.push([path, after]);
      }
    }
  }

  await restore("", options.from, options.to);
  await files.flush();
  // Last, and children first: writing in a directory changes its time, and its mode may forbid writing.
  for (const [path, entry] of directories) setAttributes(path, entry);
  return touched;
}

/** Like `rm -rf`, but also empties directories whose mode forbids it, such as Go's module cache. */
export async function removeTree(path: BytePath, yieldIfDue = timeSlicer(undefined)): Promise<void> {
  const stats = lstatSync(pathBytes(path), { throwIfNoEntry: false });
  if (stats === undefined) return;
  if (!stats.isDirectory()) return unlinkSync(pathBytes(path));
  if ((stats.mode & 0o700) !== 0o700) chmodSync(pathBytes(path), 0o700);
  for (const name of readdirSync(pathBytes(path), "latin1")) {
    await yieldIfDue();
    await removeTree(`${path}/${name}`, yieldIfDue);
  }
  rmdirSync(pathBytes(path));
}

function setAttributes(path: BytePath, entry: TreeEntry): void {
  if (entry.type !== "link") chmodSync(pathBytes(path), entry.mode);
  // Half a microsecond keeps rounding from landing in the one before. Node reads a negative number as "now".
  const seconds = String((entry.mtimeMicros + 0.5) / 1e6);
  lutimesSync(pathBytes(path), seconds, seconds);
}

/** Gathers small files, so that their content comes in few queries. */
class FileWriter {
  #waiting: [BytePath, FileEntry, Rewriter?][] = [];
  #waitingBytes = 0;

  constructor(
    private readonly blobs: Blobs,
    private readonly yieldIfDue: ReturnType<typeof timeSlicer>,
  ) {}

  async add(path: BytePath, entry: FileEntry, rewrite?: Rewriter): Promise<void> {
    if (entry.size > INLINE_BYTES && !rewrite) {
      await this.blobs.copyTo(entry, pathBytes(path));
      return setAttributes(path, entry);
    }
    this.#waiting.push([path, entry, rewrite]);
    this.#waitingBytes += entry.size;
    if (this.#waiting.length >= FETCH_COUNT || this.#waitingBytes >= FETCH_BYTES) await this.flush();
  }

  async flush(): Promise<void> {
    const contentOf = await this.blobs.readMany(this.#waiting.map(([, entry]) => entry.hash));
    for (const [path, entry, rewrite] of this.#waiting.splice(0)) {
      await this.yieldIfDue();
      const content = contentOf(entry.hash);
      writeFileSync(pathBytes(path), rewrite?.(content) ?? content, { flag: "wx", mode: 0o600 });
      setAttributes(path, entry);
    }
    this.#waitingBytes = 0;
  }
}
