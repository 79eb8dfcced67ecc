import { RefusedError } from "../../core/errors.ts";
import { masked } from "../../core/shared-state-privacy.ts";
import { statusOf } from "../../core/state.ts";
import { hasPassed } from "../../core/status.ts";
import { Task } from "../../core/task.ts";
import { clip, oneLine } from "../../core/text.ts";
import { describeVerdict, Verdict } from "../../core/verdict.ts";
import type { Store } from "../../store/store.ts";
import { excludedPaths, type Position } from "../../store/trace.ts";
import { applyChanges, type ApplyRequest, type ApplyResult, type Comparison, undoApply } from "../changes/index.ts";
import { type Applied, withState } from "./apply-state.ts";

export interface ApplyOptions {
  dryRun?: boolean;
  /** Take back the last apply. */
  undo?: boolean;
  /** Apply a run that did not pass the gate. */
  force?: boolean;
  /** Also write what the project ignores, such as `node_modules`. */
  all?: boolean;
}

/** How a position's files relate to the owner's folder. */
export async function lineageOf(store: Store, { run, step, state }: Position): Promise<ApplyRequest> {
  return {
    directory: run.spec.site.workspacePath,
    runId: run.id,
    seq: step.seq,
    ancestors: run.spec.ancestors,
    result: await store.trees.subtree(step.tree, "workspace"),
    origin: { tree: await store.trees.subtree(state.origin.tree, "workspace"), seq: state.origin.seq },
    excluded: await excludedPaths(store, state.origin),
  };
}

/** With no `from`, the comparison starts at the owner's files as the run took them in. */
export async function comparisonOf(
  store: Store,
  to: Position,
  options: { from?: Position; all?: boolean },
): Promise<Comparison> {
  const { origin, result } = await lineageOf(store, to);
  const before = options.from ? await store.trees.subtree(options.from.step.tree, "workspace") : origin.tree;
  return { before, after: result, rules: origin.tree, all: options.all };
}

export async function applyRun(
  store: Store,
  head: Position,
  { undo, force, by, ...options }: ApplyOptions & { by: string },
): Promise<Applied> {
  const request = { ...(await lineageOf(store, head)), ...options };
  const applyState = (write: (dryRun?: boolean) => Promise<ApplyResult>) =>
    withState(store, head, { by, undo, dryRun: options.dryRun, write });
  if (undo) return applyState((dryRun) => undoApply(store, { ...request, dryRun }));
  const status = statusOf(head.state);
  if (!hasPassed(status) && !force && !options.dryRun) {
    throw new RefusedError(
      `Run ${head.run.id} has not passed the gate: it is ${status}. To apply it anyway, add --force.`,
    );
  }
  return applyState((dryRun) => applyChanges(store, { ...request, dryRun }));
}

/** A commit message: the task, the agent's summary, and the verdict. */
export async function descriptionOf(store: Store, { run, step, state }: Position): Promise<string> {
  const task = await store.blobs.readJson(state.task, Task);
  const status = statusOf(state);
  const isJudged = state.verdict !== null && (hasPassed(status) || status === "rejected");
  const verdict = isJudged && state.verdict ? await store.blobs.readJson(state.verdict, Verdict) : undefined;
  const account = [
    oneLine(task.name ?? task.prompt, 72),
    state.ending?.summary && `The agent's summary: ${clip(state.ending.summary, 4000)}`,
    verdict
      ? describeVerdict({ ...verdict, checks: verdict.checks.map((check) => ({ ...check, output: undefined })) })
      : `Not verified: the run is ${status}.`,
  ];
  return (
    [...masked(account, state.seal), `Drover-Run: ${run.id}@${step.seq}\nDrover-Tree: ${step.tree}`]
      .filter(Boolean)
      .join("\n\n")
      .replace(/[^\P{Cc}\n]/gu, " ")
      // `git apply` looks for a patch anywhere in a file, and this text is partly the agent's.
      .replace(/^(?=diff -|--- |---$|\+\+\+ |@@ |Index: )/gm, "> ")
  );
}
