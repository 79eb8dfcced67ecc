import { RefusedError } from "../../core/errors.ts";
import type { Store } from "../store.ts";
import { findRun, type Run } from "./runs.ts";
import { type Position, positionAt, stepRecords } from "./steps.ts";

const PAGE = 200;

/** The latest step whose files both positions come from, through forks, sub-tasks, hand-offs and merges. */
export async function commonPoint(store: Store, a: Position, b: Position): Promise<Position | undefined> {
  const [ofA, ofB] = await Promise.all([sourcesOf(store, a), sourcesOf(store, b)]);
  const shared = [...ofA.values()].flatMap(({ run, seq }) => {
    const other = ofB.get(run.id);
    return other ? [{ run, seq: Math.min(seq, other.seq) }] : [];
  });
  const timed = await Promise.all(
    shared.map(async (point) => ({ ...point, atMs: await committedAtMs(store, point.run, point.seq) })),
  );
  const [latest] = timed.sort((x, y) => y.atMs - x.atMs);
  return latest && positionAt(store, latest.run, latest.seq);
}

export async function committedAtMs(store: Store, run: Run, seq: number): Promise<number> {
  return (await stepRecords(store, run, seq, seq))[0]?.committed_at.getTime() ?? 0;
}

/** The first position past the run's setup: what its work began from, whatever follow-ups came later. */
export async function startOf(store: Store, { run, step }: Position): Promise<Position> {
  for (let from = 0; from <= step.seq; from += PAGE) {
    const baseline = (await stepRecords(store, run, from, from + PAGE - 1)).find(({ kind }) => kind === "baseline");
    if (baseline) return positionAt(store, run, baseline.seq);
  }
  throw new RefusedError(`Run ${run.id} has not got past its setup, so it has no work yet.`);
}

/** For a sub-task, or a fork of one, the step of its outermost parent that led to it. Otherwise the position itself. */
export async function outsideSubtasks(store: Store, position: Position): Promise<Position> {
  const { id, spec } = position.run;
  const { relation, parent } = (await findRun(store, spec.ancestors[0]?.runId ?? id))?.spec ?? spec;
  const starter = relation === "sub-task" && parent ? await findRun(store, parent.run) : undefined;
  return starter ? outsideSubtasks(store, await positionAt(store, starter, parent?.seq)) : position;
}

/** Each run that the position's files come from, with the last of its steps that counts. */
async function sourcesOf(store: Store, position: Position): Promise<Map<string, { run: Run; seq: number }>> {
  const sources = new Map<string, { run: Run; seq: number }>();
  const queue = [{ run: position.run, seq: position.step.seq }];
  for (const { run, seq } of queue) {
    if ((sources.get(run.id)?.seq ?? -1) >= seq) continue;
    sources.set(run.id, { run, seq });
    const { parent, merged, ancestors, relation } = run.spec;
    if (relation === "meta-agent") continue;
    for (const point of [parent ?? [], merged ?? []].flat()) {
      const source = await findRun(store, point.run);
      // A fork numbers its steps as its parent does, and `seq` may lie among those that they share.
      if (source) queue.push({ run: source, seq: ancestors.length > 0 ? Math.min(seq, point.seq) : point.seq });
    }
  }
  return sources;
}
