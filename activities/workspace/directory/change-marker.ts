import { existsSync, lstatSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { execa } from "execa";
import { RefusedError } from "../../../core/errors.ts";
import { type BytePath, toBytePath } from "../../../core/tree.ts";

/** Longer than the tick of any file system's clock. */
const LONGEST_TICK_MS = 3000;
/** The two clocks that are compared differ by rounding. */
const CLOCK_SLACK_MS = 5;

/** The paths under a folder that were made, written, renamed or given other attributes, and the folders above them. */
export type ChangedPaths = Set<BytePath>;

/**
 * A point in a file system's time. The kernel sets a file's change time at every write and no command can set it back,
 * so this is all that must be remembered to find what changed since.
 */
export class ChangeMarker {
  readonly #clockOffsetMs = clockOffsetMs();

  private constructor(
    private readonly marker: string,
    private readonly canary: string,
  ) {}

  /** Resolves once the file system's clock has moved on. Nothing may write meanwhile. Keeps two files in `folder`. */
  static async now(folder: string, name: string): Promise<ChangeMarker> {
    const [marker, canary] = [join(folder, name), join(folder, `${name}-witness`)];
    // Neither is truncated: ext4 would then write it out at once.
    for (const path of [canary, marker]) writeFileSync(path, "-", { flag: existsSync(path) ? "r+" : "w" });
    const made = new ChangeMarker(marker, canary);
    const markedNs = lstatSync(marker, { bigint: true }).mtimeNs;
    for (let waitedMs = 0; waitedMs < LONGEST_TICK_MS; waitedMs++) {
      renameSync(canary, `${canary}~`);
      renameSync(`${canary}~`, canary);
      if (lstatSync(canary, { bigint: true }).ctimeNs > markedNs) return made;
      await setTimeout(1);
    }
    throw new RefusedError(
      `The file system of ${folder} does not record when a file is renamed. Set DROVER_HOME to a local disk.`,
    );
  }

  /** Undefined if it cannot be told, so that everything must be read. */
  async changesIn(root: string, signal?: AbortSignal): Promise<ChangedPaths | undefined> {
    const locked = ["-type", "d", "!", "-perm", "-500", "-print0", "-prune"];
    const special = ["!", "-type", "f", "!", "-type", "d", "!", "-type", "l"];
    const changed = ["(", "-newercm", this.marker, "-o", ...special, ")", "-print0"];
    // `find` reads attributes three times as fast as Node, and off the worker's thread. Its answer only says where
    // to look, so a link that led it astray would bring in nothing.
    const { stdout, failed } = await execa("find", [this.canary, root, ...locked, "-o", ...changed], {
      env: { PATH: "/usr/bin:/bin", LC_ALL: "C" },
      extendEnv: false,
      stdin: "ignore",
      stderr: "ignore",
      encoding: "latin1",
      maxBuffer: 500_000_000,
      reject: false,
      cancelSignal: signal,
    });
    signal?.throwIfAborted();
    const clockWasSetBack = clockOffsetMs() < this.#clockOffsetMs - CLOCK_SLACK_MS;
    const [first, ...paths] = failed ? [] : stdout.split("\0").slice(0, -1);
    // The canary is the smallest change that there can be. A `find` that misses it would miss others.
    if (first !== toBytePath(this.canary) || clockWasSetBack) return undefined;
    const prefixLength = toBytePath(root).length + 1;
    return withAncestors(paths.map((path) => path.slice(prefixLength)));
  }
}

function withAncestors(paths: BytePath[]): Set<BytePath> {
  const all = new Set<BytePath>();
  for (let path of paths) {
    for (; !all.has(path); path = path.slice(0, Math.max(0, path.lastIndexOf("/")))) all.add(path);
  }
  return all;
}

function clockOffsetMs(): number {
  // Twice, since losing the processor between the two clocks makes a reading too low.
  return Math.max(Date.now() - performance.now(), Date.now() - performance.now());
}
