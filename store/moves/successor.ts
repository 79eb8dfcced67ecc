import { EMPTY_LEDGER, type Ledger } from "../../core/gate/plan.ts";
import type { Hash, Json } from "../../core/json.ts";
import { ErasedError } from "../../core/run/erasure.ts";
import type { OutsideEffect } from "../../core/run/outside.ts";
import type { RunState } from "../../core/run/state.ts";
import { union } from "../../core/task/merge.ts";
import type { Service, Task } from "../../core/task/task.ts";
import { displayPath } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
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

interface Succession {
  task: Task;
  input?: Json;
  files: Files;
  /** The run that is taken over, or the first of two. */
  after: Position;
  outside: OutsideEffect[];
  rules: RunState["rules"];
  ledger?: Ledger;
  services?: Service[];
  attempts?: number;
}

/** Step 0 of a run that takes over other runs' files. Their setup is done, and their work is not its baseline. */
export async function draftSuccessor(store: Store, batch: BlobBatch, succession: Succession): Promise<Draft> {
  const { task, input, files, after, outside, rules, ledger = EMPTY_LEDGER, services = [], attempts } = succession;
  const { run, state: head } = after;
  if (head.isErased) throw new ErasedError();
  const draft = await firstStep(store, batch, {
    task,
    input,
    tree: files.tree,
    site: run.spec.site,
    origin: { ...files.origin, seq: 0 },
    excluded: (await excludedPaths(store, files.origin)).map(displayPath),
    parent: { id: run.id, state: head },
  });
  const { shared } = draft.state;
  draft.emit({
    type: "merged",
    head,
    baseline: files.baseline,
    ledger: await batch.putJson(ledger),
    outside: await draft.putOutside(union(outside, []) ?? []),
    // It is judged on the earlier writes too.
    shared: shared && head.shared ? { ...shared, start: head.shared.start, written: head.shared.written } : shared,
    services,
    rules,
    attempts,
  });
  return draft;
}
