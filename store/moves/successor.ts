import type { Hash, Json } from "../../core/json.ts";
import { BASELINE } from "../../core/run/machine.ts";
import type { OutsideEffect } from "../../core/run/outside.ts";
import type { RunState } from "../../core/run/state.ts";
import { union } from "../../core/task/merge.ts";
import type { Task } from "../../core/task/task.ts";
import { displayPath } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { inheritState } from "../shared-state/runs.ts";
import type { Store } from "../store.ts";
import type { Draft } from "../trace/draft.ts";
import { excludedPaths, type Position } from "../trace/steps.ts";
import { firstStep } from "./first-step.ts";

/** Files for a new run, with what they are judged against and delivered against. */
export interface Files {
  tree: Hash;
  baseline: Hash;
  origin: RunState["origin"];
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
    site: after.run.spec.site,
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
