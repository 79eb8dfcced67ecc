import { z } from "zod";
import { RunSpec } from "../../core/run/run.ts";
import type { Store } from "../store.ts";
import { findRun, type Run } from "./runs.ts";
import { holderOf } from "./steps.ts";

/** A sub-task of a run, at any depth. */
export interface Started {
  subtask: Run;
  /** The step of the run that led to it, which an ancestor took if it came before the fork. */
  start: { run: string; seq: number };
}

/** All of a run's. This reads every sub-task of its tree of forks. */
export async function subtasksOf(store: Store, run: Run): Promise<Started[]> {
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
    const start = startOf(top, run);
    return start ? treeOf(top).map((subtask) => ({ subtask, start })) : [];
  });
}

/** The sub-tasks from `run` down to the one with this id. None if that is no sub-task of it. */
export async function subtasksDownTo(store: Store, run: Run, id: string): Promise<Started[]> {
  const last = await findRun(store, id);
  const line = last ? [last, ...(await parentsOf(store, last))].reverse() : [];
  return line.flatMap((top, index) => {
    const start = startOf(top, run);
    return start ? line.slice(index).map((subtask) => ({ subtask, start })) : [];
  });
}

function startOf({ spec: { relation, parent } }: Run, by: Run): Started["start"] | undefined {
  return relation === "sub-task" && parent && parent.run === holderOf(by, parent.seq) ? parent : undefined;
}

/** The run whose sub-task this is, the run whose sub-task that is, and so on. */
export async function parentsOf(store: Store, { spec: { relation, parent } }: Run): Promise<Run[]> {
  const above = relation === "sub-task" && parent ? await findRun(store, parent.run) : undefined;
  return above ? [above, ...(await parentsOf(store, above))] : [];
}
