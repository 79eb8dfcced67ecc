import { z } from "zod";
import type { InspectedStep, UsageSample } from "../../../core/inspection.ts";
import { RunState } from "../../../core/run/state.ts";
import type { Store } from "../../../store/store.ts";
import type { Run } from "../../../store/trace/runs.ts";
import { type Position, positionAt, readSteps } from "../../../store/trace/steps.ts";

export async function inspectSteps(
  store: Store,
  run: Run,
  { from, to }: { from: number; to: number },
): Promise<InspectedStep[]> {
  await positionAt(store, run, to);
  const steps = await readSteps(store, run, from - 1, to);
  const trees = [...new Set(steps.map(({ tree }) => tree))];
  const workspaces = new Map(
    await Promise.all(trees.map(async (tree) => [tree, await store.trees.workspace(tree)] as const)),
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

const MAX_SAMPLES = 100;

/** Each step's state holds the totals so far, so the steps between two samples need not be read. */
export async function usageSamples({ database, blobs }: Store, { run, step }: Position): Promise<UsageSample[]> {
  const first = (run.spec.ancestors.at(-1)?.upToSeq ?? -1) + 1;
  const stride = Math.max(Math.ceil((step.seq - first) / MAX_SAMPLES), 1);
  const wanted = Array.from({ length: MAX_SAMPLES + 1 }, (_, index) => Math.min(first + index * stride, step.seq));
  const rows = await database.rows(
    z.object({ seq: z.number(), state: z.string() }),
    `select seq, state from unnest($2::integer[]) as wanted,
     lateral (select * from drover.steps where run_id = $1 and seq = wanted offset 0) as step order by seq`,
    [run.id, [...new Set(wanted)]],
  );
  const read = await blobs.readManyJson(rows.map(({ state }) => state));
  return rows.map(({ seq, state }) => ({ seq, usage: read(state, RunState).usage }));
}
