import type { InspectedStep } from "../../../core/inspection.ts";
import type { Store } from "../../../store/store.ts";
import type { Run } from "../../../store/trace/runs.ts";
import { positionAt, readSteps } from "../../../store/trace/steps.ts";

export async function inspectSteps(
  store: Store,
  run: Run,
  { from, to }: { from: number; to: number },
): Promise<InspectedStep[]> {
  await positionAt(store, run, to);
  const steps = await readSteps(store, run, from - 1, to);
  const trees = [...new Set(steps.map(({ tree }) => tree))];
  const workspaces = new Map(
    await Promise.all(trees.map(async (tree) => [tree, await store.trees.subtree(tree, "workspace")] as const)),
  );
  const inspected = steps.map((step, index) => {
    const previous = steps[index - 1];
    return {
      ...step,
      changedFiles: previous !== undefined && workspaces.get(previous.tree) !== workspaces.get(step.tree),
      elapsedMs: previous && Date.parse(step.committedAt) - Date.parse(previous.committedAt),
    };
  });
  return inspected.filter(({ seq }) => seq >= from);
}
