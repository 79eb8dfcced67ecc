import { mkdirSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { execa } from "execa";
import type { Hash } from "../../../core/json.ts";
import { ancestorsOf, isWithin, outermost } from "../../../core/paths.ts";
import type { Site } from "../../../core/run/run.ts";
import { type BytePath, isSnapshotRoot, joinPath, toBytePath } from "../../../core/tree.ts";
import type { BlobBatch } from "../../../store/blobs/blobs.ts";
import { EMPTY_TREE } from "../../../store/blobs/trees.ts";
import { namesIn } from "../../../store/ecosystems/disk.ts";
import { type Folder, holdFolder } from "../../../store/files/held-folder.ts";
import { removeTree, restoreTree } from "../../../store/files/restore.ts";
import type { Store } from "../../../store/store.ts";
import { confinedToCopy } from "../../sandbox/seatbelt/seatbelt.ts";
import { lockedIn, lockFolders, unlockFolders } from "../locked-folders.ts";
import type { Snapshot } from "../mount.ts";
import { ChangeMarker } from "./change-marker.ts";
import { type PathPair, Relocation } from "./relocation.ts";
import { DirtyScan, reusableInClone, ReusableTrees, SnapshotScan } from "./rescan.ts";

/** Short, and plain whatever the user's folders are called. */
const LEVEL = "_";

/** One stretch of use, from `begin` to `end`. */
interface InUse {
  relocation: Relocation;
  began: ChangeMarker;
  /** The last snapshot, or else the beginning. */
  latest: { tree: Hash; marker: ChangeMarker };
  newInodes: Map<BytePath, bigint>;
  isExact: boolean;
}

/** One directory of the pool. After any method has failed, its files are unknown and it must be destroyed. */
export class WorkingCopy {
  readonly root: string;
  readonly parents: ParentFolders;
  /** A link to the mount's temporary folder, under a path that needs no quoting. */
  readonly tmpLink: string;
  /** What the files are, except while in use. */
  tree: Hash = EMPTY_TREE;
  readonly #inodes = new Map<BytePath, bigint>();
  #use: InUse | undefined;

  constructor(
    readonly folder: string,
    private readonly parts: { store: Store; site: Site; marksDirectory: string },
  ) {
    this.parents = new ParentFolders(join(folder, "files"), parts.site.workspacePath);
    this.root = this.parents.root;
    this.tmpLink = join(folder, "tmp");
    mkdirSync(this.root, { recursive: true, mode: 0o700 });
  }

  /** Takes over files that another worker left. */
  async adopt(tree: Hash): Promise<void> {
    using root = holdFolder(toBytePath(this.root));
    await this.#noteDirectories(root, tree);
    this.tree = tree;
  }

  /** Fills an empty copy from an idle one. It stays empty if a file's mode forbids reading it. */
  async cloneFrom(source: { folder: string; tree: Hash }, signal: AbortSignal): Promise<void> {
    const command = cloneCommand({ from: join(source.folder, relative(this.folder, this.root)), to: this.root });
    const { failed } = await execa({ reject: false, cancelSignal: signal })`${command}`;
    if (failed) {
      await removeTree(toBytePath(this.root));
      mkdirSync(this.root, 0o700);
      return;
    }
    await this.adopt(source.tree);
    const reusable = new ReusableTrees(this.parts.store.blobs);
    const from = await reusableInClone(reusable, this.#relocation([]), source.tree);
    await this.#restore({ from, to: source.tree, signal }, reusable);
  }

  async begin(tree: Hash, { tmpDirectory, signal }: { tmpDirectory: string; signal: AbortSignal }): Promise<void> {
    lockFolders(this.root, await lockedIn(this.parts.store.trees, this.tree));
    await this.#restore({ from: this.tree, to: tree, signal });
    rmSync(this.tmpLink, { force: true });
    symlinkSync(tmpDirectory, this.tmpLink);
    const relocation = this.#relocation([this.tmpLink, tmpDirectory].map((local) => ["/tmp", local]));
    const began = await ChangeMarker.now(this.folder, "began");
    this.#use = { relocation, began, latest: { tree, marker: began }, newInodes: new Map(), isExact: true };
  }

  async snapshot(batch: BlobBatch, signal: AbortSignal): Promise<Snapshot> {
    const use = this.#inUse();
    const { tree: before, marker } = use.latest;
    const changes = await marker.changesIn(this.root, signal);
    if (changes?.size === 0) return { tree: before, leftOut: [] };
    const inodeOf = (path: BytePath) => use.newInodes.get(path) ?? this.#inodes.get(path);
    const scan = new SnapshotScan(
      { root: this.root, trees: this.parts.store.trees, tree: before, changes, inodeOf, signal },
      { batch, relocation: use.relocation },
    );
    const tree = await scan.run();
    use.latest = { tree, marker: await ChangeMarker.now(this.folder, "latest") };
    for (const [path, inode] of scan.inodes) use.newInodes.set(path, inode);
    use.isExact &&= scan.isExact;
    return { tree, leftOut: scan.leftOut };
  }

  /** Once no process is left. Keeps the files of `committed` as they are, or else undoes what was done to them. */
  async end(committed: Hash | undefined): Promise<void> {
    await this.#settle(committed);
    unlockFolders(this.root, await lockedIn(this.parts.store.trees, this.tree));
  }

  async #settle(committed: Hash | undefined): Promise<void> {
    const { began, latest, newInodes, isExact } = this.#inUse();
    this.#use = undefined;
    if (committed === latest.tree && isExact) {
      for (const [path, inode] of newInodes) this.#inodes.set(path, inode);
      this.tree = committed;
      return;
    }
    const { root, tree } = this;
    const reusable = new ReusableTrees(this.parts.store.blobs);
    const changes = await began.changesIn(root);
    const inodeOf = (path: BytePath) => this.#inodes.get(path);
    const from = await new DirtyScan({ root, trees: reusable, tree, changes, inodeOf }).run();
    await this.#restore({ from, to: committed ?? tree }, reusable);
  }

  async #restore(move: { from: Hash; to: Hash; signal?: AbortSignal }, trees = this.parts.store.trees): Promise<void> {
    const { blobs } = this.parts.store;
    const hooks = { adaptation: this.#relocation([]), onDirectory: this.#inodes.set.bind(this.#inodes) };
    await restoreTree({ blobs, trees }, { directory: this.root, ...move, ...hooks });
    this.tree = move.to;
  }

  async #noteDirectories(parent: Folder, tree: Hash): Promise<void> {
    for (const entry of await this.parts.store.trees.list(tree)) {
      if (entry.type !== "directory") continue;
      this.#inodes.set(joinPath(parent.path, entry.name), parent.stat(entry.name).ino);
      if (!(entry.mode & 0o100)) continue;
      using folder = parent.enter(entry.name);
      await this.#noteDirectories(folder, entry.hash);
    }
  }

  #relocation(oneWay: PathPair[]): Relocation {
    return new Relocation({ ...this.parts, root: this.root, oneWay });
  }

  #inUse(): InUse {
    if (this.#use === undefined) throw new Error("The workspace is closed.");
    return this.#use;
  }
}

