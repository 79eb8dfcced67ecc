import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { Verdict } from "../../core/gate/verdict.ts";
import { Json } from "../../core/json.ts";
import { NOTHING_SPENT } from "../../core/run/budget.ts";
import { statusOf } from "../../core/run/machine.ts";
import { type Privacy, privacyOf } from "../../core/run/privacy.ts";
import { Labels, type RunInfo, RunSpec } from "../../core/run/run.ts";
import { needsOf, RunState } from "../../core/run/state.ts";
import { ToolIntent } from "../../core/run/tool-call.ts";
import type { Store } from "../store.ts";
import { describeQueue, readQueue } from "./queue.ts";
import { readSpending } from "./spending.ts";

const InfoRow = z.object({
  id: z.string(),
  name: z.string(),
  spec: z.string(),
  labels: Labels.nullable(),
  head: z.number(),
  state: z.string(),
  created_at: z.date(),
  updated_at: z.date(),
  has_queue: z.boolean(),
});

/** Newest first. With no filter, all runs. */
export async function describeRuns(
  store: Store,
  filter: { id?: string; rootId?: string; limit?: number; labels?: Labels } = {},
): Promise<RunInfo[]> {
  const labels = Object.keys(filter.labels ?? {}).length > 0 ? JSON.stringify(filter.labels) : undefined;
  const condition = filter.id
    ? "run.id = $1"
    : filter.rootId
      ? "run.root_id = $1"
      : labels
        ? "root.labels @> $1"
        : "$1::text is null";
  const rows = await store.database.rows(
    InfoRow,
    `select run.id, run.name, run.spec, root.labels, run.head, state, run.created_at, run.updated_at,
       exists (select from drover.queue where queue.run_id = run.id) as has_queue
     from drover.runs run join drover.runs root on root.id = run.root_id join drover.steps on run_id = run.id and seq = run.head
     where ${condition} order by run.created_at desc limit $2`,
    [filter.id ?? filter.rootId ?? labels, filter.limit],
  );
  const read = await store.blobs.readManyJson(rows.flatMap(({ spec, state }) => [spec, state]));
  const runs = rows.map((row) => {
    const state = read(row.state, RunState);
    return { row, spec: read(row.spec, RunSpec), state, privacy: privacyOf(state) };
  });
  const readResult = await store.blobs.readManyJson(
    runs.flatMap(({ state }) => [state.verdict ?? [], state.ending?.output ?? [], state.hold?.intent ?? []].flat()),
  );
  const spending = await readSpending(
    store.database,
    runs.map(({ state }) => state.budgetId),
  );
  const queueing = rows.flatMap(({ id, has_queue }) => (has_queue ? id : []));
  const queue = queueing.length > 0 ? await readQueue(store, queueing) : [];
  return runs.map(({ row, spec, state, privacy }) => ({
    id: row.id,
    name: state.isErased ? `(erased) ${row.name}` : row.name,
    labels: row.labels ?? {},
    status: statusOf(state),
    head: row.head,
    parent: spec.parent,
    relation: spec.relation,
    pending: state.hold && privacy.mask({ ...state.hold, intent: readResult(state.hold.intent, ToolIntent) }),
    queued: row.has_queue ? describeQueue(queue, row.id, privacy) : undefined,
    needs: statusOf(state) === "paused" ? privacy.mask(needsOf(state.next)) : undefined,
    summary: privacy.mask(state.ending?.summary ?? state.pause ?? undefined),
    ...(state.ending?.output !== undefined && shownOutput(readResult(state.ending.output, Json), privacy)),
    isErased: state.isErased,
    verdict: state.verdict === null ? undefined : privacy.mask(readResult(state.verdict, Verdict)),
    usage: state.usage,
    budget: spending[state.budgetId] ?? NOTHING_SPENT,
    confinement: state.confinement ?? undefined,
    model: spec.model,
    base: spec.base,
    workspace: spec.site.workspacePath,
    folder: spec.site.folder,
    createdAt: row.created_at.toISOString(),
    updatedAt: row.updated_at.toISOString(),
  }));
}

function shownOutput(whole: Json, privacy: Privacy): Pick<RunInfo, "output" | "isOutputMasked"> {
  const output = privacy.maskData(whole);
  return isDeepStrictEqual(output, whole) ? { output } : { output, isOutputMasked: true };
}
