import type { RunState } from "../core/state.ts";
import { changedFiles } from "./comparison.ts";
import type { Store } from "./store.ts";
import { type Position, positionAt, stepRecords, withContent } from "./trace.ts";

/** The state in which each request that a position's changes answer was left: the task, and then each follow-up. */
export async function requestsBehind(store: Store, head: Position): Promise<RunState[]> {
  const { run } = head;
  const records = await stepRecords(store, run, 0, head.step.seq);
  const turns = records.filter(({ kind }) => ["continue", "revert", "diverge"].includes(kind));
  const states = [head.state];
  let last = head.step.seq;
  for (const step of (await withContent(store, turns)).reverse()) {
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
