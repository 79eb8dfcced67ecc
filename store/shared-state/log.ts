import { LRUCache } from "lru-cache";
import { z } from "zod";
import { UsageError } from "../../core/errors.ts";
import { DEFAULT_TENANT, Definition, type Layer, Lease, LIVE } from "../../core/shared-state.ts";
import { sha256 } from "../blobs/hash.ts";
import type { Queries } from "../database.ts";
import { RUN_CHANNEL } from "../notifications.ts";

// All access to a scope's rows. It goes through the functions of migration 3, under row-level security.

interface Address {
  tenant: string;
  scope: string;
}

/** A scope as one reader sees it: its own branch, and for a field that is not there, the layers below. */
export interface View extends Address {
  branch: string;
  base: Layer[];
  /** Leaves out entries after this position. */
  upTo?: number;
}

/** Who acts. A `role` of null is the owner. */
export interface Actor {
  actor: string;
  role: string | null;
  run?: string;
  seq?: number;
}

const Entry = z.object({
  position: z.number(),
  at: z.string(),
  branch: z.string(),
  key: z.string().nullable(),
  operation: z.string(),
  actor: z.string(),
  role: z.string().nullable(),
  run: z.string().nullable(),
  seq: z.number().nullable(),
  previous: z.number().nullable(),
  version: z.number().nullable(),
  value: z.string().nullable(),
  expires: z.number().nullable(),
  lease: Lease.nullable(),
  idempotency: z.string().nullable(),
  request: z.string().nullable(),
  refusal: z.string().nullable(),
});
export type Entry = z.infer<typeof Entry>;

/** A field, as its last entry left it. `value` is in its stored form: JSON, sealed if the field is sensitive. */
export const Cell = Entry.pick({ position: true, value: true, expires: true, lease: true }).extend({
  version: z.number(),
});
export type Cell = z.infer<typeof Cell>;

const UNSET: Cell = { position: 0, version: 0, value: null, expires: null, lease: null };

/** With `after`, it is written only if that is still the position of its field. */
export type NewEntry = Actor &
  Pick<Entry, "operation"> &
  Partial<Omit<Entry, keyof Actor | "position" | "at" | "branch">> & { after?: number };

const Found = z.object({
  definition: z.string(),
  revision: z.number(),
  keyId: z.string().nullable(),
  position: z.number(),
  /** By the database's clock, which is the only one that expiry and leases go by. */
  nowMs: z.number(),
  cells: z.array(Cell.extend({ key: z.string() })),
  /** What was written under the idempotency key that was asked about. */
  repeats: z.array(Entry),
});

/** Some of a scope's fields at one moment. */
export interface Snapshot extends Omit<z.infer<typeof Found>, "definition" | "cells"> {
  definition: Definition;
  cells: Map<string, Cell>;
}

const MaybeFound = Found.nullable();
const LogPosition = z.number().nullable();
const PAGE = 500;

const definitions = new LRUCache<string, Definition>({
  max: 200,
  memoMethod: (text) => Definition.parse(JSON.parse(text)),
});

export function liveView({ tenant, scope }: Address): View {
  return { tenant, scope, branch: LIVE, base: [] };
}

export function layersOf({ branch, base, upTo = Number.MAX_SAFE_INTEGER }: View): Layer[] {
  return [{ branch, upTo }, ...base.map((layer) => ({ ...layer, upTo: Math.min(layer.upTo, upTo) }))];
}

export function cellOf({ cells }: Snapshot, key: string): Cell {
  return cells.get(key) ?? UNSET;
}

interface ReadOptions {
  keys?: string[];
  idempotencyKey?: string;
  /** Keeps other writers out until the transaction ends. */
  lock?: boolean;
}

export async function findSnapshot(
  queries: Queries,
  view: View,
  { keys = [], idempotencyKey, lock = false }: ReadOptions = {},
): Promise<Snapshot | undefined> {
  const layers = layersOf(view);
  const [branches, ends] = [layers.map(({ branch }) => branch), layers.map(({ upTo }) => upTo)];
  const values = [view.tenant, view.scope, branches, ends, keys, idempotencyKey, lock];
  const [found] = await queries.column(MaybeFound, "select drover.state_read($1, $2, $3, $4, $5, $6, $7)", values);
  if (!found) return undefined;
  const { definition, cells, ...rest } = found;
  return { ...rest, definition: definitions.memo(definition), cells: new Map(cells.map((cell) => [cell.key, cell])) };
}

export async function readSnapshot(queries: Queries, view: View, options?: ReadOptions): Promise<Snapshot> {
  const snapshot = await findSnapshot(queries, view, options);
  if (snapshot) return snapshot;
  const tenant = view.tenant === DEFAULT_TENANT ? "" : ` of tenant "${view.tenant}"`;
  throw new UsageError(`There is no scope "${view.scope}"${tenant}. Declare it with \`drover state define\`.`);
}

/** Returns the scope's new position, or undefined, with nothing written, if the entries rest on a stale snapshot. */
export async function appendEntries(
  queries: Queries,
  view: View,
  { revision, entries }: { revision: number; entries: NewEntry[] },
): Promise<number | undefined> {
  const values = [view.tenant, view.scope, revision, view.branch, JSON.stringify(entries), RUN_CHANNEL, topicOf(view)];
  const sql = "select drover.state_append($1, $2, $3, $4, $5, $6, $7)";
  return (await queries.column(LogPosition, sql, values))[0] ?? undefined;
}

/** False if the scope's revision is no longer `revision`. That of a new scope is 0. */
export async function storeDefinition(
  queries: Queries,
  { tenant, scope }: Address,
  { revision, definition, keyId }: Pick<Snapshot, "revision" | "definition" | "keyId">,
): Promise<boolean> {
  const values = [tenant, scope, revision, JSON.stringify(definition), keyId];
  return (await queries.run("select where drover.state_define($1, $2, $3, $4, $5)", values)) > 0;
}

/** Oldest first, of all branches. */
export async function* readEntries(
  queries: Queries,
  { tenant, scope }: Address,
  { after = 0, key, version }: { after?: number; key?: string; version?: number } = {},
): AsyncGenerator<Entry> {
  const sql = "select drover.state_entries($1, $2, $3, $4, $5, $6)";
  for (let count = PAGE; count === PAGE;) {
    const page = await queries.column(Entry, sql, [tenant, scope, after, key, version, PAGE]);
    yield* page;
    after = page.at(-1)?.position ?? after;
    count = page.length;
  }
}

/** Where the log stood when a step committed. The step's own write is within it. */
export async function positionAtStep(
  queries: Queries,
  { tenant, scope }: Address,
  step: { runId: string; seq: number },
): Promise<number> {
  const sql = "select drover.state_position_at($1, $2, committed_at) from drover.steps where run_id = $3 and seq = $4";
  return (await queries.column(LogPosition, sql, [tenant, scope, step.runId, step.seq]))[0] ?? 0;
}

/** Has every later write to the scope announced. Returns what to subscribe to. */
export async function watchScope(queries: Queries, address: Address): Promise<string> {
  await queries.run("select drover.state_watch($1, $2)", [address.tenant, address.scope]);
  return topicOf(address);
}

function topicOf({ tenant, scope }: Address): string {
  return sha256(`${tenant}\n${scope}`);
}
