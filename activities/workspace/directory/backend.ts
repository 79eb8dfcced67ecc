import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, realpathSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { LRUCache } from "lru-cache";
import { isWithin } from "../../../core/paths.ts";
import type { Confinement } from "../../../core/run/step.ts";
import { sha256 } from "../../../store/blobs/hash.ts";
import { EMPTY_TREE } from "../../../store/blobs/trees.ts";
import { privatePaths } from "../../../store/settings/settings.ts";
import { type BackendParts, bootId, type Mount, type MountRequest, type WorkspaceBackend } from "../mount.ts";
import { HOME_LINK, type IdleCopy, makeRoom, MAX_IDLE, orphanedPools, Pool, poolsDirectory } from "./pool.ts";
import { type PathPair, snapshotRoots, toCanonical, toLocal } from "./relocation.ts";
import { WorkingCopy } from "./working-copy.ts";

/** While the pool has room, a run's directory waits this long for its next step. Some builds start over if it moves. */
const RESERVED_MS = 120_000;

/** A pool outlasts an upgrade, and a directory that is laid out otherwise must not be taken for one of these. */
const LAYOUT = 2;

interface Held {
  name: string;
  copy: WorkingCopy;
}

/** Workspaces as real directories, which are kept and moved from tree to tree. It needs no mounts. */
export class DirectoryBackend implements WorkspaceBackend {
  readonly #pool: Pool;
  readonly #marksDirectory: string;
  /** What this worker knows about idle directories, by their version. */
  readonly #known = new LRUCache<string, WorkingCopy>({ max: 2 * MAX_IDLE });
  /** Directories that will be idle soon. */
  readonly #returning = new Set<{ project: string; affinity?: string; done: Promise<unknown> }>();

