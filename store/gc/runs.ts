import { z } from "zod";
import { RefusedError } from "../../core/errors.ts";
import { RunSpec, sourcesNamedIn } from "../../core/run/run.ts";
import { RunStatus } from "../../core/run/state.ts";
import { hasEnded } from "../../core/run/status.ts";
import type { Queries } from "../database.ts";
import type { Store } from "../store.ts";
import { withWritesBlocked } from "./barrier.ts";
import { pagesOf, readTables } from "./marks.ts";

/** The runs with these full ids and those that their code started, or else those that were last used this long ago. */
export type Selection = { ids: string[] } | { olderThanMs: number };

/** Writes wait while these are deleted. */
const RUNS_AT_ONCE = 25;

const RunRow = z.object({
  id: z.string(),
  root_id: z.string(),
  spec: z.string(),
  status: RunStatus,
  idle_ms: z.coerce.number(),
  is_applying: z.boolean(),
});
type Entry = Omit<z.infer<typeof RunRow>, "spec"> & { spec: RunSpec };

/** Which runs go. One that stays keeps those that it comes from, whose steps it may share, and those that it started. */
export class Removal {
  /** Newest first, so that no run goes before one that comes from it. */
  readonly toRemove: Set<string>;
  /** For each selected run that stays, a run that needs it. */
  readonly neededBy = new Map<string, string>();
  readonly #needs = new Map<string, string[]>();
  readonly #gone = new Set<string>();

  private constructor(
    private readonly store: Store,
    /** Tells the steps that this plan has seen from later ones. */
    private snapshot: string,
    entries: Entry[],
    selection: Selection,
  ) {
    const owned = new Map<string, string[]>();
    for (const { id } of entries) owned.set(id, []);
    for (const { id, spec } of entries) owned.get(spec.owner ?? "")?.push(id);
    for (const entry of entries) this.#needs.set(entry.id, [...sourcesOf(entry), ...(owned.get(entry.id) ?? [])]);
    const named = new Set("ids" in selection ? selection.ids : []);
    for (const id of named) for (const child of owned.get(id) ?? []) named.add(child);
    const isSelected = ({ id, idle_ms }: Entry) =>
      "ids" in selection ? named.has(id) : idle_ms > selection.olderThanMs;
    const selected = entries.filter(isSelected);
    if ("ids" in selection) selected.forEach(requireFinished);
    this.toRemove = new Set(selected.filter((run) => hasEnded(run.status) && !run.is_applying).map(({ id }) => id));
    this.#spare(entries.flatMap(({ id }) => (this.toRemove.has(id) ? [] : id)));
  }

  static async plan(store: Store, selection: Selection): Promise<Removal> {
    const snapshot = await currentSnapshot(store.database);
    const removal = new Removal(store, snapshot, await readEntries(store, store.database), selection);
    const needed = "ids" in selection ? selection.ids.find((id) => !removal.toRemove.has(id)) : undefined;
    if (needed === undefined) return removal;
    throw new RefusedError(`Run ${needed} is needed by run ${removal.neededBy.get(needed)}. Name both, or neither.`);
  }

  /** Afterwards, `toRemove` holds those that went. A run that is forked or continued meanwhile, or is being applied, stays. */
  async carryOut(onRemoved: (ids: string[]) => Promise<void>): Promise<void> {
    const dependents = (await readTables(this.store.database)).filter(({ hasRunId }) => hasRunId);
    for (const page of pagesOf([...this.toRemove], RUNS_AT_ONCE)) {
      const removed = await withWritesBlocked(this.store.database, async (queries) => {
        await this.#spareThoseInUse(queries, page);
        const ids = page.filter((id) => this.toRemove.has(id));
        for (const { name } of dependents)
          await queries.run(`delete from ${name} where run_id = any($1::text[])`, [ids]);
        await queries.run("delete from drover.runs where id = any($1::text[])", [ids]);
        return ids;
      });
      for (const id of removed) this.#gone.add(id);
      if (removed.length > 0) await onRemoved(removed);
    }
  }

  async #spareThoseInUse(queries: Queries, page: string[]): Promise<void> {
    const ids = await queries.column(
      z.string(),
      `select run_id from drover.steps
       where transaction >= pg_snapshot_xmin($1::pg_snapshot) and not pg_visible_in_snapshot(transaction, $1::pg_snapshot)
       union select run_id from drover.applications where state = 'writing' and run_id = any($2::text[])`,
      [this.snapshot, page],
    );
    for (const entry of await readEntries(this.store, queries, ids))
      if (!this.#needs.has(entry.id)) this.#needs.set(entry.id, sourcesOf(entry));
    for (const id of ids) this.toRemove.delete(id);
    this.#spare(ids);
    this.snapshot = await currentSnapshot(queries);
  }

  #spare(staying: string[]): void {
    const queue = [...staying];
    for (const id of queue) {
      for (const needed of this.#needs.get(id) ?? []) {
        if (this.#gone.has(needed) || !this.toRemove.delete(needed)) continue;
        this.neededBy.set(needed, id);
        queue.push(needed);
      }
    }
  }
}

function sourcesOf({ root_id, spec }: Entry): string[] {
  return [...sourcesNamedIn(spec), root_id];
}

function requireFinished({ id, status, is_applying }: Entry): void {
  if (!hasEnded(status)) throw new RefusedError(`Run ${id} is ${status}. Cancel it first.`);
  if (is_applying) throw new RefusedError(`An apply of run ${id} was cut short. Finish it or undo it first.`);
}

/** Newest first. With no ids, all runs. */
async function readEntries({ blobs }: Store, queries: Queries, ids?: string[]): Promise<Entry[]> {
  const rows = await queries.rows(
    RunRow,
    `select id, root_id, spec, status, coalesce(is_applying, false) as is_applying,
            extract(epoch from clock_timestamp() - greatest(updated_at, applied_at)) * 1000 as idle_ms
     from drover.runs left join (
       select run_id, max(created_at) as applied_at, bool_or(state = 'writing') as is_applying
       from drover.applications group by run_id
     ) as applied on run_id = id
     where $1::text[] is null or id = any($1::text[]) order by created_at desc`,
    [ids],
  );
  const entries: Entry[] = [];
  for (const page of pagesOf(rows)) {
    const read = await blobs.readManyJson(page.map(({ spec }) => spec));
    entries.push(...page.map((row) => ({ ...row, spec: read(row.spec, RunSpec) })));
  }
  return entries;
}

async function currentSnapshot(queries: Queries): Promise<string> {
  return z.string().parse((await queries.column(z.string(), "select pg_current_snapshot()::text"))[0]);
}
