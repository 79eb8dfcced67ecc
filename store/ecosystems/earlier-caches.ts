import { z } from "zod";
import type { Hash } from "../../core/json.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import { RunSpec } from "../../core/run/run.ts";
import { RunState } from "../../core/run/state.ts";
import { Task } from "../../core/task/task.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { digest } from "../blobs/hash.ts";
import type { Store } from "../store.ts";
import { ECOSYSTEMS } from "./table.ts";

const RECENT_RUNS = 30;
const PLACES = ECOSYSTEMS.flatMap(({ caches = [], areCachesLasting }) => (areCachesLasting ? caches : []));

/** A first snapshot with the lasting caches that the owner's checks filled in this project's last run. */
export async function withEarlierCaches(
  store: Store,
  batch: BlobBatch,
  { tree, workspacePath, task }: { tree: Hash; workspacePath: string; task: Task },
): Promise<Hash> {
  // A run's first baseline comes before any step of an agent's.
  const rows = await store.database.rows(
    z.object({ spec: z.string(), tree: z.string(), state: z.string() }),
    `select spec, tree, state
     from (select id, spec, created_at from drover.runs where id = root_id order by created_at desc limit $1) as run,
       lateral (select tree, state from drover.steps where run_id = id and kind = 'baseline' and seq <= $2 order by seq limit 1) as step
     order by created_at desc`,
    [RECENT_RUNS, 1 + (task.setup?.length ?? 0)],
  );
  const read = await store.blobs.readManyJson(rows.map(({ spec }) => spec));
  const last = rows.find(({ spec }) => read(spec, RunSpec).site.workspacePath === workspacePath);
  if (last === undefined) return tree;
  const state = await store.blobs.readJson(last.state, RunState);
  if (
    privacyOf(state).keyId ||
    state.isErased ||
    visibilityKey(await store.blobs.readJson(state.task, Task)) !== visibilityKey(task)
  )
    return tree;
  for (const path of PLACES.map((place) => `home/${place}`)) {
    const entry = await store.trees.lookup(last.tree, path);
    if (entry?.type === "directory" && (await batch.relyOn(entry.hash)))
      tree = await store.trees.edit(batch, tree, [[path, entry]]);
  }
  return tree;
}

/** A cache could hold whatever that run was able to see. */
function visibilityKey({ exclude, hidden, grants, setup }: Task): Hash {
  return digest({ exclude, hidden, grants, setup });
}
