import { randomUUID } from "node:crypto";
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { execa } from "execa";
import { z } from "zod";
import { unlessCode } from "../../core/errors.ts";
import { Hash } from "../../core/json.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import { findAndUnlock, LockedFolders, lockFolders, unlockFolders } from "./locked-folders.ts";
import { ifPresent, isAnotherProcess, type TempFolders } from "./temp-folders.ts";

/** A launch slows down with every layer, and the kernel takes 500 at most. */
export const MAX_DEPTH = 24;

const LOCKED_FILE = "locked.json";
/** Among the holds, in place of a tree. */
const UNLOCKING = "unlocking";

interface CacheLimits {
  layers: number;
  bytes: number;
  /** A layer that was looked up this recently may be about to be mounted. */
  graceMs: number;
  /** Trees whose layers go even within the limits. */
  dead?: Set<Hash>;
}

export const LIMITS: CacheLimits = { layers: 2000, bytes: 10 * 1024 ** 3, graceMs: 60_000 };

/** The layers that make up a tree, bottom first. `entries` is what each one holds, and so what it costs to copy. */
const Stack = z.array(z.object({ tree: Hash, entries: z.number() }));
export type Stack = z.infer<typeof Stack>;

/**
 * Frozen overlay layers, one for each tree, shared by all runs and workers of a home. They are only a cache of the
 * store, and are never synced to disk, so each boot of the machine has a directory of its own.
 */
export class Layers {
  readonly #holds: string;
  #bytes = new Map<Hash, number>();

