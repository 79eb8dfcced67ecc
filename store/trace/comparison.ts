import { posix } from "node:path";
import type { Hash } from "../../core/json.ts";
import type { RunState } from "../../core/run/state.ts";
import { displayPath, sameContent, type TreeChange } from "../../core/tree.ts";
import { renderPatch } from "../diff/patch.ts";
import { type Comparison, selectChanges } from "../diff/select.ts";
import type { Store } from "../store.ts";
import { type Position, positionAt, stepRecords, stepsWithContent } from "./steps.ts";

/** From the snapshot `before` to a position's files, as `diff` sees it. */
export async function comparisonFrom({ trees }: Store, { step, state }: Position, before: Hash): Promise<Comparison> {
  const imported = state.origin.tree;
  const [after, rules] = [await trees.workspace(step.tree), await trees.workspace(imported)];
  return { before: await trees.workspace(before), after, rules, imported };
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

/** The state in which each request that a position's changes answer was left: the task, and then each follow-up. */
export async function requestsBehind(store: Store, head: Position): Promise<RunState[]> {
  const { run } = head;
  const records = await stepRecords(store, run, 0, head.step.seq);
  const turns = records.filter(({ kind }) => ["continue", "revert", "diverge"].includes(kind));
  const states = [head.state];
  let last = head.step.seq;
  for (const step of (await stepsWithContent(store, turns)).reverse()) {
    // What a revert went back over is no part of the files.
    if (step.seq > last) continue;
    if (step.kind === "revert" || step.kind === "diverge") last = step.intent.to;
    if (step.kind !== "continue") continue;
    const start = await positionAt(store, run, step.seq);
    // The user had all the earlier work by then.
    if (step.intent.sync && (await changedFiles(store, start, start.state.origin.tree)).length === 0) break;
    states.unshift((await positionAt(store, run, step.seq - 1)).state);
  }
  return states;
}

/** Whether two snapshots differ in the workspace, by more than times and git's own files. */
export async function filesDiffer(store: Store, before: Hash, after: Hash): Promise<boolean> {
  const { trees } = store;
  return before !== after && contentDiffers(store, await trees.workspace(before), await trees.workspace(after));
}

export async function contentDiffers(
  { trees }: Store,
  before: Hash,
  after: Hash,
  skipped = /^\.git$/,
): Promise<boolean> {
  const counts = ({ path }: TreeChange) => !skipped.test(posix.basename(path));
  for await (const change of trees.diff(before, after, counts)) {
    if (counts(change) && !sameContent(change.before, change.after)) return true;
  }
  return false;
}
