import { posix } from "node:path";
import { RefusedError } from "../core/errors.ts";
import type { Hash, Json } from "../core/json.ts";
import { union } from "../core/merged-task.ts";
import type { OutsideEffect } from "../core/outside.ts";
import { BASELINE } from "../core/progress.ts";
import type { RunState } from "../core/state.ts";
import type { Task } from "../core/task.ts";
import { displayPath } from "../core/tree.ts";
import type { BlobBatch } from "./blobs.ts";
import type { Draft } from "./draft.ts";
import { type Conflict, mergeTrees } from "./files/merge.ts";
import { renderPatch } from "./files/patch.ts";
import { type Comparison, selectChanges } from "./files/select.ts";
import { firstStep } from "./first-step.ts";
import { commonPoint, committedAtMs, outsideSubtasks, startOf } from "./lineage.ts";
import { findRun } from "./runs.ts";
import { inheritState } from "./shared-state/runs.ts";
import type { Store } from "./store.ts";
import { excludedPaths, type Position, positionAt } from "./trace.ts";

/** Files for a new run, with what they are judged against and delivered against. */
export interface Files {
  tree: Hash;
  baseline: Hash;
  origin: RunState["origin"];
}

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
  const [here, there] = [a.run.spec.site.workspacePath, b.run.spec.site.workspacePath];
  if (here !== there)
    throw new RefusedError(`Only runs of one folder can be merged. These are of ${here} and ${there}.`);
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

/** From the snapshot `before` to a position's files, as `diff` sees it. */
export async function comparisonFrom(store: Store, { step, state }: Position, before: Hash): Promise<Comparison> {
  const workspace = (tree: Hash) => store.trees.subtree(tree, "workspace");
  return {
    before: await workspace(before),
    after: await workspace(step.tree),
    rules: await workspace(state.origin.tree),
  };
}

export async function changedFiles(store: Store, position: Position, before: Hash): Promise<string[]> {
  if (before === position.step.tree) return [];
  const { files } = await selectChanges(store, await comparisonFrom(store, position, before));
  return files.map(({ path }) => displayPath(path));
}

/** A diff for a model to read. */
export async function patchText(store: Store, comparison: Comparison, maxLength = 30_000): Promise<string> {
  let text = "";
  for await (const part of renderPatch(store, comparison, { forReading: true })) {
    text += part.toString();
    if (text.length > maxLength) return `${text.slice(0, maxLength)}\n[The rest of the diff is left out.]`;
  }
  return text;
}

/** Step 0 of a run that takes over other runs' files. Their setup is done, and their work is not its baseline. */
export async function draftSuccessor(
  store: Store,
  batch: BlobBatch,
  {
    task,
    input,
    files,
    outside,
    after,
  }: { task: Task; input?: Json; files: Files; outside: OutsideEffect[]; after: Position },
): Promise<Draft> {
  const excluded = (await excludedPaths(store, files.origin)).map(displayPath);
  const origin = { ...files.origin, seq: 0 };
  const draft = await firstStep(store, batch, {
    task,
    input,
    tree: files.tree,
    origin,
    excluded,
    parent: { id: after.run.id, state: after.state },
  });
  inheritState(draft, after.state);
  const { budgetId, outerBudgets, limits } = after.state;
  Object.assign(draft.state, { baseline: files.baseline, next: BASELINE, budgetId, outerBudgets });
  draft.state.limits = { ...draft.state.limits, tokens: limits.tokens, cost: limits.cost, duration: limits.duration };
  await draft.addOutside(union(outside, []) ?? []);
  return draft;
}
