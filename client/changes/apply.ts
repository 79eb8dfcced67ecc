import { randomUUID } from "node:crypto";
import { existsSync, realpathSync, statSync } from "node:fs";
import { relative } from "node:path";
import { errorMessage, InterruptedError, RefusedError, UsageError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { type BytePath, displayPath, toBytePath } from "../../core/tree.ts";
import {
  type Application,
  beginApplication,
  lastApplication,
  lastAppliedTree,
  setApplicationState,
} from "../../store/applications.ts";
import { isDiskFull, withAdvisoryLock } from "../../store/database.ts";
import type { Conflict } from "../../store/diff/merge.ts";
import { type LeafChange, selectChanges, type Skipped } from "../../store/diff/select.ts";
import { linkedRepository } from "../../store/git/git.ts";
import { pointedHash } from "../../store/git/stored-repository.ts";
import type { Store } from "../../store/store.ts";
import { type Plan, planChange, type Written } from "./plan.ts";
import { cleanUpPartialWrite, writePlan } from "./write.ts";

export interface ApplyRequest {
  directory: string;
  result: Hash;
  runId: string;
  seq: number;
  /** The user's files as last taken into the run. Their ignore rules count. `tree` is the workspace of `snapshot`. */
  origin: { tree: Hash; snapshot: Hash; seq: number };
  /** The runs that this one was forked from. */
  ancestors: { runId: string; upToSeq: number }[];
  /** What the import left out. The agent never saw these files, so its own of the same name do not replace them. */
  excluded: BytePath[];
  all?: boolean;
  dryRun?: boolean;
  signal?: AbortSignal;
}

type Target = Pick<ApplyRequest, "directory" | "runId" | "dryRun" | "signal">;
type Goal = Target & { state: "applied" | "undone" };

export interface ApplyResult {
  /** In a dry run, what would be written. */
  written: Written[];
  /** If there are any, nothing of the change that they belong to was written. */
  conflicts: Conflict[];
  skipped: Skipped[];
}

/** Merges the run's changes into the user's files as they are now. It first finishes an apply that was cut short. */
export async function applyChanges(store: Store, request: ApplyRequest): Promise<ApplyResult> {
  const target = { ...request, directory: existingDirectory(request.directory) };
  return exclusively(store, target, async () => {
    const last = await lastApplication(store.database, target);
    if (last?.state !== "writing" || request.dryRun) return applyAnew(store, target);
    const finished = await settle(store, last, { ...target, state: "applied" });
    if (finished.conflicts.length > 0) return finished;
    const result = await applyAnew(store, target);
    return { ...result, written: [...finished.written, ...result.written] };
  });
}

/** Takes back the run's last apply, finished or not. Edits that the user has made since are merged and kept. */
export async function undoApply(store: Store, request: Target): Promise<ApplyResult> {
  const target = { ...request, directory: existingDirectory(request.directory) };
  return exclusively(store, target, async () => {
    const last = await lastApplication(store.database, target);
    if (last) return settle(store, last, { ...target, state: "undone" });
    throw new RefusedError(`There is nothing to undo: run ${target.runId} is not applied to ${target.directory}.`);
  });
}

/**
 * The last tree that the run and the user's folder had in common. After an apply, that is the earlier base with the
 * changes that were applied: what was skipped is still to come.
 */
export async function mergeBase(
  store: Store,
  request: Pick<ApplyRequest, "directory" | "runId" | "origin" | "ancestors">,
): Promise<Hash> {
  const directory = existingDirectory(request.directory);
  const runs = [{ runId: request.runId }, ...request.ancestors];
  const applied = await lastAppliedTree(store.database, { directory, runs, fromSeq: request.origin.seq });
  return applied ?? request.origin.tree;
}

async function applyAnew(store: Store, request: ApplyRequest): Promise<ApplyResult> {
  const { directory } = request;
  const base = await mergeBase(store, request);
  const repository = linkedRepository(directory);
  const excluded = request.excluded.concat(repository ? toBytePath(relative(directory, repository)) : []);
  const { tree: rules, snapshot: imported } = request.origin;
  const comparison = { before: base, after: request.result, rules, imported, all: request.all };
  const { edits, files, skipped, blocked } = await selectChanges(store, comparison, excluded);
  const reason = "the run replaced this folder, which holds ignored files or a repository";
  const conflicts = [
    ...blocked.map((path) => ({ path: displayPath(path), reason })),
    ...(await pointersIn(store, files)),
  ];
  if (conflicts.length > 0) return { written: [], conflicts, skipped };
  if (edits.length === 0) return { written: [], conflicts: [], skipped };

  const batch = store.blobs.batch();
  const applied = await store.trees.edit(batch, base, edits);
  await batch.flush();
  const plan = await planChange(store, directory, { from: base, to: applied });
  if (plan.conflicts.length === 0 && !request.dryRun) {
    const id = randomUUID();
    request.signal?.throwIfAborted();
    await beginApplication(store.database, { ...request, id, applied, before: plan.before, after: plan.after });
    await carryOut(store, plan, { ...request, id, state: "applied" });
  }
  return resultOf(plan, skipped);
}

/** A pointer in a work tree stays a pointer, and would take the place of the user's content. */
async function pointersIn({ blobs }: Store, files: LeafChange[]): Promise<Conflict[]> {
  const conflicts: Conflict[] = [];
  for (const { path, before, after } of files) {
    if (!before || !(await pointedHash(blobs, after)) || (await pointedHash(blobs, before))) continue;
    conflicts.push({ path: displayPath(path), reason: "the run left an LFS pointer in place of the file's content" });
  }
  return conflicts;
}

/** Brings a journalled application to either end, from wherever it stands. */
async function settle(store: Store, application: Application, goal: Goal): Promise<ApplyResult> {
  const { id, before, after } = application;
  if (application.state === "writing" && !goal.dryRun) await cleanUpPartialWrite(store, goal.directory, application);
  const change = goal.state === "applied" ? { from: before, to: after } : { from: after, to: before };
  const plan = await planChange(store, goal.directory, change);
  if (plan.conflicts.length === 0 && !goal.dryRun) {
    await setApplicationState(store.database, id, "writing");
    await carryOut(store, plan, { ...goal, id });
  }
  return resultOf(plan, []);
}

async function carryOut(store: Store, plan: Plan, { id, runId, state, signal }: Goal & { id: string }): Promise<void> {
  try {
    await writePlan(store, plan, { id, signal });
    await setApplicationState(store.database, id, state);
  } catch (error) {
    const cures = `\`drover apply ${runId}\` writes all of the run's changes, and \`drover apply ${runId} --undo\` takes them back.`;
    if (signal?.aborted) {
      await cleanUpPartialWrite(store, plan.directory, { ...plan, id });
      throw new InterruptedError(`Interrupted with only some files written. ${cures}`);
    }
    const reason = isDiskFull(error) ? "the disk is full" : errorMessage(error);
    throw new RefusedError(
      `Writing to ${plan.directory} stopped partway: ${reason}. Nothing is lost. Once that is mended, ${cures}`,
      { cause: error },
    );
  }
}

async function exclusively(store: Store, target: Target, work: () => Promise<ApplyResult>): Promise<ApplyResult> {
  try {
    const lock = { name: `drover apply ${target.directory}`, signal: target.signal };
    return await withAdvisoryLock(store.database.url, lock, work);
  } catch (error) {
    if (!isDiskFull(error)) throw error;
    throw new RefusedError("The store's disk is full. Free some space and try again.", { cause: error });
  }
}

function resultOf({ written, conflicts }: Plan, skipped: Skipped[]): ApplyResult {
  return { written: conflicts.length > 0 ? [] : written, conflicts, skipped };
}

export function existingDirectory(directory: string): string {
  if (existsSync(directory) && statSync(directory).isDirectory()) return realpathSync.native(directory);
  throw new UsageError(
    `The folder ${directory} is gone. If you have moved it, run this in its new place. ` +
      "`drover checkout` writes the run's files to a new folder.",
  );
}
