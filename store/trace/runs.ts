import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { UsageError } from "../../core/errors.ts";
import { Verdict } from "../../core/gate/verdict.ts";
import { Json } from "../../core/json.ts";
import { NOTHING_SPENT } from "../../core/run/budget.ts";
import { statusOf } from "../../core/run/machine.ts";
import { type Privacy, privacyOf } from "../../core/run/privacy.ts";
import { Labels, type RunInfo, RunSpec } from "../../core/run/run.ts";
import { needsOf, RunState } from "../../core/run/state.ts";
import { ToolIntent } from "../../core/run/tool-call.ts";
import { oneLine } from "../../core/text.ts";
import type { Store } from "../store.ts";
import { describeQueue, readQueue } from "./queue.ts";
import { readSpending } from "./spending.ts";

/** The part of a run that never changes. */
export interface Run {
  id: string;
  name: string;
  /** The first run of its tree of forks. */
  rootId: string;
  spec: RunSpec;
  /** It was asked for as `last` outside any project that has runs. */
  isElsewhere?: boolean;
}

export async function findRun(store: Store, id: string): Promise<Run | undefined> {
  const [row] = await store.database.rows(
    z.object({ name: z.string(), root_id: z.string(), spec: z.string() }),
    "select name, root_id, spec from drover.runs where id = $1",
    [id],
  );
  return row && { id, name: row.name, rootId: row.root_id, spec: await store.blobs.readJson(row.spec, RunSpec) };
}

/** Takes an id, a unique prefix, or `last` for the newest run of the project that holds the current directory. */
export async function resolveRun(store: Store, name: string): Promise<Run> {
  if (name === "last") {
    const last = await (await import("./last-run.ts")).lastRun(store);
    const run = last && (await findRun(store, last.id));
    if (run) return { ...run, isElsewhere: last.isElsewhere };
    throw new UsageError("There are no runs yet. Start one with `drover run`.");
  }
  const matches = await store.database.column(
    z.string(),
    // A chosen id has no short form, or `order-1` would find `order-12` once the first is gone.
    `select id from drover.runs where $1 <> '' and starts_with(id, $1) and (id = $1 or id ~ '^[0-9a-f]{8}(-|$)')
     order by id limit 5`,
    [oneLine(name)],
  );
  const [first] = matches;
  if (matches.length > 1 && first !== name) {
    throw new UsageError(`"${name}" could be ${matches.join(" or ")}. Give more of the id.`);
  }
  const run = first && (await findRun(store, first));
  if (run) return run;
  if (name.includes("@"))
    throw new UsageError(`This takes a whole run, not a step. Leave out the @ in "${oneLine(name)}".`);
  throw new UsageError(`There is no run "${oneLine(name)}" in this store. \`drover list\` shows those that it holds.`);
}

const RunHead = z.object({ id: z.string(), head: z.number(), status: z.string() });
export type RunHead = z.infer<typeof RunHead>;

/** Of those that exist. */
export function readHeads({ database }: Store, ids: string[]): Promise<RunHead[]> {
  return database.rows(RunHead, "select id, head, status from drover.runs where id = any($1)", [ids]);
}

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

/** Whether the run was started with this `request`. */
export async function wasStartedWith(store: Store, id: string, request: string): Promise<boolean> {
  return (await store.database.run("select from drover.runs where id = $1 and request = $2", [id, request])) > 0;
}
