import { RefusedError } from "../../core/errors.ts";
import { statusOf } from "../../core/run/state.ts";
import { hasPassed } from "../../core/run/status.ts";
import { shortId } from "../../core/text.ts";
import { followMove } from "../../store/applications.ts";
import { locateFolder } from "../../store/folder.ts";
import type { Store } from "../../store/store.ts";
import { excludedPaths, type Position } from "../../store/trace/steps.ts";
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
  /** Stops between two files. A later `apply` finishes the work, or takes it back with `undo`. */
  signal?: AbortSignal;
}

/** The owner's folder, wherever it is now. The journal of `apply` follows it. */
export async function folderOf(store: Store, { run, state }: Position): Promise<string> {
  const { site, ancestors } = run.spec;
  const directory = await locateFolder(store, site, await store.trees.subtree(state.origin.tree, "workspace"));
  const runIds = [run.id, ...ancestors.map(({ runId }) => runId)];
  await followMove(store.database, { runIds, from: site.workspacePath, to: directory });
  return directory;
}

/** How a position's files relate to the owner's. */
export async function lineageOf(
  store: Store,
  { run, step, state }: Position,
): Promise<Omit<ApplyRequest, "directory">> {
  return {
    runId: run.id,
    seq: step.seq,
    ancestors: run.spec.ancestors,
    result: await store.trees.subtree(step.tree, "workspace"),
    origin: {
      tree: await store.trees.subtree(state.origin.tree, "workspace"),
      snapshot: state.origin.tree,
      seq: state.origin.seq,
    },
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
  return { before, after: result, rules: origin.tree, imported: origin.snapshot, all: options.all };
}

export async function applyRun(
  store: Store,
  head: Position,
  { undo, force, by, ...options }: ApplyOptions & { by: string },
): Promise<Applied> {
  const directory = await folderOf(store, head);
  if (head.run.isElsewhere) {
    throw new RefusedError(
      `No run was made in this project, and the last run of all is in ${directory}. ` +
        `If you mean that one, name it: \`drover apply ${shortId(head.run.id)}\`.`,
    );
  }
  const request = { ...(await lineageOf(store, head)), ...options, directory };
  const applyState = async (write: (dryRun?: boolean) => Promise<ApplyResult>) => ({
    ...(await withState(store, head, { by, undo, directory, dryRun: options.dryRun, write })),
    directory,
  });
  if (undo) return applyState((dryRun) => undoApply(store, { ...request, dryRun }));
  const status = statusOf(head.state);
  if (!hasPassed(status) && !force && !options.dryRun) {
    throw new RefusedError(
      `Run ${head.run.id} has not passed the gate: it is ${status}. To apply it anyway, add --force.`,
    );
  }
  return applyState((dryRun) => applyChanges(store, { ...request, dryRun }));
}
