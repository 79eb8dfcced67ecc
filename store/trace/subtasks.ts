import { z } from "zod";
import { RunSpec } from "../../core/run/run.ts";
import type { Store } from "../store.ts";
import { findRun, type Run } from "./runs.ts";
import { holderOf } from "./steps.ts";

/**
 * A run's sub-tasks, with theirs at any depth. `start` is the step of the run that led to each, which an ancestor took
 * if it came before the fork.
 */
export async function subtasksOf(
  store: Store,
  run: Run,
): Promise<{ subtask: Run; start: { run: string; seq: number } }[]> {
  const { rootId } = run;
  const rows = await store.database.rows(
    z.object({ id: z.string(), name: z.string(), spec: z.string() }),
    "select id, name, spec from drover.runs where root_id = $1 and is_subtask order by created_at",
    [rootId],
  );
  const read = await store.blobs.readManyJson(rows.map(({ spec }) => spec));
  const all = rows
    .map(({ id, name, spec }) => ({ id, name, rootId, spec: read(spec, RunSpec) }))
    .filter(({ spec }) => spec.relation === "sub-task");
  const treeOf = (top: Run): Run[] => [top, ...all.filter(({ spec }) => spec.parent?.run === top.id).flatMap(treeOf)];
  return all.flatMap((top) => {
    const { parent: start } = top.spec;
    return start && start.run === holderOf(run, start.seq) ? treeOf(top).map((subtask) => ({ subtask, start })) : [];
  });
}

/** The run whose sub-task this is, the run whose sub-task that is, and so on. */
export async function parentsOf(store: Store, { spec: { relation, parent } }: Run): Promise<Run[]> {
  const above = relation === "sub-task" && parent ? await findRun(store, parent.run) : undefined;
  return above ? [above, ...(await parentsOf(store, above))] : [];
}
