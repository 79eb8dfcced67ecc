import { z } from "zod";
import { RefusedError, unless, UsageError } from "../../core/errors.ts";
import type { Json, JsonObject } from "../../core/json.ts";
import { fields, parseInput } from "../../core/parse.ts";
import { MASK } from "../../core/run/privacy.ts";
import {
  type AuditEntry,
  type Change,
  DEFAULT_TENANT,
  Definition,
  type Field,
  FieldName,
  fieldOf,
  Label,
  type Lease,
  LIVE,
  mayRead,
  type StateValue,
  ValueChange,
} from "../../core/shared-state.ts";
import { jsonSchema } from "../../core/task/definition.ts";
import { oneLine } from "../../core/text.ts";
import { Duration, durationMs } from "../../core/units.ts";
import { isSealed, keyIdOf } from "../../store/blobs/keys.ts";
import {
  type Actor,
  appendEntries,
  type Entry,
  findSnapshot,
  liveView,
  readEntries,
  readSnapshot,
  type View,
} from "../../store/shared-state/log.ts";
import type { Written } from "../../store/shared-state/rules.ts";
import { defineScope, eraseScope } from "../../store/shared-state/scopes.ts";
import { membershipAt } from "../../store/shared-state/travel.ts";
import { valueOf } from "../../store/shared-state/values.ts";
import { Writer } from "../../store/shared-state/writer.ts";
import { findRun, resolveRun } from "../../store/trace/runs.ts";
import { headPosition } from "../../store/trace/steps.ts";
import { type ClientContext, userName } from "../context.ts";

export interface ScopeOptions {
  tenant?: string;
  /** The role to act in. Default: the owner, who may do anything. */
  as?: string;
  /** Who acts, for the audit log. Default: the user's login name. */
  by?: string;
}

/** As in a definition file, but a `schema` may also be a zod schema. */
export interface StateDefinition {
  fields: Record<string, Omit<Field, "schema"> & { schema?: z.ZodType | JsonObject }>;
}

export interface WriteOptions {
  /** A second write with this key gets the first one's answer, and changes nothing. */
  idempotencyKey?: string;
  /** The fencing token of the writer's lease. */
  token?: number;
}

const Version = z.int32().nonnegative();
const Scope = fields({
  scope: Label,
  tenant: Label.default(DEFAULT_TENANT),
  as: Label.optional(),
  by: Label.optional(),
});
const Read = fields({ key: FieldName, version: Version.optional(), run: z.string().optional() });
const Write = fields({
  changes: z
    .array(ValueChange.extend({ token: Version.optional() }))
    .min(1)
    .max(200),
  idempotencyKey: Label.optional(),
});
const Leasing = fields({ key: FieldName, duration: Duration, token: Version.optional() });
const Release = fields({ key: FieldName, token: Version.optional() });

/** One scope of the shared state, as one role sees it. A refusal throws `StateError`, and is in the audit log. */
export class StateHandle {
  readonly #context: ClientContext;
  readonly #view: View;
  readonly #actor: Actor;
  readonly #writer: Writer;

  constructor(context: ClientContext, scope: string, options: ScopeOptions) {
    const { as, by, ...address } = parseInput(Scope, { scope, ...options }, "The state");
    this.#context = context;
    this.#view = liveView(address);
    this.#actor = { actor: by ?? oneLine(userName(context.env)), role: as ?? null };
    this.#writer = new Writer(context.store, this.#view);
  }

