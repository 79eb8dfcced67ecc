import { posix } from "node:path";
import { RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { displayPath } from "../../core/tree.ts";
import { type Conflict, mergeTrees } from "../diff/merge.ts";
import type { Store } from "../store.ts";
import { changedFiles } from "../trace/comparison.ts";
import { committedAtMs, commonPoint, outsideSubtasks, startOf } from "../trace/lineage.ts";
import { findRun } from "../trace/runs.ts";
import { excludedPaths, type Position, positionAt } from "../trace/steps.ts";
import type { Files } from "./first-step.ts";

export interface Combination extends Files {
  /** At a conflict, `tree` holds what `ours` does. */
  ours: Position;
  theirs: Position;
  base: Hash;
  conflicts: Conflict[];
  /** Files that both changed, and that merged cleanly. */
  combined: string[];
}

/** A three-way merge of two positions' files. It writes blobs, and no run. */
export async function combine(store: Store, a: Position, b: Position): Promise<Combination> {
  const [ours, theirs] = await newerImportFirst(store, a, b);
  const common = await commonPoint(store, ours, theirs);
  const base = common?.step.tree ?? theirs.state.origin.tree;
  const { tree, ...overlap } = await mergeFiles(store, { base, ours, theirs });
  const files = { tree, baseline: await baselineOf(store, ours, theirs), origin: ours.state.origin };
  return { ...(await withoutExcluded(store, files, theirs)), ours, theirs, base, ...overlap };
}

/** A new run on these files would be a way around the review. */
export function requireReviewed({ run, state }: Position): void {
  if (state.hold?.reason === "diff")
    throw new RefusedError(`Step ${state.hold.seq} of run ${run.id} waits for review. Approve it or deny it first.`);
}

/** Where both sides rebuilt an ignored file, or a cache in their homes, there is no conflict: ours stays. */
export async function mergeFiles(
  store: Store,
  { base, ours, theirs }: Pick<Combination, "base" | "ours" | "theirs">,
): Promise<Pick<Combination, "tree" | "conflicts" | "combined">> {
  const { tree, conflicts, combined } = await mergeTrees(store, {
    base,
    ours: ours.step.tree,
    theirs: theirs.step.tree,
  });
  const changed = new Set<string>();
  for (const side of conflicts.length + combined.size > 0 ? [ours, theirs] : []) {
    for (const file of await changedFiles(store, side, base)) {
      // A conflict between a file and a folder is named by the folder.
      for (let path = file; path !== "."; path = posix.dirname(path)) changed.add(`workspace/${path}`);
    }
  }
  const delivered = (path: string) => (changed.has(path) ? [path.slice("workspace/".length)] : []);
  return {
    tree,
    conflicts: conflicts.flatMap(({ path, reason }) => delivered(path).map((path) => ({ path, reason }))),
    combined: [...combined].map(displayPath).flatMap(delivered),
  };
}

/** The result is delivered against the later state of the owner's folder, with the other run's changes added. */
async function newerImportFirst(store: Store, a: Position, b: Position): Promise<[Position, Position]> {
  const [here, there] = [a.run.spec.site, b.run.spec.site];
  // Each run's checks hold only in the folder where it was started.
  if (here.workspacePath !== there.workspacePath || here.folder !== there.folder) {
    const name = (site: typeof here) => site.workspacePath + (site.folder ? ` (started in ${site.folder})` : "");
    throw new RefusedError(`Only runs of one folder can be merged. These are of ${name(here)} and ${name(there)}.`);
  }
  if (a.state.origin.tree === b.state.origin.tree) return [a, b];
  const importedAtMs = async ({ run, state }: Position) => {
    const root = await findRun(store, run.rootId);
    return committedAtMs(store, state.origin.seq === 0 ? (root ?? run) : run, state.origin.seq);
  };
  return (await importedAtMs(b)) > (await importedAtMs(a)) ? [b, a] : [a, b];
}

/** The owner's files with both setups' results, and none of either agent's work. */
async function baselineOf(store: Store, ours: Position, theirs: Position): Promise<Hash> {
  // A sub-task starts from its parent's work, which may have weakened a test that the other run relies on.
  const [here, there] = await Promise.all([ours, theirs].map(({ run }) => positionAt(store, run, 0)));
  const beganAlike = here?.step.tree === there?.step.tree;
  const start = async (side: Position) => {
    const { baseline, origin } = (await startOf(store, beganAlike ? side : await outsideSubtasks(store, side))).state;
    // The owner's own edits may have been taken in since.
    return (await mergeTrees(store, { base: origin.tree, ours: side.state.origin.tree, theirs: baseline })).tree;
  };
  const sides = { base: theirs.state.origin.tree, ours: await start(ours), theirs: await start(theirs) };
  return (await mergeTrees(store, sides)).tree;
}

/** What only the other run's task keeps from its agent, such as hidden tests, stays out of the result too. */
async function withoutExcluded(store: Store, files: Files, other: Position): Promise<Files> {
  const own = await excludedPaths(store, files.origin);
  const more = (await excludedPaths(store, other.state.origin)).filter((path) => !own.includes(path));
  if (more.length === 0) return files;
  const batch = store.blobs.batch();
  const removals = more.map((path): [string, undefined] => [`workspace/${path}`, undefined]);
  const without = (tree: Hash) => store.trees.edit(batch, tree, removals);
  const origin = { tree: await without(files.origin.tree), seq: 0, excluded: await batch.putJson([...own, ...more]) };
  const result = { tree: await without(files.tree), baseline: await without(files.baseline), origin };
  await batch.flush();
  return result;
}
