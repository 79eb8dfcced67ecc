import { lastApplication } from "../../store/applications.ts";
import { planApply } from "../../store/shared-state/carry.ts";
import type { Transfer } from "../../store/shared-state/travel.ts";
import type { Store } from "../../store/store.ts";
import type { Position } from "../../store/trace/steps.ts";
import type { ApplyResult } from "../changes/index.ts";

export interface Applied extends ApplyResult {
  /** The owner's folder. */
  directory: string;
  /** For a fork with shared state: the fields that were written to the live state, or those that conflict. */
  state?: { written: string[]; conflicts: string[] };
}

interface Request {
  by: string;
  directory: string;
  undo?: boolean;
  dryRun?: boolean;
  /** Applies the files. */
  write: (dryRun?: boolean) => Promise<ApplyResult>;
}

/** Applies a fork's private state with its files. A conflict in either keeps both from being written. */
export async function withState(
  store: Store,
  head: Position,
  { write, dryRun, directory, ...options }: Request,
): Promise<Omit<Applied, "directory">> {
  const plan = await planApply(store, head, options);
  if (plan === undefined || plan.transfer.entries.length + plan.transfer.conflicts.length === 0) return write(dryRun);
  const target = { runId: head.run.id, directory };
  // A fork that changed only state left nothing in the journal of files.
  const hasFiles = !options.undo || (await lastApplication(store.database, target)) !== undefined;
  const files = hasFiles ? await write(true) : { written: [], conflicts: [], skipped: [] };
  const isBlocked = files.conflicts.length > 0 || plan.transfer.conflicts.length > 0;
  const transfer = isBlocked || dryRun ? plan.transfer : await plan.commit(plan.transfer);
  if (isBlocked || transfer.conflicts.length > 0) return blocked(files, transfer);
  const written = transfer.entries.flatMap(({ key }) => key ?? []);
  return { ...(dryRun || !hasFiles ? files : await write()), state: { written, conflicts: [] } };
}

function blocked(files: ApplyResult, { conflicts }: Transfer): Omit<Applied, "directory"> {
  const reason = "someone else has changed or leased this field since";
  return {
    ...files,
    written: [],
    conflicts: [...files.conflicts, ...conflicts.map((key) => ({ path: `state:${key}`, reason }))],
    state: { written: [], conflicts },
  };
}