/** The copies share their blocks with the originals, on APFS, Btrfs and XFS. */
function cloneCommand({ from, to }: { from: string; to: string }): string[] {
  // `cp` walks by path. On Linux no process outlives its sandbox, but on macOS one can, and could lead it elsewhere.
  const copy =
    process.platform === "darwin"
      ? [...confinedToCopy({ from, to }), "/bin/cp", "-cpR"]
      : ["/bin/cp", "-a", "--reflink=auto"];
  return [...copy, `${from}/.`, to];
}

/**
 * The folders above a copy of the workspace, one for each above the original. They hold links to what the sandbox may
 * read, so that `../sibling` in a manifest or a link leads where it does for the user.
 */
class ParentFolders {
  /** The innermost, which holds `workspace/`. */
  readonly root: string;
  /** Each folder above the original, from `/` down, with its stand-in. */
  readonly levels: PathPair[];
  #linked: string | undefined;

  constructor(
    top: string,
    private readonly workspacePath: string,
  ) {
    const originals = ["/", ...ancestorsOf(workspacePath)];
    this.levels = originals.map((path, depth) => [path, join(top, `${LEVEL}/`.repeat(depth), ".")]);
    this.root = this.levels.at(-1)?.[1] ?? top;
  }

  /** Replaces the links. No command can write here. */
  link(readable: string[]): void {
    const paths = outermost(readable.flatMap((path) => this.#apartFromWorkspace(path)));
    if (this.#linked === JSON.stringify(paths)) return;
    this.#linked = undefined;
    for (const [, folder] of this.levels) {
      for (const name of readdirSync(folder))
        if (!this.#isTaken(folder, name)) rmSync(join(folder, name), { recursive: true });
    }
    // A sibling may lead back by the workspace's own name.
    for (const path of [this.workspacePath, ...paths]) {
      const [original = "/", folder = this.root] = this.levels.findLast(([above]) => isWithin(path, above)) ?? [];
      const below = relative(original, path);
      if (this.#isTaken(folder, below.split("/")[0] ?? "")) continue;
      mkdirSync(dirname(join(folder, below)), { recursive: true });
      symlinkSync(path === this.workspacePath ? "workspace" : path, join(folder, below));
    }
    this.#linked = JSON.stringify(paths);
  }

  #isTaken(folder: string, name: string): boolean {
    return folder === this.root ? isSnapshotRoot(name) : name === LEVEL;
  }

  #apartFromWorkspace(path: string): string[] {
    if (isWithin(path, this.workspacePath)) return [];
    if (!isWithin(this.workspacePath, path)) return [path];
    return namesIn(path).flatMap((name) => this.#apartFromWorkspace(join(path, name)));
  }
}
