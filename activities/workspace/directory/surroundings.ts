import { mkdirSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { ancestorsOf, isWithin } from "../../../core/paths.ts";
import { isSnapshotRoot } from "../../../core/tree.ts";
import { namesIn } from "../../../store/ecosystems/disk.ts";
import type { PathPair } from "./path-map.ts";

/** Short, and plain whatever the user's folders are called. */
const LEVEL = "_";

/**
 * The folders above a copy of the workspace, one for each above the original. They hold links to what the sandbox may
 * read, so that `../sibling` in a manifest or a link leads where it does for the user.
 */
export class ParentFolders {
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
    const paths = [...new Set(readable.flatMap((path) => this.#apartFromWorkspace(path)))];
    const outermost = paths.filter((path) => !paths.some((other) => isWithin(dirname(path), other)));
    if (this.#linked === JSON.stringify(outermost)) return;
    this.#linked = undefined;
    for (const [, folder] of this.levels) {
      for (const name of readdirSync(folder))
        if (!this.#isTaken(folder, name)) rmSync(join(folder, name), { recursive: true });
    }
    // A sibling may lead back by the workspace's own name.
    for (const path of [this.workspacePath, ...outermost]) {
      const [original = "/", folder = this.root] = this.levels.findLast(([above]) => isWithin(path, above)) ?? [];
      const below = relative(original, path);
      if (this.#isTaken(folder, below.split("/")[0] ?? "")) continue;
      mkdirSync(dirname(join(folder, below)), { recursive: true });
      symlinkSync(path === this.workspacePath ? "workspace" : path, join(folder, below));
    }
    this.#linked = JSON.stringify(outermost);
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
