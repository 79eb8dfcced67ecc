import { RefusedError } from "../../core/errors.ts";
import { statusOf } from "../../core/run/machine.ts";
import { requireAgent } from "../../core/run/run.ts";
import { hasPassed } from "../../core/run/status.ts";
import { shortId } from "../../core/text.ts";
import { followMove, lastApplication } from "../../store/applications.ts";
import { locateFolder } from "../../store/folder.ts";
import { planApply } from "../../store/shared-state/branches.ts";
import type { Store } from "../../store/store.ts";
import { comparisonFrom } from "../../store/trace/comparison.ts";
import { excludedPaths, type Position } from "../../store/trace/steps.ts";
import { applyChanges, type ApplyRequest, type ApplyResult, type Comparison, undoApply } from "./index.ts";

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
export async function userFolderOf(store: Store, { run, state }: Position): Promise<string> {
  const { site, ancestors } = run.spec;
  const directory = await locateFolder(store, site, await store.trees.workspace(state.origin.tree));
  const runIds = [run.id, ...ancestors.map(({ runId }) => runId)];
  await followMove(store.database, { runIds, from: site.workspacePath, to: directory });
  return directory;
}

/** How a position's files relate to the owner's. */
export async function applyRequestOf(
  store: Store,
  { run, step, state }: Position,
): Promise<Omit<ApplyRequest, "directory">> {
  return {
    runId: run.id,
    seq: step.seq,
    ancestors: run.spec.ancestors,
    result: await store.trees.workspace(step.tree),
    origin: {
      tree: await store.trees.workspace(state.origin.tree),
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
  const before = options.from?.step.tree ?? to.state.origin.tree;
  return { ...(await comparisonFrom(store, to, before)), all: options.all };
}

export interface Applied extends ApplyResult {
  /** The owner's folder. */
  directory: string;
  /** For a fork with shared state: the fields that were written to the live state, or those that conflict. */
  state?: { written: string[]; conflicts: string[] };
}

/** Applies a fork's private state with its files. A conflict in either keeps both from being written. */
export async function applyRun(store: Store, head: Position, options: ApplyOptions & { by: string }): Promise<Applied> {
  const { undo, force, by, dryRun, all, signal } = options;
  requireAgent(
    head.run,
    "They came from your folder, so there is nothing to apply or undo. `drover list` shows other runs.",
  );
  const directory = await userFolderOf(store, head);
  if (head.run.isElsewhere) {
    throw new RefusedError(
      `No run was made in this project, and the last run of all is in ${directory}. ` +
        `If you mean that one, name it: \`drover apply ${shortId(head.run.id)}\`.`,
    );
  }
  const status = statusOf(head.state);
  if (!hasPassed(status) && !undo && !force && !dryRun) {
    throw new RefusedError(
      `Run ${head.run.id} has not passed the gate: it is ${status}. To apply it anyway, add --force.`,
    );
  }
  const request = { ...(await applyRequestOf(store, head)), all, signal, directory };
  const write = (dryRun?: boolean) => (undo ? undoApply : applyChanges)(store, { ...request, dryRun });
  const plan = await planApply(store, head, { by, undo });
  if (plan === undefined || plan.transfer.entries.length + plan.transfer.conflicts.length === 0)
    return { ...(await write(dryRun)), directory };

  // A fork that changed only state left nothing in the journal of files.
  const hasFiles = !undo || (await lastApplication(store.database, request)) !== undefined;
  const files = hasFiles ? await write(true) : { written: [], conflicts: [], skipped: [] };
  const isBlocked = files.conflicts.length > 0 || plan.transfer.conflicts.length > 0;
  const { entries, conflicts } = isBlocked || dryRun ? plan.transfer : await plan.commit(plan.transfer);
  if (isBlocked || conflicts.length > 0) {
    const reason = "someone else has changed or leased this field since";
    const both = [...files.conflicts, ...conflicts.map((key) => ({ path: `state:${key}`, reason }))];
    return { ...files, written: [], conflicts: both, state: { written: [], conflicts }, directory };
  }
  const written = entries.flatMap(({ key }) => key ?? []);
  return { ...(dryRun || !hasFiles ? files : await write()), state: { written, conflicts: [] }, directory };
}
