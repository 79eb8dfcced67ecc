import { LRUCache } from "lru-cache";
import type { Json } from "../../core/json.ts";
import {
  type Change,
  type Field,
  fieldOf,
  type Lease,
  MAX_VALUE_BYTES,
  mayRead,
  type RefusalReason,
  StateError,
  type StateValue,
  type ValueChange,
  valueLine,
} from "../../core/shared-state.ts";
import { oneLine } from "../../core/text.ts";
import { formatDuration } from "../../core/units.ts";
import { digest, sha256 } from "../blobs/hash.ts";
import type { Keyring } from "../blobs/keys.ts";
import { compileSchema } from "../json-schema.ts";
import { type Actor, Cell, cellOf, type NewEntry, type Snapshot } from "./log.ts";
import { expiryOf, orRefusal, refusalEntry, requireAccess, valueOf } from "./values.ts";

// Every rule of a write, as a function of a snapshot. Nothing here touches the database.

export interface WriteRequest {
  actor: Actor;
  changes: Change[];
  idempotencyKey?: string;
}

export interface Written {
  key: string;
  previous: number;
  cell: Omit<Cell, "position">;
  /** As the writer may see it. */
  value: StateValue;
}

/** `entries` are for the log. A repeat has none, and a refusal has one. */
export interface Decision {
  entries: NewEntry[];
  outcome: Written[] | StateError;
}

const validators = new LRUCache<string, (value: unknown) => string | undefined>({
  max: 1000,
  memoMethod: (schema) => compileSchema(JSON.parse(schema) as Record<string, unknown>, "value"),
});

export function decideWrite(keys: Keyring, snapshot: Snapshot, request: WriteRequest): Decision {
  const decision = orRefusal(() => repeated(keys, snapshot, request) ?? applied(keys, snapshot, request));
  if (!(decision instanceof StateError)) return decision;
  const operation = request.changes.find(({ key }) => key === decision.key)?.op ?? "set";
  return { entries: [refusalEntry(request.actor, operation, decision)], outcome: decision };
}

function applied(keys: Keyring, snapshot: Snapshot, request: WriteRequest): Decision {
  const { actor, changes, idempotencyKey } = request;
  const once = idempotencyKey && { idempotency: idempotencyKey, request: fingerprint(keys, snapshot, request) };
  const cells = new Map(snapshot.cells);
  const entries: NewEntry[] = [];
  const outcome: Written[] = [];
  for (const change of changes) {
    const { key, op } = change;
    const before = cellOf({ ...snapshot, cells }, key);
    const write = new FieldWrite({ keys, snapshot, actor, key }, before);
    const cell = write.apply(change);
    cells.set(key, { ...cell, position: before.position });
    entries.push({ ...actor, ...cell, ...once, key, operation: op, previous: before.version, after: before.position });
    outcome.push({ key, previous: before.version, cell, value: write.shown(cell) });
  }
  return { entries, outcome };
}

/** The first answer again, if the request has been carried out before. */
function repeated(keys: Keyring, snapshot: Snapshot, request: WriteRequest): Decision | undefined {
  const [first] = snapshot.repeats;
  if (first === undefined) return undefined;
  if (first.request !== fingerprint(keys, snapshot, request)) {
    const message = `The idempotency key "${first.idempotency}" was used for another write. Give each write its own.`;
    throw new StateError(message, "key_reused", request.changes[0]?.key ?? "");
  }
  const outcome = snapshot.repeats
    .sort((a, b) => a.position - b.position)
    .map((entry): Written => {
      const [key, cell] = [entry.key ?? "", Cell.parse(entry)];
      const value = new FieldWrite({ keys, snapshot, actor: request.actor, key }, cell).shown(cell);
      return { key, previous: entry.previous ?? 0, cell, value };
    });
  return { entries: [], outcome };
}

/** A plain hash of a sensitive value could be searched for after its erasure, so that one is keyed. */
function fingerprint(keys: Keyring, { definition, keyId }: Snapshot, { actor, changes }: WriteRequest): string {
  const plain = digest([actor.role, changes.map((change) => ({ ...change, ifVersion: undefined, token: undefined }))]);
  const isSensitive = changes.some(({ key }) => fieldOf(definition, key)?.sensitive);
  return isSensitive && keyId !== null ? sha256(keys.seal(keyId, plain)) : plain;
}

interface Setting {
  keys: Keyring;
  snapshot: Snapshot;
  actor: Actor;
  key: string;
}

class FieldWrite {
  readonly #field: Field;

  constructor(
    private readonly setting: Setting,
    private readonly cell: Cell,
  ) {
    const { snapshot, actor, key } = setting;
    this.#field = requireAccess(snapshot.definition, { key, role: actor.role, to: "write" });
  }

