import { constants } from "node:buffer";
import { z } from "zod";
import { type Hash, parseJson } from "../../core/json.ts";
import { TreeNode } from "../../core/tree.ts";
import { keyIdOf } from "../blobs/keys.ts";
import type { Queries } from "../database.ts";
import { BlobStoreError, MissingObjectError } from "../objects/objects.ts";
import type { Store } from "../store.ts";
import { LinkRow } from "../trace/steps.ts";

/** Bounds the content that is in memory at once. */
const READ_PAGE = 500;

/** Holds half of each hash, as bytes, in several sets: one takes no more than 16 million. */
class HashSet {
  readonly #sets = new Map<string, Set<string>>();

  has(hash: Hash): boolean {
    return this.#sets.get(hash.charAt(0))?.has(keyOf(hash)) ?? false;
  }

  add(hash: Hash): void {
    const first = hash.charAt(0);
    this.#sets.set(first, (this.#sets.get(first) ?? new Set<string>()).add(keyOf(hash)));
  }
}

function keyOf(hash: Hash): string {
  return Buffer.from(hash, "hex").toString("latin1", 0, 16);
}

/** The blobs and links that must stay. */
export class Marks {
  readonly #kept = new HashSet();
  /** Apart from `kept`, since a file can have the very bytes of a record. */
  readonly #followed = new HashSet();

  constructor(private readonly store: Store) {}

  has(hash: Hash): boolean {
    return this.#kept.has(hash);
  }

  /** Keeps these, stored yet or not, and all that they lead to. `areRecords`: they are known to be no one's files. */
  async keep(roots: Hash[], { areRecords = false } = {}): Promise<void> {
    for (const hash of roots) this.#kept.add(hash);
    // A level at a time, so that a root is always read as one.
    for (let level = roots; level.length > 0; areRecords = false) level = await this.#follow(level, areRecords);
  }

