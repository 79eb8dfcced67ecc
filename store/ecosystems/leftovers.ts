import { posix } from "node:path";
import type { Hash } from "../../core/json.ts";
import { type BytePath, sameContent, type TreeChange } from "../../core/tree.ts";
import type { BlobBatch } from "../blob-batch.ts";
import { asDirectory, subtreeOf, type Trees } from "../files/trees.ts";
import { ECOSYSTEMS } from "./table.ts";

const LEFTOVERS = ECOSYSTEMS.flatMap(({ leftovers }) => leftovers ?? []);

/** A snapshot without the output in which a build would keep what only the files of `builtFrom` give. */
export async function withoutLeftovers(
  trees: Trees,
  batch: BlobBatch,
  { tree, builtFrom }: { tree: Hash; builtFrom: Hash },
): Promise<Hash> {
  const removals: [BytePath, undefined][] = [];

  /** Says whether anything is gone from a folder. */
  async function visit(folder: TreeChange): Promise<boolean> {
    const { path, before, after } = folder;
    if (!asDirectory(before) || !asDirectory(after)) return before !== undefined && after === undefined;
    const [changed, reduced] = [new Set<string>(), new Set<string>()];
    for (const change of await trees.compare(subtreeOf(before), subtreeOf(after), path)) {
      if (!sameContent(change.before, change.after)) changed.add(posix.basename(change.path));
      if (await visit(change)) reduced.add(posix.basename(change.path));
    }
    for (const { manifest, sources, folders } of LEFTOVERS) {
      const isStale = changed.has(manifest) || reduced.has(sources);
      if (isStale && (await trees.lookup(subtreeOf(after), manifest)))
        removals.push(...folders.map((name): [BytePath, undefined] => [`${path}/${name}`, undefined]));
    }
    return reduced.size > 0;
  }

  for (const root of await trees.compare(builtFrom, tree)) if (root.path === "workspace") await visit(root);
  return removals.length > 0 ? trees.edit(batch, tree, removals) : tree;
}