  apply(change: Change): Written["cell"] {
    const { keys, snapshot } = this.setting;
    const { version, value, expires, lease } = this.cell;
    if (change.op === "lease") return { version, value, expires, lease: this.#acquire(change) };
    if (change.op === "release") return { version, value, expires, lease: this.#release(change.token) };
    this.#requireLease(change.token);
    const text = this.#checked(this.#next(change));
    return {
      version: version + 1,
      value: this.#field.sensitive ? keys.seal(snapshot.keyId ?? "", text) : text,
      expires: expiryOf(this.#field, snapshot.nowMs),
      lease: lease && lease.untilMs <= snapshot.nowMs ? { ...lease, untilMs: 0 } : lease,
    };
  }

  shown(cell: Written["cell"]): StateValue {
    const { keys, snapshot, actor } = this.setting;
    if (mayRead(this.#field, actor.role)) return valueOf(keys, cell, snapshot.nowMs);
    return { value: null, version: cell.version, absent: "hidden" };
  }

  #next({ key, op, value, ifVersion }: ValueChange): Json {
    if (ifVersion !== undefined && ifVersion !== this.cell.version) {
      // Not `this.cell`, which has this request's earlier changes, and those will not be written.
      const current = this.shown(cellOf(this.setting.snapshot, key));
      const message = `Conflict: ${key} is at version ${this.cell.version}, not ${ifVersion}. Nothing was written.`;
      throw new StateError(`${message}\n${valueLine(key, current)}`, "conflict", key, current);
    }
    if (op === "set") return value;
    const old = this.#old();
    if (op === "append") {
      if (old !== undefined && !Array.isArray(old)) throw this.#refusal("invalid", "holds no list to append to.");
      return [...(old ?? []), value];
    }
    if (typeof value !== "number") throw this.#refusal("invalid", "can only be incremented by a number.");
    if (old !== undefined && typeof old !== "number") throw this.#refusal("invalid", "holds no number to increment.");
    const sum = (old ?? 0) + value;
    if (Math.abs(sum) > Number.MAX_SAFE_INTEGER) throw this.#refusal("invalid", "would be too large to be exact.");
    return sum;
  }

  #checked(value: Json): string {
    const { schema, transitions } = this.#field;
    const text = JSON.stringify(value);
    if (Buffer.byteLength(text) > MAX_VALUE_BYTES)
      throw this.#refusal("too_large", `would be larger than ${MAX_VALUE_BYTES / 1024} KiB. Keep the bulk in a file.`);
    const problem = schema && validators.memo(JSON.stringify(schema))(value);
    if (problem) throw this.#refusal("invalid", `would not fit its schema: ${oneLine(problem, 1000)}.`);
    if (transitions) this.#requireTransition(new Map(Object.entries(transitions)), value);
    return text;
  }

  #requireTransition(transitions: Map<Json, string[]>, to: Json): void {
    const from = this.#old();
    const allowed = from === undefined ? [...transitions.keys()].slice(0, 1) : (transitions.get(from) ?? []);
    if (to === from || allowed.includes(to)) return;
    const wanted = oneLine(JSON.stringify(to));
    if (!mayRead(this.#field, this.setting.actor.role))
      throw this.#refusal("transition", `cannot go to ${wanted} now.`);
    const options = allowed.map((status) => JSON.stringify(status)).join(", ") || "none";
    const origin = from === undefined ? "start as" : `go from ${JSON.stringify(from)} to`;
    throw this.#refusal("transition", `cannot ${origin} ${wanted}. Allowed: ${options}.`);
  }

  #old(): Json | undefined {
    const { value, absent } = valueOf(this.setting.keys, this.cell, this.setting.snapshot.nowMs);
    return absent ? undefined : value;
  }

  /** The holder of a lease that is still good keeps its token. Anyone else gets a higher one. */
  #acquire({ token, durationMs }: { token?: number; durationMs: number }): Lease {
    const { actor, snapshot } = this.setting;
    const held = this.#held();
    if (held && held.token !== token) throw this.#leased(held);
    const untilMs = snapshot.nowMs + Math.ceil(durationMs);
    return { holder: actor.actor, token: held?.token ?? (this.cell.lease?.token ?? 0) + 1, untilMs };
  }

  /** The owner may break a lease. One that has run out is released already. */
  #release(token: number | undefined): Lease | null {
    const held = this.#held();
    const isBreaking = token === undefined && this.setting.actor.role === null;
    if (held && !isBreaking) this.#requireLease(token);
    return this.cell.lease && { ...this.cell.lease, untilMs: 0 };
  }

  #requireLease(token: number | undefined): void {
    const held = this.#held();
    if (token !== undefined && token !== held?.token)
      throw this.#refusal("lease_lost", `is no longer leased under token ${token}. Lease it again, and read it again.`);
    if (held && token === undefined) throw this.#leased(held);
  }

  #held(): Lease | undefined {
    const { lease } = this.cell;
    return lease && lease.untilMs > this.setting.snapshot.nowMs ? lease : undefined;
  }

  #leased({ untilMs }: Lease): StateError {
    const left = formatDuration(untilMs - this.setting.snapshot.nowMs);
    return this.#refusal("leased", `is leased to another writer for ${left} more.`);
  }

  #refusal(reason: RefusalReason, predicate: string): StateError {
    return new StateError(`${this.setting.key} ${predicate}`, reason, this.setting.key);
  }
}