  constructor(
    private readonly parts: BackendParts,
    readonly confinement: Confinement,
  ) {
    const { directory: parent, isInHome } = poolsDirectory(parts.settings.home);
    const boot = sha256(bootId()).slice(0, 8);
    this.#pool = new Pool(join(parent, boot));
    this.#marksDirectory = join(parts.settings.home, "relocated");
    mkdirSync(this.#marksDirectory, { recursive: true, mode: 0o700 });
    // The pool may have moved out of the home since the last boot.
    for (const folder of [...new Set([parent, join(parts.settings.home, "pool")])].filter(existsSync))
      parts.temp.discardAllIn(folder, (name) => name !== boot && name !== HOME_LINK);
    // Deleting the home must leave no copy of the user's files behind.
    if (!isInHome) parts.temp.atClose(() => this.#pool.trim(0));
    for (const pool of orphanedPools()) parts.temp.discard(pool);
    parts.temp.inBackground(this.#pool.trim());
  }

  async mount(request: MountRequest): Promise<Mount> {
    const { launcher, settings, store } = this.parts;
    const { site, tree, access, signal } = request;
    const tmpDirectory = realpathSync(request.tmpDirectory);
    const held = await this.#acquire(request);
    const { copy } = held;
    await this.#orDestroy(held, async () => {
      await makeRoom(this.#pool, store.trees, { from: copy.tree, to: tree });
      copy.parents.link(readableIn(request));
      await copy.begin(tree, { tmpDirectory, signal });
    });
    const hiddenPaths = [...privatePaths(settings), dirname(this.#pool.directory)];
    const sandbox = await launcher
      .open({ ...site, ...access, files: { type: "directory", root: copy.root }, tmpDirectory, hiddenPaths })
      .catch(async (error: unknown) => {
        await this.#returnToPool(held, request, () => copy.end(undefined));
        throw error;
      });
    let closing: Promise<void> | undefined;
    const snapshots: Promise<unknown>[] = [];
    return {
      sandbox,
      ...textMaps(request, copy, [tmpDirectory, sandbox.tmpAlias ?? []].flat()),
      snapshot: (batch, stop) => (snapshots[0] = copy.snapshot(batch, stop)),
      close: (committed) =>
        (closing ??= this.#returnToPool(held, request, async () => {
          await Promise.all([sandbox.close(), Promise.allSettled(snapshots)]);
          await copy.end(committed?.tree);
        })),
    };
  }

  release(affinity: string): void {
    const unreserve = async () => {
      await this.#awaitReturns((returning) => returning.affinity === affinity);
      for (const idle of this.#pool.idle()) {
        const isClaimed = idle.affinity === affinity && this.#pool.claim(idle);
        if (isClaimed) this.#pool.release(idle.name, { ...idle, releasedAtMs: Date.now() - RESERVED_MS });
      }
    };
    this.parts.temp.inBackground(unreserve());
  }

  async trim(): Promise<void> {
    const idle = this.#pool.idle();
    const dead = await this.parts.store.blobs.missing(idle.map(({ tree }) => tree));
    for (const copy of idle) if (dead.has(copy.tree) && this.#pool.claim(copy)) await this.#pool.destroy(copy.name);
    await this.#pool.trim();
  }

  async #acquire(request: MountRequest): Promise<Held> {
    const project = this.#projectOf(request);
    await this.#awaitReturns(({ affinity }) => affinity !== undefined && affinity === request.affinity);
    let idle = this.#claimBest(request);
    if (idle === undefined) {
      await this.#awaitReturns((returning) => returning.project === project);
      idle = this.#claimBest(request);
    }
    return idle ? this.#reuse(idle, request) : this.#create(request);
  }

  /** The run's own directory; else one that no run waits for; else, in a full pool, the least recently used. */
  #claimBest(request: MountRequest): IdleCopy | undefined {
    const all = this.#pool.idle();
    const usable = all
      .filter(({ project }) => project === this.#projectOf(request))
      .sort((a, b) => Number(b.tree === request.tree) - Number(a.tree === request.tree));
    const own = usable.filter(({ affinity }) => affinity !== undefined && affinity === request.affinity);
    const free = usable.filter((idle) => idle.affinity === undefined || Date.now() - idle.releasedAtMs >= RESERVED_MS);
    const oldest = all.length >= MAX_IDLE ? all.filter((idle) => usable.includes(idle)).slice(-1) : [];
    return [...own, ...free, ...oldest].find((idle) => this.#pool.claim(idle));
  }

  async #reuse({ name, version, tree }: IdleCopy, request: MountRequest): Promise<Held> {
    const known = this.#known.get(version);
    this.#known.delete(version);
    const held = { name, copy: known ?? this.#copyAt(name, request) };
    try {
      await this.#orDestroy(held, async () => {
        const isStored = tree === request.tree || (await this.parts.store.blobs.has(tree));
        if (!isStored) throw new Error("The store has collected this directory's tree.");
        if (!known) await held.copy.adopt(tree);
      });
      return held;
    } catch {
      // The store has collected that tree, or someone has cleaned the directory up.
      return this.#create(request);
    }
  }

  async #create(request: MountRequest): Promise<Held> {
    await makeRoom(this.#pool, this.parts.store.trees, { from: EMPTY_TREE, to: request.tree });
    const name = this.#pool.create();
    const held = { name, copy: this.#copyAt(name, request) };
    const source = (this.#pool.canClone() ? this.#pool.idle() : []).find(
      (idle) => idle.project === this.#projectOf(request) && this.#pool.claim(idle),
    );
    if (source && !(await this.parts.store.blobs.has(source.tree))) {
      this.parts.temp.inBackground(this.#pool.destroy(source.name));
    } else if (source) {
      const cloning = held.copy
        .cloneFrom({ folder: this.#pool.pathOf(source.name), tree: source.tree }, request.signal)
        .finally(() => this.#pool.release(source.name, source));
      await this.#orDestroy(held, () => this.#expectReturn(source, cloning));
    }
    return held;
  }

  #returnToPool(held: Held, request: MountRequest, clean: () => Promise<void>): Promise<void> {
    const owner = { project: this.#projectOf(request), affinity: request.affinity };
    const returning = this.#orDestroy(held, async () => {
      await clean();
      const version = randomUUID();
      this.#known.set(version, held.copy);
      this.#pool.release(held.name, { ...owner, tree: held.copy.tree, releasedAtMs: Date.now(), version });
      this.parts.temp.inBackground(this.#pool.trim());
    });
    return this.#expectReturn(owner, returning);
  }

  #expectReturn({ project, affinity }: { project: string; affinity?: string }, work: Promise<void>): Promise<void> {
    const returning = { project, affinity, done: work.catch(() => {}) };
    this.#returning.add(returning);
    return work.finally(() => this.#returning.delete(returning));
  }

  async #awaitReturns(matters: (returning: { project: string; affinity?: string }) => boolean): Promise<void> {
    await Promise.all([...this.#returning].filter(matters).map(({ done }) => done));
  }

  async #orDestroy({ name }: Held, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      this.parts.temp.inBackground(this.#pool.destroy(name));
      throw error;
    }
  }

  #copyAt(name: string, { site }: MountRequest): WorkingCopy {
    const { store } = this.parts;
    return new WorkingCopy(this.#pool.pathOf(name), { store, site, marksDirectory: this.#marksDirectory });
  }

  #projectOf({ site }: MountRequest): string {
    return JSON.stringify([LAYOUT, this.parts.store.id, site.workspacePath, site.gitPath]);
  }
}

function readableIn({ site, access }: MountRequest): string[] {
  return [...(access?.readable ?? []), ...(site.environment?.readable ?? [])].map((path) => resolve(path));
}

function textMaps(request: MountRequest, copy: WorkingCopy, tmpPaths: string[]): Pick<Mount, "canonical" | "local"> {
  const { site } = request;
  const pairs: PathPair[] = [...snapshotRoots(site, copy.root), ["/tmp", copy.tmpLink]];
  // What the sandbox shows of the host's own /tmp stays where it is.
  const shown = [...readableIn(request), ...site.host.path.split(":")].filter(
    (path) => path.startsWith("/tmp/") && !isWithin(path, site.workspacePath),
  );
  const unchanged = [...shown, copy.folder, ...tmpPaths].map((path): PathPair => [path, path]);
  const above = copy.parents.levels.map(([original, local]): PathPair => [join(original, "/"), `${local}/`]);
  return {
    canonical: toCanonical([...pairs, ...above, ...tmpPaths.map((path): PathPair => ["/tmp", path])]),
    local: toLocal([...unchanged, ...pairs]),
  };
}
