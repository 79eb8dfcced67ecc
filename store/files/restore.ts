import { randomUUID } from "node:crypto";
import {
  closeSync,
  fchmodSync,
  futimesSync,
  lstatSync,
  lutimesSync,
  mkdirSync,
  openSync,
  renameSync,
  rmdirSync,
  symlinkSync,
  unlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname } from "node:path";
import { errorCode, unlessCode } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import {
  type BytePath,
  type DirectoryEntry,
  type FileEntry,
  joinPath,
  pathBytes,
  toBytePath,
  type TreeChange,
  type TreeEntry,
} from "../../core/tree.ts";
import type { Blobs } from "../blobs/blobs.ts";
import { INLINE_BYTES } from "../blobs/hash.ts";
import { subtreeOf, type Trees } from "../blobs/trees.ts";
import { closing, type Folder, holdFolder, usersFolder } from "./held-folder.ts";
import { timeSlicer } from "./time-slice.ts";

const FETCH_COUNT = 500;
const FETCH_BYTES = 4 * 1024 * 1024;
/** A folder is held, by a descriptor, until its files are written. */
const MAX_WAITING_FOLDERS = 200;

interface RestoreOptions {
  /** Holds exactly the tree `from`. */
  directory: string;
  /** The directory is the user's, and has never been a sandbox's. */
  isUsers?: boolean;
  from: Hash;
  to: Hash;
  signal?: AbortSignal;
  adaptation?: Adaptation;
  /** Called for each large file and each batch of small ones. It may throw, to refuse them. */
  beforeWrite?: (bytes: number) => void;
  /** Called for each directory that is made or entered. */
  onDirectory?: (path: BytePath, inode: bigint) => void;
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
  const yieldIfDue = timeSlicer(options.signal);
  using root = (options.isUsers ? usersFolder : holdFolder)(toBytePath(options.directory));
  using writer = new Writer(store.blobs, yieldIfDue, options.beforeWrite);
  let touched = 0;

  async function restore(folder: Folder, from: Hash, to: Hash): Promise<void> {
    if (adaptation && from !== to) adaptation.enter(folder.path, await store.trees.list(to));
    const changes = await store.trees.compare(from, to);
    touched += changes.length;
    // Deletions first: where case is ignored, `readme` must go before `README` comes.
    for (const change of changes) {
      if (change.before && !staysDirectory(change)) await removeEntry(folder, change.path, yieldIfDue);
    }
    for (const change of changes) {
      const { path: name, before, after } = change;
      await yieldIfDue();
      if (after?.type === "file") {
        await writer.addFile(folder, after, adaptation?.rewriter(joinPath(folder.path, name), after));
      } else if (after?.type === "link") {
        folder.at(name, (path) => symlinkSync(pathBytes(adaptation?.target(after.target) ?? after.target), path));
        setAttributes(folder, after);
      } else if (after) {
        if (staysDirectory(change)) folder.setMode(name, 0o700);
        else folder.at(name, (path) => mkdirSync(path, 0o700));
        onDirectory?.(joinPath(folder.path, name), folder.stat(name).ino);
        await writer.fillFolder(folder, after, (inner) => restore(inner, subtreeOf(before), after.hash));
      }
    }
  }

  await restore(root, options.from, options.to);
  await writer.flush();
  return touched;
}

function staysDirectory({ before, after }: TreeChange): boolean {
  return before?.type === "directory" && after?.type === "directory";
}

/** Like `rm -rf`, but also empties directories whose mode forbids it, such as Go's module cache. */
export async function removeTree(path: BytePath, { isUsers = false } = {}): Promise<void> {
  using parent = unlessCode(["ENOENT"], () => (isUsers ? usersFolder : holdFolder)(dirname(path)));
  if (parent) await removeEntry(parent, basename(path), timeSlicer(undefined));
}

/** `top` is the outermost folder that is being emptied. One that lies too deep to enter is moved there. */
async function removeEntry(
  parent: Folder,
  name: BytePath,
  yieldIfDue: ReturnType<typeof timeSlicer>,
  top?: { folder: Folder; names: BytePath[] },
): Promise<void> {
  await yieldIfDue();
  try {
    if (parent.at(name, unlinkUnlessFolder)) return;
    parent.setMode(name, 0o700);
    if (top && parent.isDeepest) {
      const moved = randomUUID();
      top.names.push(moved);
      return parent.at(name, (from) => top.folder.at(moved, (to) => renameSync(from, to)));
    }
    using folder = parent.enter(name);
    const names = folder.names();
    for (const inner of names) await removeEntry(folder, inner, yieldIfDue, top ?? { folder, names });
    parent.at(name, rmdirSync);
  } catch (error) {
    // Two workers may clear up after the same dead one.
    if (errorCode(error) !== "ENOENT") throw error;
  }
}

