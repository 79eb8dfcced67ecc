import { z } from "zod";
import type { UsageSample } from "../../../core/inspection.ts";
import { RunState } from "../../../core/run/state.ts";
import type { Store } from "../../../store/store.ts";
import type { Position } from "../../../store/trace/steps.ts";

const MAX_SAMPLES = 100;

/** Each step's state holds the totals so far, so the steps between two samples need not be read. */
export async function usageSamples({ database, blobs }: Store, { run, step }: Position): Promise<UsageSample[]> {
  const first = (run.spec.ancestors.at(-1)?.upToSeq ?? -1) + 1;
  const stride = Math.max(Math.ceil((step.seq - first) / MAX_SAMPLES), 1);
  const wanted = Array.from({ length: MAX_SAMPLES + 1 }, (_, index) => Math.min(first + index * stride, step.seq));
  const rows = await database.rows(
    z.object({ seq: z.number(), state: z.string() }),
    `select seq, state from unnest($2::integer[]) as wanted,
     lateral (select * from drover.steps where run_id = $1 and seq = wanted offset 0) as step order by seq`,
    [run.id, [...new Set(wanted)]],
  );
  const read = await blobs.readManyJson(rows.map(({ state }) => state));
  return rows.map(({ seq, state }) => ({ seq, usage: read(state, RunState).usage }));
}
