import { z } from "zod";
import { RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { INLINE_BYTES, parseObjectName } from "../blobs/hash.ts";
import type { Queries } from "../database.ts";
import type { StoredObject } from "../objects/objects.ts";
import type { Store } from "../store.ts";
import { withWritesBlocked } from "./barrier.ts";
import { checkpointIfTight } from "./compact.ts";
import { DAY_MS } from "./local.ts";
import { Marks, markTables, pagesOf, referencesOf } from "./marks.ts";

// Marks and sweeps while others write. Blobs are shared, so a writer may come to rely on one that looked dead:
//
// - It notes each hash in `drover.writes` before it relies on it. Notes since the horizon are roots, and every deletion
//   first takes in the latest ones, while writes are held up.
// - A batch that began before the horizon is refused at its next flush, so nothing ever names what a lost note kept.
// - A directory goes before its entries. So whoever finds a tree in the store, as the stat cache does, finds it whole.
// - Content that is stored again gets an object with a new name, so objects are deleted with no lock.

/** Covers the way of a statement to the server, and the moment between a flush and the row that names it. */
const MARGIN = "interval '1 minute'";
const PAGE = 2000;
/** Deleting rows can write as much to Postgres's log as they hold. */
const PAGE_BYTES = 16 * 1024 * 1024;
const OBJECTS_AT_ONCE = 16;

/** A step that is being taken began after its run's last commit, however long ago that was. */
const HORIZON = `least(
  clock_timestamp() - $1 * interval '1 millisecond',
  (select min(updated_at) - ${MARGIN} from drover.runs
   where status = 'running' and not exists (select from drover.intents where run_id = id and seq > head and is_idle))
)`;

const Start = z.object({ generation: z.number(), horizon: z.string(), newest: z.string() });
const Note = z.object({ position: z.string(), hashes: z.array(z.string()) });
const Sized = z.object({ hash: z.string(), size: z.coerce.number() });

export class Sweep {
  readonly marks: Marks;

  private constructor(
    private readonly store: Store,
    private readonly generation: number,
    /** The last note that has been taken in, or that is disregarded. */
    private position: string,
  ) {
    this.marks = new Marks(store);
  }

  /** Unless it is a dry run, this moves the horizon. Read the roots afterwards. */
  static async begin(store: Store, { graceMs, dryRun }: { graceMs: number; dryRun: boolean }): Promise<Sweep> {
    const { database } = store;
    const newest = "(select coalesce(max(position), 0)::text from drover.writes) as newest";
    const sql = dryRun
      ? `select generation + 1 as generation, ${HORIZON}::text as horizon, ${newest} from drover.store`
      : `update drover.store set generation = generation + 1, swept_before = greatest(swept_before, ${HORIZON})
         returning generation, swept_before::text as horizon, ${newest}`;
    const read = (queries: Queries) => queries.rows(Start, sql, [graceMs]);
    const start = Start.parse((await (dryRun ? read(database) : withWritesBlocked(database, read)))[0]);
    const [position = "0"] = await database.column(
      z.string(),
      `select least(min(position) - 1, $2)::text as position from drover.writes where at >= $1::timestamptz - ${MARGIN}`,
      [start.horizon, start.newest],
    );
    if (!dryRun) await database.run("delete from drover.writes where position <= $1", [position]);
    return new Sweep(store, start.generation, position);
  }

  async markRoots({ leftOut }: { leftOut: string[] }): Promise<void> {
    await this.store.database.transaction((queries) => markTables(queries, this.marks, leftOut));
    // So that little is left to do while writes wait. Notes commit out of order, so only a barrier says which are all.
    await this.#markNotes(this.store.database);
  }

  /** The blobs and links that nothing has marked, with their sizes. */
  async findDead(): Promise<Map<Hash, number>> {
    const dead = new Map<Hash, number>();
    for (const [table, size] of Object.entries({ blobs: "size", links: "0" })) {
      const sql = `select hash, ${size} as size from drover.${table} where hash > $1 order by hash limit ${PAGE}`;
      for (let after: string | undefined = ""; after !== undefined;) {
        const rows: z.infer<typeof Sized>[] = await this.store.database.rows(Sized, sql, [after]);
        for (const row of rows) if (!this.marks.has(row.hash)) dead.set(row.hash, row.size);
        after = rows.at(-1)?.hash;
      }
    }
    return dead;
  }

  /** Deletes those that are still dead when their turn comes. It takes one turn at least, for the last notes' sake. */
  async remove(dead: Map<Hash, number>): Promise<Hash[]> {
    const removed: Hash[] = [];
    for (const page of [[], ...pagesToDelete(await this.#parentsFirst([...dead.keys()]), dead)]) {
      await checkpointIfTight(this.store);
      const hashes = await withWritesBlocked(this.store.database, (queries) => this.#removeStillDead(queries, page));
      removed.push(...hashes);
    }
    return removed;
  }

  /** The objects that no row names and no writer is about to: those of swept blobs, and of writes that never ended. */
  async *strayObjects(): AsyncGenerator<StoredObject[]> {
    let page: (StoredObject & { hash: Hash; generation: number })[] = [];
    const strays = async () => {
      const sql = "select hash, generation from drover.blobs where hash = any($1::text[]) and generation is not null";
      const Row = z.object({ hash: z.string(), generation: z.number() });
      const rows = await this.store.database.rows(Row, sql, [page.map(({ hash }) => hash)]);
      const named = new Map(rows.map(({ hash, generation }) => [hash, generation]));
      return page.filter(({ hash, generation }) => named.get(hash) !== generation && !this.marks.has(hash));
    };
    for await (const object of this.store.blobs.objects.list()) {
      const blob = parseObjectName(object.name);
      if (blob && blob.generation < this.generation && page.push({ ...object, ...blob }) === PAGE) {
        yield await strays();
        page = [];
      }
    }
    yield await strays();
  }

  async removeObjects(objects: StoredObject[]): Promise<void> {
    for (const some of pagesOf(objects, OBJECTS_AT_ONCE))
      await Promise.all(some.map(({ name }) => this.store.blobs.objects.remove(name)));
  }

  /** As with objects, but content that was stored at a later try does not keep the parts of an earlier one for good. */
  async abortUploads(): Promise<void> {
    await this.store.blobs.objects.abortUploads?.(({ name, ageMs }) => {
      const blob = parseObjectName(name);
      return blob !== undefined && blob.generation < this.generation && (!this.marks.has(blob.hash) || ageMs > DAY_MS);
    });
  }

  async #removeStillDead(queries: Queries, page: Hash[]): Promise<Hash[]> {
    if ((await queries.run("select from drover.store where generation = $1", [this.generation])) === 0)
      throw new RefusedError("Another collection has begun, so this one stops.");
    this.position = await this.#markNotes(queries);
    const hashes = page.filter((hash) => !this.marks.has(hash));
    await queries.run(
      `with blobs as (delete from drover.blobs where hash = any($1::text[])),
            links as (delete from drover.links where hash = any($1::text[]))
       delete from drover.outer_repositories where workspace = any($1::text[])`,
      [hashes],
    );
    return hashes;
  }

  /** Returns the position of the last. */
  async #markNotes(queries: Queries): Promise<string> {
    const sql =
      "select position::text, hashes from drover.writes where position > $1 order by writes.position limit 100";
    for (let after = this.position; ;) {
      const notes = await queries.rows(Note, sql, [after]);
      await this.marks.keep(notes.flatMap(({ hashes }) => hashes));
      after = notes.at(-1)?.position ?? after;
      if (notes.length < 100) return after;
    }
  }

  async #parentsFirst(hashes: Hash[]): Promise<Hash[]> {
    const parents = new Map(hashes.map((hash) => [hash, 0]));
    const children = new Map<Hash, Hash[]>();
    for (const page of pagesOf(hashes)) {
      for (const found of await referencesOf(this.store, page, { areKeysNeeded: false, areObjectsNeeded: false })) {
        const dead = [...found.records, ...found.files].filter((hash) => parents.has(hash));
        children.set(found.hash, [...(children.get(found.hash) ?? []), ...dead]);
        for (const hash of dead) parents.set(hash, (parents.get(hash) ?? 0) + 1);
      }
    }
    const order = hashes.filter((hash) => parents.get(hash) === 0);
    for (const parent of order) {
      for (const hash of children.get(parent) ?? []) {
        parents.set(hash, (parents.get(hash) ?? 0) - 1);
        if (parents.get(hash) === 0) order.push(hash);
      }
    }
    return order;
  }
}

function* pagesToDelete(hashes: Hash[], sizes: Map<Hash, number>): Generator<Hash[]> {
  let [page, bytes] = [new Array<Hash>(), 0];
  for (const hash of hashes) {
    const size = sizes.get(hash) ?? 0;
    bytes += size > INLINE_BYTES ? 0 : size;
    if (page.push(hash) < PAGE && bytes < PAGE_BYTES) continue;
    yield page;
    [page, bytes] = [[], 0];
  }
  if (page.length > 0) yield page;
}