function unlinkUnlessFolder(path: Buffer): boolean {
  try {
    unlinkSync(path);
    return true;
  } catch (error) {
    // macOS gives EPERM for a folder.
    const code = errorCode(error);
    if (code === "EISDIR" || (code === "EPERM" && lstatSync(path).isDirectory())) return false;
    throw error;
  }
}

function setAttributes(parent: Folder, entry: TreeEntry): void {
  if (entry.type !== "link") parent.setMode(entry.name, entry.mode);
  parent.at(entry.name, (path) => lutimesSync(path, secondsOf(entry), secondsOf(entry)));
}

/** Half a microsecond keeps rounding from landing in the one before. Node reads a negative number as "now". */
function secondsOf({ mtimeMicros }: TreeEntry): string {
  return String((mtimeMicros + 0.5) / 1e6);
}

function createFile(parent: Folder, { name }: FileEntry): number {
  return parent.at(name, (path) => openSync(path, "wx", 0o600));
}

function finishFile(fd: number, entry: FileEntry): void {
  fchmodSync(fd, entry.mode);
  futimesSync(fd, secondsOf(entry), secondsOf(entry));
}

/** Gathers small files, so that their content comes in few queries. */
class Writer implements Disposable {
  readonly #files: { parent: Folder; entry: FileEntry; rewrite?: Rewriter }[] = [];
  #fileBytes = 0;
  /** Those that lack only waiting files, children first. */
  readonly #filled: { parent: Folder; entry: DirectoryEntry; folder: Folder }[] = [];
  readonly #held = new Set<Folder>();

  constructor(
    private readonly blobs: Blobs,
    private readonly yieldIfDue: ReturnType<typeof timeSlicer>,
    private readonly beforeWrite: RestoreOptions["beforeWrite"],
  ) {}

  async addFile(parent: Folder, entry: FileEntry, rewrite?: Rewriter): Promise<void> {
    if (entry.size > INLINE_BYTES && !rewrite) return this.#writeLarge(parent, entry);
    this.#files.push({ parent, entry, rewrite });
    this.#fileBytes += entry.size;
    if (this.#files.length >= FETCH_COUNT || this.#fileBytes >= FETCH_BYTES) await this.flush();
  }

  async fillFolder(parent: Folder, entry: DirectoryEntry, fill: (folder: Folder) => Promise<void>): Promise<void> {
    const folder = parent.enter(entry.name);
    this.#held.add(folder);
    await fill(folder);
    if (this.#filled.push({ parent, entry, folder }) >= MAX_WAITING_FOLDERS) await this.flush();
  }

  async flush(): Promise<void> {
    this.beforeWrite?.(this.#fileBytes);
    const contentOf = await this.blobs.readMany(this.#files.map(({ entry }) => entry.hash));
    for (const { parent, entry, rewrite } of this.#files.splice(0)) {
      await this.yieldIfDue();
      const content = contentOf(entry.hash);
      closing(createFile(parent, entry), (fd) => {
        writeFileSync(fd, rewrite?.(content) ?? content);
        finishFile(fd, entry);
      });
    }
    this.#fileBytes = 0;
    // Last: writing in a directory changes its time, and its mode may forbid writing.
    for (const { parent, entry, folder } of this.#filled.splice(0)) {
      folder[Symbol.dispose]();
      this.#held.delete(folder);
      setAttributes(parent, entry);
    }
  }

  async #writeLarge(parent: Folder, entry: FileEntry): Promise<void> {
    this.beforeWrite?.(entry.size);
    const path = parent.lastingPath(entry.name);
    if (path) {
      // By its path, a file can share its blocks with the blob.
      await this.blobs.copyTo(entry, path);
      return setAttributes(parent, entry);
    }
    const fd = createFile(parent, entry);
    try {
      for await (const chunk of this.blobs.chunks(entry)) writeFileSync(fd, chunk);
      finishFile(fd, entry);
    } finally {
      closeSync(fd);
    }
  }

  [Symbol.dispose](): void {
    for (const folder of this.#held) folder[Symbol.dispose]();
  }
}