  /** Declares the scope's fields, or replaces the declaration. */
  async define(given: StateDefinition, source = "The definition"): Promise<Definition> {
    await this.#requireOwner("define");
    const text = JSON.stringify(given, function (this: Record<string, unknown>, key: string, value: unknown) {
      return this[key] instanceof z.ZodType ? wholeJsonSchema(this[key], source) : value;
    });
    const definition = parseInput(Definition, JSON.parse(text ?? "null"), source);
    await defineScope(this.#context.store, this.#view, definition, this.#actor);
    return definition;
  }

  /** `version`: as it was then, even if it has expired since. `run`: as that run, such as a fork, sees it. */
  async get<Value = Json>(key: string, options: { version?: number; run?: string } = {}): Promise<StateValue<Value>> {
    const { version, run } = parseInput(Read, { key, ...options }, "The read");
    const view = run === undefined ? this.#view : await this.#viewOf(run);
    const writer = run === undefined ? this.#writer : new Writer(this.#context.store, view);
    const current = await writer.read(this.#actor, key);
    return (version === undefined ? current : await this.#asOf(view, { key, version, current })) as StateValue<Value>;
  }

  set(key: string, value: Json, options: WriteOptions & { ifVersion?: number } = {}): Promise<StateValue> {
    return this.#one({ key, op: "set", value }, options);
  }

  append(key: string, item: Json, options: WriteOptions = {}): Promise<StateValue> {
    return this.#one({ key, op: "append", value: item }, options);
  }

  increment(key: string, by = 1, options: WriteOptions = {}): Promise<StateValue> {
    return this.#one({ key, op: "increment", value: by }, options);
  }

  /** All or none. */
  async update(
    changes: (ValueChange & { token?: number })[],
    options: Pick<WriteOptions, "idempotencyKey"> = {},
  ): Promise<StateValue[]> {
    const request = parseInput(Write, { changes, ...options }, "The write");
    return (await this.#writer.write({ ...request, actor: this.#actor })).map(({ value }) => value);
  }

  /** Until it runs out, only writes with its `token` are taken. Give the token to extend it. */
  async lease(key: string, duration: Duration, options: { token?: number } = {}): Promise<Lease> {
    const { token } = parseInput(Leasing, { key, duration, ...options }, "The lease");
    const lease = (await this.#write({ key, op: "lease", durationMs: durationMs(duration), token }))?.cell.lease;
    if (!lease) throw new Error("The lease was not recorded.");
    return lease;
  }

  /** The owner needs no token, and so can break anyone's lease. */
  async release(key: string, options: { token?: number } = {}): Promise<void> {
    await this.#write({ key, op: "release", token: parseInput(Release, { key, ...options }, "The release").token });
  }

  /** Oldest first. */
  async *log(filter: { key?: string; after?: number } = {}): AsyncGenerator<AuditEntry> {
    const { database } = this.#context.store;
    const Filter = fields({ key: FieldName.optional(), after: z.int().nonnegative().optional() });
    const { definition } = await readSnapshot(database, this.#view);
    for await (const entry of readEntries(database, this.#view, parseInput(Filter, filter, "The log"))) {
      const field = fieldOf(definition, entry.key ?? "") ?? { read: [] };
      yield auditEntry(entry, { isReadable: mayRead(field, this.#actor.role) });
    }
  }

  /**
   * Destroys, for good, every value that the scope's sensitive fields have had and the steps of the runs that used
   * them. Those of the runs that have not ended are ended.
   */
  async erase(): Promise<{ fields: string[]; endedRuns: string[] }> {
    await this.#requireOwner("erase");
    const erased = await eraseScope(this.#context.store, this.#view, this.#actor);
    return { fields: erased, endedRuns: await endErasedRuns(this.#context) };
  }

  async #one(change: ValueChange, { idempotencyKey, ...conditions }: WriteOptions): Promise<StateValue> {
    const [written] = await this.update([{ ...change, ...conditions }], { idempotencyKey });
    if (written === undefined) throw new Error("The write was not recorded.");
    return written;
  }

  async #write(change: Change): Promise<Written | undefined> {
    return (await this.#writer.write({ actor: this.#actor, changes: [change] }))[0];
  }

  async #asOf(view: View, { key, version, current }: { key: string; version: number; current: StateValue }) {
    const { database, blobs } = this.#context.store;
    if (version === 0) return { value: null, version, absent: "unset" } as const;
    for await (const { branch, position, value } of readEntries(database, view, { key, version })) {
      if (branch === view.branch || view.base.some((layer) => layer.branch === branch && position <= layer.upTo))
        return valueOf(await blobs.keys.ring([keyIdOf(value)]), { value, version, expires: null }, 0);
    }
    throw new UsageError(`${key} has no version ${version}: it is at version ${current.version}.`);
  }

  async #viewOf(name: string): Promise<View> {
    const { store } = this.#context;
    const run = await resolveRun(store, name);
    const view = (await membershipAt(store, await headPosition(store, run)))?.view;
    if (view?.tenant === this.#view.tenant && view.scope === this.#view.scope) return view;
    throw new UsageError(`Run ${run.id} does not work in scope "${this.#view.scope}" of this tenant.`);
  }

  async #requireOwner(operation: string): Promise<void> {
    if (this.#actor.role === null) return;
    const { database } = this.#context.store;
    const snapshot = await findSnapshot(database, this.#view);
    const entries = [{ ...this.#actor, operation, refusal: "forbidden" }];
    if (snapshot) await appendEntries(database, this.#view, { ...snapshot, entries });
    throw new RefusedError(`Only the owner may ${operation} a scope. Leave out the role.`);
  }
}

export function auditEntry(entry: Entry, { isReadable }: { isReadable: boolean }): AuditEntry {
  const { position, operation, key, actor, role, run, seq, previous, version, value, lease, refusal } = entry;
  const isWrite = version !== null && version !== previous;
  return {
    position,
    at: new Date(entry.at).toISOString(),
    operation,
    key,
    actor,
    role,
    run,
    seq,
    branch: entry.branch === LIVE ? null : entry.branch,
    oldVersion: previous,
    version,
    ...(isWrite && value !== null && { value: isSealed(value) || !isReadable ? MASK : (JSON.parse(value) as Json) }),
    ...(operation === "lease" && lease && isReadable && { lease }),
    ...(refusal !== null && { refusal }),
  };
}

/** A paused or waiting run would not notice by itself, and its workflow may hold values in a worker's memory. */
async function endErasedRuns(context: ClientContext): Promise<string[]> {
  const { store } = context;
  const sql = "select id from drover.runs where status in ('running', 'waiting', 'paused')";
  const ended: string[] = [];
  for (const id of await store.database.column(z.string(), sql)) {
    const run = await findRun(store, id);
    if (!run || !(await headPosition(store, run)).state.isErased) continue;
    // The worker ends an erased run as soon as it looks at it, and then has nothing left to cancel.
    await (await import("../runs/intervene.ts")).intervene(context, id, { type: "cancel" }).catch(unless(RefusedError));
    ended.push(id);
  }
  return ended;
}

/** Every writer checks a value against the stored schema, so a rule that is not in it would never be enforced. */
function wholeJsonSchema(schema: z.ZodType, source: string): unknown {
  const converted = jsonSchema(schema, source);
  z.toJSONSchema(schema, {
    io: "input",
    override({ zodSchema: { _zod } }) {
      if (!_zod.def.checks?.some((check) => check._zod.def.check === "custom")) return;
      throw new UsageError(
        `${source} has a schema with a refinement, which cannot be stored and so would not be enforced. Use min, max, regex or the like, or check the value where you write it.`,
      );
    },
  });
  return converted;
}
