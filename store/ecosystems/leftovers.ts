import { posix } from "node:path";
import type { Hash } from "../../core/json.ts";
import { type BytePath, sameContent, type TreeChange } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { asDirectory, subtreeOf, type Trees } from "../blobs/trees.ts";
import { isBuildFolder } from "./caches.ts";
import { ECOSYSTEMS } from "./table.ts";

const STALE_OUTPUT = ECOSYSTEMS.flatMap(({ staleOutput }) => staleOutput ?? []);
const NO_MODULE = /^(\..*|src|target|node_modules)$/;

/** What has happened in a folder, at any depth, that a build tool would not notice. */
interface Unnoticed {
  hasRemoval: boolean;
  /** A link has taken the place of something. Tools go by the time of what it leads to, which may be any old file. */
  hasRelink: boolean;
}

/** A snapshot without the output in which a build would keep what only the files of `builtFrom` give. */
export async function withoutStaleOutput(
  trees: Trees,
  batch: BlobBatch,
  { tree, builtFrom }: { tree: Hash; builtFrom: Hash },
): Promise<Hash> {
  const removals: BytePath[] = [];

  /** A manifest that has changed holds for the modules below it too. */
  async function visit({ path, before, after }: TreeChange, changedAbove: string[]): Promise<Unnoticed> {
    if (!asDirectory(before) || !asDirectory(after)) {
      const isGone = before !== undefined && !sameContent(before, after);
      return { hasRemoval: isGone && after === undefined, hasRelink: isGone && after?.type === "link" };
    }
    const entries = await trees.list(subtreeOf(after));
    const changes = new Map(
      (await trees.compare(subtreeOf(before), subtreeOf(after), path)).map((each) => [posix.basename(each.path), each]),
    );
    const isEdited = (name: string) => !sameContent(changes.get(name)?.before, changes.get(name)?.after);
    const changed = [...changedAbove, ...STALE_OUTPUT.map(({ manifest }) => manifest).filter(isEdited)];
    for (const entry of changed.length > 0 ? entries : []) {
      if (entry.type === "directory" && !NO_MODULE.test(entry.name) && !changes.has(entry.name))
        changes.set(entry.name, { path: `${path}/${entry.name}`, before: entry, after: entry });
    }
    const found = new Map<string, Unnoticed>();
    for (const [name, change] of changes) found.set(name, await visit(change, changed));
    const any = (fact: keyof Unnoticed) => [...found.values()].some((each) => each[fact]);

    for (const { manifest, sources, folders } of STALE_OUTPUT) {
      const isStale = changed.includes(manifest) || Object.values(found.get(sources) ?? {}).includes(true);
      if (isStale && entries.some(({ name }) => name === manifest))
        removals.push(...folders.map((name) => `${path}/${name}`));
    }
    for (const { name, ...entry } of any("hasRelink") ? entries : []) {
      const isTagged = entry.type === "directory" && (await trees.lookup(entry.hash, "CACHEDIR.TAG"));
      if (isTagged && isBuildFolder(name, entries)) removals.push(`${path}/${name}`);
    }
    return { hasRemoval: any("hasRemoval"), hasRelink: any("hasRelink") };
  }

  for (const root of await trees.compare(builtFrom, tree)) if (root.path === "workspace") await visit(root, []);
  return removals.length > 0
    ? trees.edit(
        batch,
        tree,
        removals.map((path) => [path, undefined]),
      )
    : tree;
}
