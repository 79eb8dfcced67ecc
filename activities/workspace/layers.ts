import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { errorCode } from "../../core/errors.ts";
import { Hash } from "../../core/json.ts";
import { sha256 } from "../../store/blobs.ts";

/** A launch slows down with every layer, and the kernel takes 500 at most. */
export const MAX_DEPTH = 24;

/** The layers that make up a tree, bottom first. `entries` is what each one holds, and so what it costs to copy. */
const Stack = z.array(z.object({ tree: Hash, entries: z.number() }));
export type Stack = z.infer<typeof Stack>;

/**
 * Frozen overlay layers, one for each tree, shared by all runs and workers of a home. They are only a cache of the
 * store, and are never synced to disk, so each boot of the machine has a directory of its own.
 */
export class Layers {
  constructor(private readonly directory: string) {
    mkdirSync(directory, { recursive: true, mode: 0o700 });
  }

  stackOf(tree: Hash): Stack | undefined {
    const path = join(this.directory, tree, "stack.json");
    return existsSync(path) ? Stack.parse(JSON.parse(readFileSync(path, "utf8"))) : undefined;
  }

  /** Top first, as the kernel takes them. */
  directoriesOf(stack: Stack): string[] {
    return stack.map(({ tree }) => join(this.directory, tree, "files")).reverse();
  }

  /** Takes over a folder whose `files/` is the top of `stack`. Leaves it where it is if the tree has a layer already. */
  add(folder: string, tree: Hash, stack: Stack): void {
    writeFileSync(join(folder, "stack.json"), JSON.stringify(stack));
    try {
      renameSync(folder, join(this.directory, tree));
    } catch (error) {
      if (errorCode(error) !== "ENOTEMPTY") throw error;
    }
  }

  /** The last tree that was built for a folder of the user's. The next run there mostly has the same files. */
  latestFor(workspacePath: string): Hash | undefined {
    const path = this.#latestPath(workspacePath);
    return existsSync(path) ? Hash.safeParse(readFileSync(path, "utf8")).data : undefined;
  }

  setLatestFor(workspacePath: string, tree: Hash): void {
    writeFileSync(this.#latestPath(workspacePath), tree);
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
