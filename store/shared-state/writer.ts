import { fieldOf, StateError, type StateValue } from "../../core/shared-state.ts";
import type { Store } from "../store.ts";
import { type Actor, appendEntries, type Cell, cellOf, readSnapshot, type Snapshot, type View } from "./log.ts";
import { type Decision, decideWrite, type WriteRequest, type Written } from "./rules.ts";
import { keyringFor, orRefusal, refusalEntry, requireAccess, valueOf } from "./values.ts";

/**
 * Reads and writes a scope outside any run. It remembers the fields that it last saw, so a write that nobody has got
 * ahead of is one round trip. The database checks that memory, and a write that was wrong about it is made under a lock.
 */
export class Writer {
  #known: Snapshot | undefined;

  constructor(
    private readonly store: Store,
    private readonly view: View,
  ) {}

  async read(actor: Actor, key: string): Promise<StateValue> {
    const { database, blobs } = this.store;
    const snapshot = await readSnapshot(database, this.view, { keys: [key] });
    const access = orRefusal(() => requireAccess(snapshot.definition, { key, role: actor.role, to: "read" }));
    if (access instanceof StateError) {
      await appendEntries(database, this.view, { ...snapshot, entries: [refusalEntry(actor, "get", access)] });
      throw access;
    }
    this.#remember(snapshot, [[key, cellOf(snapshot, key)]]);
    return valueOf(await keyringFor(blobs.keys, snapshot), cellOf(snapshot, key), snapshot.nowMs);
  }

  async write(request: WriteRequest): Promise<Written[]> {
    const { outcome } = (await this.#fromMemory(request)) ?? (await this.#underLock(request));
    if (outcome instanceof StateError) throw outcome;
    return outcome;
  }

  async #fromMemory(request: WriteRequest): Promise<Decision | undefined> {
    const { database, blobs } = this.store;
    const known = this.#known;
    if (!known || !request.changes.every(({ key }) => known.cells.has(key)) || !isTimeless(known, request))
      return undefined;
    const keys = request.changes.map(({ key }) => key);
    const keyring = await keyringFor(blobs.keys, known, keys);
    const isSensitive = keys.some((key) => fieldOf(known.definition, key)?.sensitive);
    if (isSensitive && keyring.isErased(known.keyId ?? "")) return undefined;
    const decision = decideWrite(keyring, known, request);
    if (decision.outcome instanceof StateError) return undefined;
    const position = await appendEntries(database, this.view, { ...known, entries: decision.entries });
    return position === undefined ? undefined : this.#noted(known, decision, position);
  }

  async #underLock(request: WriteRequest): Promise<Decision> {
    const { database, blobs } = this.store;
    const keys = request.changes.map(({ key }) => key);
    const { snapshot, decision, position } = await database.transaction(async (queries) => {
      const snapshot = await readSnapshot(queries, this.view, { ...request, keys, lock: true });
      const decision = decideWrite(await keyringFor(blobs.keys, snapshot, keys), snapshot, request);
      const position = await appendEntries(queries, this.view, { ...snapshot, entries: decision.entries });
      return { snapshot, decision, position };
    });
    if (position === undefined) throw new Error("The scope changed under its lock.");
    return this.#noted(snapshot, decision, position);
  }

  #noted(snapshot: Snapshot, decision: Decision, last: number): Decision {
    const { outcome, entries } = decision;
    const written = outcome instanceof StateError || entries.length === 0 ? [] : outcome;
    const first = last - written.length + 1;
    this.#remember(snapshot, [
      ...snapshot.cells,
      ...written.map(({ key, cell }, index): [string, Cell] => [key, { ...cell, position: first + index }]),
    ]);
    return decision;
  }

  #remember(snapshot: Snapshot, cells: [string, Cell][]): void {
    this.#known = { ...snapshot, cells: new Map([...(this.#known?.cells ?? []), ...cells]), repeats: [] };
  }
}

/** Whether the decision is the same at any time. One that is not needs the database's clock. */
function isTimeless(known: Snapshot, { changes }: WriteRequest): boolean {
  return changes.every(({ key, op }) => {
    const { expires, lease } = cellOf(known, key);
    const isLeased = op === "lease" || (lease !== null && lease.untilMs > 0);
    return !isLeased && expires === null && fieldOf(known.definition, key)?.ttl === undefined;
  });
}
