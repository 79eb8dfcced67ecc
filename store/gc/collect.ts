import type { Hash } from "../../core/json.ts";
import { parseObjectName } from "../blobs/hash.ts";
import type { Store } from "../store.ts";
import { withMaintenanceLock } from "./barrier.ts";
import { compact } from "./compact.ts";
import { findLeftovers, removeLeftovers } from "./local.ts";
import { Removal, type Selection } from "./runs.ts";
import { Sweep } from "./sweep.ts";

export interface RunReferences {
  runId: string;
  hashes: Hash[];
}

export interface Collection {
  selection: Selection;
  graceMs: number;
  dryRun: boolean;
  home: string;
  temporal: {
    /** Of the histories that have not been archived. */
    references: () => AsyncIterable<RunReferences>;
    forget: (runIds: string[]) => Promise<void>;
  };
}

export interface GcReport {
  dryRun: boolean;
  removedRuns: string[];
  /** Runs that are old enough to go, each with a run that stays and needs it. */
  neededRuns: { run: string; neededBy: string }[];
  freedBytes: number;
  /** What a local Postgres has freed and could not give back to the system yet. Later runs use it. */
  heldBytes: number;
}

const MIN_LOCAL_GRACE_MS = 60_000;

/** Removes runs, and then all that nothing leads to. It can be killed at any point. */
export function collect(store: Store, collection: Collection): Promise<GcReport> {
  const { selection, dryRun, home, graceMs, temporal } = collection;
  return withMaintenanceLock(store.database.url, async () => {
    const removal = await Removal.plan(store, selection);
    if (!dryRun) await removal.carryOut(temporal.forget);
    const sweep = await Sweep.begin(store, collection);
    // Temporal first: a history that it drops meanwhile has been archived by then.
    for await (const { runId, hashes } of temporal.references()) {
      if (!dryRun || !removal.toRemove.has(runId)) await sweep.marks.keep(hashes);
    }
    await sweep.markRoots({ leftOut: dryRun ? [...removal.toRemove] : [] });

    const dead = await sweep.findDead();
    const swept = dryRun ? [...dead.keys()] : await sweep.remove(dead);
    let freedBytes = swept.reduce((sum, hash) => sum + (dead.get(hash) ?? 0), 0);
    for await (const strays of sweep.strayObjects()) {
      if (!dryRun) await sweep.removeObjects(strays);
      for (const { name, size } of strays) freedBytes += dead.has(parseObjectName(name)?.hash ?? "") ? 0 : size;
    }
    const leftovers = await findLeftovers(store, { home, graceMs: Math.max(graceMs, MIN_LOCAL_GRACE_MS) });
    if (!dryRun) {
      removeLeftovers(leftovers);
      await sweep.abortUploads();
    }
    return {
      dryRun,
      removedRuns: [...removal.toRemove],
      neededRuns: [...removal.neededBy].map(([run, neededBy]) => ({ run, neededBy })),
      freedBytes: leftovers.reduce((sum, { size }) => sum + size, freedBytes),
      // Last, as it needs the room that all else has made.
      heldBytes: dryRun ? 0 : await compact(store),
    };
  });
}