  async #follow(hashes: Hash[], areKeysNeeded: boolean): Promise<Hash[]> {
    const next = new Set<Hash>();
    for (const page of pagesOf([...new Set(hashes)].filter((hash) => !this.#followed.has(hash)))) {
      const found = await referencesOf(this.store, page, { areKeysNeeded, areObjectsNeeded: true });
      for (const { hash, records, files } of found) {
        this.#followed.add(hash);
        for (const kept of [hash, ...files]) this.#kept.add(kept);
        for (const record of records) next.add(record);
      }
    }
    return [...next];
  }
}

export function* pagesOf<Item>(items: Item[], size = READ_PAGE): Generator<Item[]> {
  for (let start = 0; start < items.length; start += size) yield items.slice(start, start + size);
}

/** Those that are collected themselves, and one whose hashes are fingerprints. */
const NOT_ROOTS = ["blobs", "links", "outer_repositories", "state_log"].map((name) => `drover.${name}`);

/** `hasRunId`: its rows belong to a run, and go with it. */
const Table = z.object({ name: z.string(), hasRunId: z.boolean(), hashColumns: z.array(z.string()) });

/** From the catalog, so that a new table or column needs no change here. Names are quoted for SQL. */
export function readTables(queries: Queries): Promise<z.infer<typeof Table>[]> {
  return queries.rows(
    Table,
    `select format('drover.%I', relname) as name, relname = 'applications' or bool_or(attname = 'run_id' and conname is not null) as "hasRunId",
            coalesce(array_agg(format('%I', attname)) filter (where atttypid = 'drover.hash'::regtype), '{}') as "hashColumns"
     from pg_class join pg_attribute on attrelid = pg_class.oid
     left join pg_constraint on conrelid = attrelid and conkey = array[attnum] and confrelid = 'drover.runs'::regclass
     where relnamespace = 'drover'::regnamespace and relkind = 'r' group by relname`,
  );
}

/** Keeps every hash in every row, but for the rows of the runs that are `leftOut`. */
export async function markTables(queries: Queries, marks: Marks, leftOut: string[]): Promise<void> {
  for (const { name, hasRunId, hashColumns } of await readTables(queries)) {
    if (hashColumns.length === 0 || NOT_ROOTS.includes(name)) continue;
    const run = hasRunId ? "run_id" : name === "drover.runs" ? "id" : "null";
    await queries.run(
      `declare roots no scroll cursor for select array_remove(array[${hashColumns.join()}]::text[], null) as hashes
       from ${name} where not exists (select from unnest($1::text[]) as left_out where left_out = ${run})`,
      [leftOut],
    );
    for (;;) {
      const rows = await queries.column(z.array(z.string()), "fetch 2000 from roots");
      if (rows.length === 0) break;
      await marks.keep(rows.flat(), { areRecords: true });
    }
    await queries.run("close roots");
  }
}

/** What a blob or a link leads to. `files` are a directory's, whose content means nothing to Drover. */
export interface References {
  hash: Hash;
  records: Hash[];
  files: Hash[];
}

const HASH = /[0-9a-f]{64}/g;
const RECORD_START = /^([[{"]|sealed:)/;
const LISTING_START = '[{"type":"';
/** In Temporal's JSON form of a history. */
const PAYLOAD = /"data": ?"([\w+/=]+)"/g;

const BlobRow = z.object({
  hash: z.string(),
  size: z.coerce.number(),
  content: z.custom<Buffer | null>(),
  facts: z.string().nullable(),
});

/**
 * Whatever looks like a hash counts as a reference, so a new field needs no change here. A false one costs only space.
 */
export function hashesIn(text: string): Hash[] {
  const payloads = [...text.matchAll(PAYLOAD)].map(([, data = ""]) => Buffer.from(data, "base64").toString("latin1"));
  return [text, ...payloads].flatMap((part) => part.match(HASH) ?? []);
}

/** Whether something that cannot be read is an error, or names nothing. */
export interface ReadPolicy {
  /** False where a text that looks sealed may be a user's file. */
  areKeysNeeded: boolean;
  areObjectsNeeded: boolean;
}

/** Leaves out the hashes that name nothing. */
export async function referencesOf(store: Store, hashes: Hash[], policy: ReadPolicy): Promise<References[]> {
  const { database } = store;
  const [blobs, links] = await Promise.all([
    database.rows(
      BlobRow,
      `select hash, size, content, facts from drover.blobs left join drover.outer_repositories on workspace = hash
       where hash = any($1::text[])`,
      [hashes],
    ),
    database.rows(LinkRow, "select * from drover.links where hash = any($1::text[])", [hashes]),
  ]);
  const found = links.map(({ hash, previous, item }): References => {
    return { hash, records: previous === null ? [item] : [previous, item], files: [] };
  });
  for (const blob of blobs) {
    const { records, files } = parse(await opened(store, await recordText(store, blob, policy), policy));
    found.push({ hash: blob.hash, records: blob.facts === null ? records : [...records, blob.facts], files });
  }
  return found;
}

function parse(text: string): Omit<References, "hash"> {
  const entries = text.startsWith(LISTING_START) ? TreeNode.safeParse(parseJson(text)).data : undefined;
  if (entries === undefined) return { records: hashesIn(text), files: [] };
  return {
    records: entries.flatMap((entry) => (entry.type === "directory" ? entry.hash : [])),
    files: entries.flatMap((entry) => (entry.type === "file" ? entry.hash : [])),
  };
}

/** Empty for content that cannot be a record, of which no more than the beginning is read. */
async function recordText({ blobs }: Store, blob: z.infer<typeof BlobRow>, policy: ReadPolicy): Promise<string> {
  const isRecord = (start: Buffer) => RECORD_START.test(start.toString("latin1", 0, 8));
  if (blob.content) return isRecord(blob.content) ? blob.content.toString() : "";
  if (blob.size > constants.MAX_STRING_LENGTH) return "";
  const chunks: Buffer[] = [];
  try {
    for await (const chunk of blobs.chunks(blob)) {
      if (chunks.push(chunk) === 1 && chunk.length >= 8 && !isRecord(chunk)) return "";
    }
  } catch (error) {
    if (policy.areObjectsNeeded || !(error instanceof MissingObjectError)) throw error;
  }
  return Buffer.concat(chunks).toString();
}

/** A sealed record names what its content does, and what its stand-in does. */
async function opened({ blobs }: Store, text: string, { areKeysNeeded }: ReadPolicy): Promise<string> {
  if (keyIdOf(text) === undefined) return text;
  try {
    return `${text} ${(await blobs.keys.open(text)) ?? ""}`;
  } catch (error) {
    const isLookalike =
      error instanceof MissingObjectError || !(error instanceof BlobStoreError || "syscall" in Object(error));
    if (areKeysNeeded || !isLookalike) throw error;
    return text;
  }
}
