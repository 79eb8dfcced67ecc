import type { Hash } from "../core/json.ts";
import { displayPath } from "../core/tree.ts";
import { renderPatch } from "./files/patch.ts";
import { type Comparison, selectChanges } from "./files/select.ts";
import type { Store } from "./store.ts";
import type { Position } from "./trace.ts";

/** From the snapshot `before` to a position's files, as `diff` sees it. */
export async function comparisonFrom(store: Store, { step, state }: Position, before: Hash): Promise<Comparison> {
  const workspace = (tree: Hash) => store.trees.subtree(tree, "workspace");
  return {
    before: await workspace(before),
    after: await workspace(step.tree),
    rules: await workspace(state.origin.tree),
    imported: state.origin.tree,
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