  constructor(private readonly directory: string) {
    this.#holds = join(directory, "holds");
    mkdirSync(this.#holds, { recursive: true, mode: 0o700 });
  }

  /** Counts as a use. */
  stackOf(tree: Hash): Stack | undefined {
    return ifPresent(() => {
      utimesSync(this.#stackPath(tree), new Date(), new Date());
      return this.#read(tree);
    });
  }

  /** Until the returned function is called, no worker trims the stack, and its folders have their true modes. */
  async hold(stack: Stack): Promise<() => void> {
    const release = this.#announce(stack.at(-1)?.tree ?? "");
    const locked = stack.flatMap(({ tree }) => {
      const folders = this.#lockedIn(tree);
      return folders ? { tree, folders, root: join(this.directory, tree, "files") } : [];
    });
    if (locked.length === 0) return release;
    // A worker that began to unlock before this hold was written has not seen it.
    while (this.#heldTrees().has(UNLOCKING)) await setTimeout(1);
    for (const { root, folders } of locked) lockFolders(root, folders);
    return () => {
      release();
      const done = this.#announce(UNLOCKING);
      try {
        const inUse = [...this.#heldTrees()].flatMap((top) => ifPresent(() => this.#read(top)) ?? []);
        const idle = locked.filter(({ tree }) => !inUse.some((layer) => layer.tree === tree));
        for (const { root, folders } of idle) unlockFolders(root, folders);
      } finally {
        done();
      }
    };
  }

  /** Tells the other workers, for as long as this one lives or until the returned function is called. */
  #announce(subject: string): () => void {
    const path = join(this.#holds, `${process.pid}.${subject}.${randomUUID()}`);
    writeFileSync(path, "");
    return () => rmSync(path, { force: true });
  }

  #lockedIn(tree: Hash): LockedFolders | undefined {
    const path = join(this.directory, tree, LOCKED_FILE);
    return existsSync(path) ? LockedFolders.parse(JSON.parse(readFileSync(path, "utf8"))) : undefined;
  }

  /** Removes the least recently used layers that nothing lies on, until the rest is within the limits. */
  async trim(temp: TempFolders, limits: CacheLimits): Promise<void> {
    await this.#measure();
    const staleBeforeMs = Date.now() - limits.graceMs;
    // Holds first: a mount adds its layer before it lets go of those below.
    const needed = this.#heldTrees();
    const layers = this.trees().flatMap(
      (tree) => ifPresent(() => ({ tree, below: this.#read(tree).at(-2)?.tree, usedMs: this.#usedMs(tree) })) ?? [],
    );
    layers.sort((a, b) => a.usedMs - b.usedMs);
    let bytes = layers.reduce((sum, { tree }) => sum + (this.#bytes.get(tree) ?? 0), 0);
    for (;;) {
      const isOver = layers.length > limits.layers || bytes > limits.bytes;
      const bearing = new Set(layers.map(({ below }) => below));
      const oldest = layers.find(
        ({ tree }) => !bearing.has(tree) && !needed.has(tree) && (isOver || limits.dead?.has(tree)),
      );
      if (oldest === undefined || (ifPresent(() => this.#usedMs(oldest.tree)) ?? Infinity) > staleBeforeMs) break;
      const trash = temp.make();
      ifPresent(() => renameSync(join(this.directory, oldest.tree), join(trash, "layer")));
      temp.discard(trash);
      layers.splice(layers.indexOf(oldest), 1);
      bytes -= this.#bytes.get(oldest.tree) ?? 0;
    }
    this.#dropStaleLatest();
  }

  /** Top first, as the kernel takes them. */
  directoriesOf(stack: Stack): string[] {
    return stack.map(({ tree }) => join(this.directory, tree, "files")).reverse();
  }

  /** Takes over a folder whose `files/` is the top of `stack`. Leaves it where it is if the tree has a layer already. */
  add(folder: string, tree: Hash, stack: Stack): void {
    const locked = findAndUnlock(join(folder, "files"));
    if (locked.length > 0) writeFileSync(join(folder, LOCKED_FILE), JSON.stringify(locked));
    writeFileSync(join(folder, "stack.json"), JSON.stringify(stack));
    unlessCode(["ENOTEMPTY"], () => renameSync(folder, join(this.directory, tree)));
  }

  /** The last tree that was built for a folder of the user's. The next run there mostly has the same files. */
  latestFor(workspacePath: string): Hash | undefined {
    const path = this.#latestPath(workspacePath);
    return Hash.safeParse(ifPresent(() => readFileSync(path, "utf8"))).data;
  }

  setLatestFor(workspacePath: string, tree: Hash): void {
    writeFileSync(this.#latestPath(workspacePath), tree);
  }

  trees(): Hash[] {
    return readdirSync(this.directory).filter((name) => Hash.safeParse(name).success);
  }

  /** There is one for each folder that a run has ever had, such as each firing's checkout. */
  #dropStaleLatest(): void {
    const trees = new Set(this.trees());
    for (const name of readdirSync(this.directory).filter((each) => each.startsWith("latest-"))) {
      const path = join(this.directory, name);
      if (!trees.has(ifPresent(() => readFileSync(path, "utf8")) ?? "")) rmSync(path, { force: true });
    }
  }

  #heldTrees(): Set<string> {
    const held = new Set<string>();
    for (const name of readdirSync(this.#holds)) {
      const [pid, tree = ""] = name.split(".");
      if (Number(pid) === process.pid || isAnotherProcess(Number(pid))) held.add(tree);
      else rmSync(join(this.#holds, name), { force: true });
    }
    return held;
  }

  /** A layer never changes, so each is measured once. */
  async #measure(): Promise<void> {
    const trees = new Set(this.trees());
    this.#bytes = new Map([...this.#bytes].filter(([tree]) => trees.has(tree)));
    const unknown = [...trees].filter((tree) => !this.#bytes.has(tree)).slice(0, LIMITS.layers);
    if (unknown.length === 0) return;
    // It complains of folders that it may not read, and counts the rest.
    const { stdout } = await execa("du", ["-sk", ...unknown], { cwd: this.directory, reject: false });
    for (const [, kib, tree = ""] of stdout.matchAll(/^(\d+)\t(\w+)$/gm)) this.#bytes.set(tree, Number(kib) * 1024);
  }

  #read(tree: Hash): Stack {
    return Stack.parse(JSON.parse(readFileSync(this.#stackPath(tree), "utf8")));
  }

  #usedMs(tree: Hash): number {
    return statSync(this.#stackPath(tree)).mtimeMs;
  }

  #stackPath(tree: Hash): string {
    return join(this.directory, tree, "stack.json");
  }

  #latestPath(workspacePath: string): string {
    return join(this.directory, `latest-${sha256(workspacePath)}`);
  }
}

/**
 * The part of a full stack that stays when the rest is merged into one layer. A layer stays while it is larger than
 * all above it together, so a big install is not copied again for the sake of a few small edits.
 */
export function compactionBase(stack: Stack): Stack {
  if (stack.length < MAX_DEPTH) return stack;
  const outweighsRest = (index: number) =>
    (stack[index]?.entries ?? 0) > stack.slice(index + 1).reduce((sum, { entries }) => sum + entries, 0);
  let kept = 1;
  while (kept < MAX_DEPTH / 2 && outweighsRest(kept)) kept++;
  return stack.slice(0, kept);
}
