import { z } from "zod";
import { Evidence } from "../../core/gate/check.ts";
import { Ledger } from "../../core/gate/plan.ts";
import { Hash } from "../../core/json.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import { FRESH_BASELINE } from "../../core/run/run.ts";
import { RunState } from "../../core/run/state.ts";
import { sameContent, type TreeChange } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { asLeaf } from "../blobs/trees.ts";
import { transplantCaches } from "../ecosystems/caches.ts";
import type { Store } from "../store.ts";
import type { Draft } from "./draft.ts";
import type { Run } from "./runs.ts";

/** The conditions cannot cover all of a machine, so what they miss is not believed for longer than this. */
const MAX_AGE = "24 hours";
const MAX_CANDIDATES = 5;

export interface EarlierBaseline {
  runId: string;
  evidence: Evidence[];
  /** The wanted files, with what that run's checks built and fetched. */
  tree: Hash;
}

interface Wanted {
  conditions: Hash;
  tree: Hash;
  /** Whether the conditions stand for the repository, so that its files need not match. */
  ignoresRepository: boolean;
}

/** `cold` and `warm` are the files before and after the checks. `head` is the run's last state. */
const Candidate = z.object({ runId: z.string(), cold: Hash, warm: Hash, outcome: Hash, head: Hash });

/** Lets later runs find the baseline step that this draft is, once it commits. */
export function offerBaseline(draft: Draft, { runId, conditions }: { runId: string; conditions: Hash }): void {
  const values = [runId, draft.seq, conditions];
  draft.inTransaction((queries) => queries.run("insert into drover.baselines values ($1, $2, $3)", values));
}

export async function wantsFreshBaseline({ database }: Store, { rootId }: Run): Promise<boolean> {
  const values = [rootId, JSON.stringify(FRESH_BASELINE)];
  return (await database.run("select from drover.runs where id = $1 and labels @> $2::jsonb", values)) > 0;
}

/** Whoever asks for a fresh baseline doubts the earlier ones, which must not outlast it if it fails. */
export function withdrawBaselines(draft: Draft, conditions: Hash): void {
  draft.inTransaction((queries) => queries.run("delete from drover.baselines where conditions = $1", [conditions]));
}

/** The newest baseline on the same files and under the same conditions. The batch keeps it from `gc`. */
export async function findBaseline(
  store: Store,
  batch: BlobBatch,
  wanted: Wanted,
): Promise<EarlierBaseline | undefined> {
  const candidates = await store.database.rows(
    Candidate,
    `select run_id as "runId", earlier.tree as cold, step.tree as warm, step.outcome, latest.state as head
     from drover.baselines join drover.steps as step using (run_id, seq) join drover.runs as run on run.id = run_id,
       lateral (select tree from drover.steps where run_id = run.id and seq = step.seq - 1) as earlier,
       lateral (select state from drover.steps where run_id = run.id and seq = run.head) as latest
     where conditions = $1 and step.committed_at > clock_timestamp() - $2::interval
     order by step.committed_at desc limit $3`,
    [wanted.conditions, MAX_AGE, MAX_CANDIDATES],
  );
  for (const { runId, cold, warm, outcome, head } of candidates) {
    if (!(await batch.relyOn(cold)) || !(await hasSameFiles(store, wanted, cold))) continue;
    for (const hash of [warm, outcome, head]) if (!(await batch.relyOn(hash))) return undefined;
    if (!(await isStillSound(store, head))) return undefined;
    const { evidence } = await store.blobs.readJson(outcome, z.object({ evidence: z.array(Evidence) }));
    const caches = { source: warm, origin: wanted.tree, withBuilds: true, withDownloads: true };
    return { runId, evidence, tree: await transplantCaches(store, batch, { tree: wanted.tree, ...caches }) };
  }
  return undefined;
}

/** The run may have met sensitive values since, or have seen a check both pass and fail. */
async function isStillSound({ blobs }: Store, head: Hash): Promise<boolean> {
  const state = await blobs.readJson(head, RunState);
  if (state.isErased || privacyOf(state).keyId) return false;
  return (await blobs.readJson(state.ledger, Ledger)).flaky.length === 0;
}

/** Caches that came from an earlier run have brought the folders above them. */
function isHomeFolder({ path, before, after }: TreeChange): boolean {
  return path.startsWith("home/") && !asLeaf(before) && !asLeaf(after);
}

/** Times and caches aside. A build's output counts, since a check may run it without building. */
async function hasSameFiles(store: Store, { tree, ignoresRepository }: Wanted, other: Hash): Promise<boolean> {
  const batch = store.blobs.batch();
  const own = await transplantCaches(store, batch, { tree, source: other, origin: tree });
  const counts = ({ path }: { path: string }) => !(ignoresRepository && /^(git|workspace\/\.git)$/.test(path));
  try {
    for await (const change of store.trees.diff(own, other, counts))
      if (counts(change) && !sameContent(change.before, change.after) && !isHomeFolder(change)) return false;
    return true;
  } finally {
    batch.discard();
  }
}
