import { randomBytes } from "node:crypto";
import {
  constants,
  copyFileSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { orUndefined, RefusedError, unlessCode } from "../../../core/errors.ts";
import { Hash, parseJson } from "../../../core/json.ts";
import { ancestorsOf } from "../../../core/paths.ts";
import { toBytePath, type TreeEntry } from "../../../core/tree.ts";
import { sha256 } from "../../../store/blobs/hash.ts";
import type { Trees } from "../../../store/blobs/trees.ts";
import { freeBytes, RESERVE_BYTES } from "../../../store/disk.ts";
import { ECOSYSTEMS } from "../../../store/ecosystems/table.ts";
import { removeTree } from "../../../store/files/restore.ts";
import { ifPresent, isAnotherProcess } from "../temp-folders.ts";

/** Directories in use are not counted: there is one for each open mount. */
export const MAX_IDLE = 8;
const IDLE = "idle";
const THIS_PROCESS = `${process.pid}-${randomBytes(4).toString("hex")}`;

const BLOCK_BYTES = 4096;

const Contents = z.object({
  /** Names the store and the user's paths. A directory serves only mounts with the same. */
  project: z.string(),
  tree: Hash,
  /** The run that will probably want it back. */
  affinity: z.string().optional(),
  releasedAtMs: z.number(),
  /** New at every release, so that a worker can tell whether another has used the directory since. */
  version: z.string(),
});
export type Contents = z.infer<typeof Contents>;
export type IdleCopy = Contents & { name: string };

/**
 * The directories that a home's workers share. Each has one lease file, `NAME.idle` or `NAME.OWNER`, and changes hands
 * by a rename of it, which only one worker can win.
 */
export class Pool {
  readonly #leases: string;

  constructor(readonly directory: string) {
    this.#leases = join(directory, "leases");
    mkdirSync(this.#leases, { recursive: true, mode: 0o700 });
  }

  /** Whether files can share their blocks here. Where they cannot, copying is no faster than reading the store. */
  canClone(): boolean {
    // Node cannot clone on macOS, where every disk that may hold a home is APFS.
    if (process.platform === "darwin") return true;
    const [original, clone] = [this.pathOf(`${THIS_PROCESS}.original`), this.pathOf(`${THIS_PROCESS}.clone`)];
    try {
      writeFileSync(original, "-");
      copyFileSync(original, clone, constants.COPYFILE_FICLONE_FORCE);
      return true;
    } catch {
      return false;
    } finally {
      for (const path of [original, clone]) rmSync(path, { force: true });
    }
  }

  pathOf(name: string): string {
    return join(this.directory, name);
  }

  /** Most recently used first. */
  idle(): IdleCopy[] {
    const names = this.#list().flatMap(({ name, owner }) => (owner === IDLE ? [name] : []));
    return names.flatMap((name) => this.#read(name, IDLE) ?? []).sort((a, b) => b.releasedAtMs - a.releasedAtMs);
  }

  /** Undefined if another worker was quicker. */
  claim({ name, version }: IdleCopy): IdleCopy | undefined {
    const claimed = this.#takeOver(name, IDLE) ? this.#read(name, THIS_PROCESS) : undefined;
    if (claimed === undefined || claimed.version === version) return claimed;
    this.release(name, claimed);
    return undefined;
  }

  create(): string {
    const name = randomBytes(5).toString("hex");
    writeFileSync(this.#lease(name, THIS_PROCESS), "", { flag: "wx" });
    mkdirSync(this.pathOf(name), 0o700);
    return name;
  }

  /** The directory holds exactly `contents.tree`, and no process is left in it. */
  release(name: string, contents: Contents): void {
    // Not truncated: ext4 would then write the file out at once.
    const lease = this.#lease(name, THIS_PROCESS);
    writeFileSync(lease, JSON.stringify(contents).padEnd(lstatSync(lease).size), { flag: "r+" });
    renameSync(lease, this.#lease(name, IDLE));
  }

  async destroy(name: string): Promise<void> {
    await removeTree(toBytePath(this.pathOf(name)));
    rmSync(this.#lease(name, THIS_PROCESS), { force: true });
  }

  /** Removes all idle directories but the `keep` most recent, and those of dead workers, where a command may live on. */
  async trim(keep = MAX_IDLE): Promise<void> {
    const isDead = (owner: string) => ![IDLE, THIS_PROCESS].includes(owner) && !isAnotherProcess(parseInt(owner, 10));
    const surplus = this.idle().slice(keep);
    const doomed = [
      ...this.#list().filter(({ name, owner }) => isDead(owner) && this.#takeOver(name, owner)),
      ...surplus.filter((copy) => this.claim(copy)),
    ];
    for (const { name } of doomed) await this.destroy(name);
  }

  #list(): { name: string; owner: string }[] {
    return readdirSync(this.#leases).map((file) => {
      const [name = "", owner = ""] = file.split(".");
      return { name, owner };
    });
  }

  #lease(name: string, owner: string): string {
    return join(this.#leases, `${name}.${owner}`);
  }

  #read(name: string, owner: string): IdleCopy | undefined {
    // Another worker may have claimed it since the listing, and be writing it.
    const contents = parseJson(ifPresent(() => readFileSync(this.#lease(name, owner), "utf8")) ?? "");
    return contents === undefined ? undefined : { ...Contents.parse(contents), name };
  }

  #takeOver(name: string, owner: string): boolean {
    const moved = ifPresent(() => {
      renameSync(this.#lease(name, owner), this.#lease(name, THIS_PROCESS));
      return true;
    });
    return moved ?? false;
  }
}

/** In a pool that is outside its home, a link to that home. */
export const HOME_LINK = "home";
const OUTSIDE = "/var/tmp";

/**
 * In the home if that will do. These paths go unquoted into commands and `#!` lines, so "Application Support" will not.
 * Nor will a folder below a tool's settings: the tool would find them, and stop because it may not read them.
 */
export function poolsDirectory(home: string): { directory: string; isInHome: boolean } {
  const real = realpathSync(home);
  const settings = ECOSYSTEMS.flatMap(({ inherited }) => inherited ?? []);
  const isClear = ancestorsOf(real).every((folder) => settings.every((name) => !existsSync(join(folder, name))));
  const isInHome = isClear && /^[\w./-]+$/.test(real);
  const directory = isInHome ? join(real, "pool") : join(realpathSync(OUTSIDE), `drover-${sha256(real).slice(0, 12)}`);
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  if (isPrivateFolder(directory)) {
    if (!isInHome) unlessCode(["EEXIST"], () => symlinkSync(real, join(directory, HOME_LINK)));
    return { directory, isInHome };
  }
  throw new RefusedError(
    `${directory} is not a private folder of yours. Remove it, or set DROVER_HOME to another place.`,
  );
}

/** This user's pools outside a home, whose homes have been deleted. */
export function orphanedPools(): string[] {
  const names = orUndefined(() => readdirSync(OUTSIDE))?.filter((name) => /^drover-[\da-f]{12}$/.test(name)) ?? [];
  const isDangling = (link: string) => lstatSync(link).isSymbolicLink() && !statSync(link, { throwIfNoEntry: false });
  const isOrphaned = (pool: string) => isPrivateFolder(pool) && isDangling(join(pool, HOME_LINK));
  return names.map((name) => join(OUTSIDE, name)).filter((pool) => orUndefined(() => isOrphaned(pool)));
}

function isPrivateFolder(path: string): boolean {
  const stats = lstatSync(path);
  return stats.isDirectory() && stats.uid === process.geteuid?.() && (stats.mode & 0o077) === 0;
}

/** Makes sure that a directory can move between two trees, if need be by removing the idle ones. */
export async function makeRoom(pool: Pool, trees: Trees, { from, to }: { from: Hash; to: Hash }): Promise<void> {
  let growth = 0;
  for await (const { before, after } of trees.diff(from, to)) growth += bytesOf(after) - bytesOf(before);
  if (growth <= 0) return;
  const needed = growth + RESERVE_BYTES;
  if (freeBytes(pool.directory) < needed) await pool.trim(0);
  if (freeBytes(pool.directory) >= needed) return;
  throw new RefusedError(
    `A copy of the workspace needs ${megabytes(needed)} free in ${pool.directory}, which has ` +
      `${megabytes(freeBytes(pool.directory))}. Free some space, set DROVER_HOME to a larger disk, or list large folders under ` +
      "`exclude` in the task file.",
  );
}

function bytesOf(entry: TreeEntry | undefined): number {
  if (entry === undefined) return 0;
  return entry.type === "file" ? Math.ceil(entry.size / BLOCK_BYTES) * BLOCK_BYTES : BLOCK_BYTES;
}

function megabytes(bytes: number): string {
  return `${Math.round(bytes / 1e6).toLocaleString("en")} MB`;
}
