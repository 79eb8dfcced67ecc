import { lstatSync } from "node:fs";
import { posix } from "node:path";
import type { Hash } from "../../core/json.ts";
import { isWithin } from "../../core/paths.ts";
import type { Change } from "../../core/task/task.ts";
import { type BytePath, joinPath, pathBytes, toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { asDirectory, type Trees } from "../blobs/trees.ts";
import { replayChange } from "../diff/replay.ts";
import { withoutStaleOutput } from "../ecosystems/caches.ts";
import { storeLeaf } from "../files/leaf.ts";
import { type BaseView, foldersAbove } from "../git/base-view.ts";
import { newMatcher } from "../git/ignore-rules.ts";

type Edit = [BytePath, TreeEntry | undefined];

interface BaseRequest {
  /** The snapshot of the user's folder, with the change in it. */
  tree: Hash;
  view: BaseView;
  /** What the import left out, and the patterns by which it did. The base goes without these too. */
  leftOut: BytePath[];
  exclude?: string[];
}

/** Takes a change back out of a snapshot. That leaves the base's tracked files, among the user's ignored ones. */
export async function withoutChange(
  trees: Trees,
  batch: BlobBatch,
  request: BaseRequest,
): Promise<{ tree: Hash; change: Change }> {
  const { tree, view } = request;
  const current = await trees.workspace(tree);
  const removals = view.differences.added.map((path): Edit => [path, undefined]);
  const older = await trees.edit(
    batch,
    await trees.edit(batch, current, removals),
    await restorations(trees, batch, request),
  );
  const { emptied, caches } = await leftovers(trees, older, foldersAbove(view.differences.added));
  const without = (from: Hash, paths: BytePath[]) =>
    trees.edit(
      batch,
      from,
      paths.map((path): Edit => [path, undefined]),
    );
  const change = { before: await without(older, emptied), after: await without(current, caches) };

  // Whatever the user has built was built from the new source.
  const hash = await replayChange(trees, batch, {
    onto: current,
    from: current,
    to: change.before,
    builtAtMs: Date.now(),
  });
  const workspace = asDirectory(await trees.lookup(tree, "workspace"));
  const base = await trees.edit(batch, tree, [["workspace", workspace && { ...workspace, hash }]]);
  return { tree: await withoutStaleOutput(trees, batch, { tree: base, builtFrom: tree }), change };
}

async function restorations(trees: Trees, batch: BlobBatch, { tree, view, leftOut, exclude = [] }: BaseRequest) {
  const excluded = newMatcher().add(exclude.map(toBytePath));
  const edits: Edit[] = [];
  for (const path of view.differences.restored) {
    if (excluded.ignores(path) || leftOut.some((each) => isWithin(path, each))) continue;
    const absolute = pathBytes(`${toBytePath(view.directory)}/${path}`);
    const stats = lstatSync(absolute, { bigint: true });
    const entry = await storeLeaf(batch, { absolute, name: posix.basename(path), stats });
    const own = await trees.lookup(tree, `workspace/${path}`);
    // Of a mode, git knows only whether the file can be run.
    const hasSameMode = own?.type === entry.type && (own.mode & 0o100) === (entry.mode & 0o100);
    edits.push([path, hasSameMode ? { ...entry, mode: own.mode } : entry]);
  }
  return edits;
}

/** The change's new folders that hold nothing but `caches` without its files. Python would import one as a package. */
async function leftovers(trees: Trees, tree: Hash, candidates: Set<BytePath>) {
  const found = { emptied: [] as BytePath[], caches: [] as BytePath[] };
  async function isEmptied(folder: BytePath, hash: Hash): Promise<boolean> {
    const caches: BytePath[] = [];
    let isEmpty = folder !== "";
    for (const entry of await trees.list(hash)) {
      const path = joinPath(folder, entry.name);
      if (entry.type === "directory" && candidates.has(path) && (await isEmptied(path, entry.hash)))
        found.emptied.push(path);
      else if (entry.name === "__pycache__") caches.push(path);
      else isEmpty = false;
    }
    if (isEmpty) found.caches.push(...caches);
    return isEmpty;
  }
  await isEmptied("", tree);
  return found;
}
