import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { RefusedError } from "../../core/errors.ts";
import { ErasedError } from "../../core/run/privacy.ts";
import { type Layer, LIVE } from "../../core/shared-state.ts";
import { keyIdOf } from "../blobs/keys.ts";
import type { Store } from "../store.ts";
import type { Draft } from "../trace/draft.ts";
import type { Position } from "../trace/steps.ts";
import {
  type Actor,
  appendEntries,
  type Cell,
  cellOf,
  type Entry,
  layersOf,
  liveView,
  readEntries,
  readSnapshot,
  type Snapshot,
  type View,
} from "./log.ts";
import { copyOf, isLeased, membershipAt, type Transfer, type UndoRequest, undoWrites } from "./travel.ts";
import { valueOf } from "./values.ts";

// How a fork's private writes reach the live state, or a merge.

interface Carriage {
  from: View;
  into: View;
  actor: Actor;
  operation: "apply" | "merge";
  /** The first run of the tree of forks that `from` belongs to. */
  rootId?: string;
}

/** A three-way merge of whole fields: what `from` has changed since the two views parted, as writes to `into`. */
export async function carry(store: Store, { from, into, actor, operation, rootId }: Carriage): Promise<Transfer> {
  const { database, blobs } = store;
  const keys = Object.keys((await readSnapshot(database, from)).definition.fields);
  const read = (view: View) => readSnapshot(database, view, { keys });
  const parting = commonView(from, into);
  const [base, source, target] = await Promise.all([read(parting), read(from), read(into)]);
  const applied = await lastApplied(store, { into, actor, after: parting.upTo ?? 0 });
  const cells = [base.cells, source.cells, target.cells, applied].flatMap((each) => [...each.values()]);
  const keyring = await blobs.keys.ring(cells.map(({ value }) => keyIdOf(value)));
  const contentOf = (cell: Pick<Cell, "value" | "version" | "expires">) => {
    const { value, absent } = valueOf(keyring, cell, target.nowMs);
    return absent ? undefined : value;
  };
  const transfer: Transfer = { revision: target.revision, entries: [], conflicts: [] };
  for (const key of keys) {
    const was = contentOf(applied.get(key) ?? cellOf(base, key));
    const [ours, theirs] = [contentOf(cellOf(source, key)), contentOf(cellOf(target, key))];
    if (isDeepStrictEqual(ours, was)) continue;
    if (isDeepStrictEqual(ours, theirs)) {
      const writes = {
        ours: await lastWrite(store, from, key, source),
        theirs: await lastWrite(store, into, key, target),
      };
      if (await areTwoAdditions(store, writes, { from, rootId })) transfer.conflicts.push(key);
    } else if (!isDeepStrictEqual(theirs, was) || isLeased(target, key)) transfer.conflicts.push(key);
    else transfer.entries.push(copyOf(cellOf(source, key), { into: target, key, actor, operation }));
  }
  return transfer;
}

async function lastWrite({ database }: Store, view: View, key: string, snapshot: Snapshot): Promise<Entry | undefined> {
  const layers = layersOf(view);
  let last: Entry | undefined;
  for await (const entry of readEntries(database, view, { key, version: cellOf(snapshot, key).version })) {
    const isSeen = layers.some(({ branch, upTo }) => branch === entry.branch && entry.position <= upTo);
    if (isSeen && entry.version !== entry.previous) last = entry;
  }
  return last;
}

/**
 * Two sides that have each added 1 to a counter have the same value, and to take it would lose one of the two. But a
 * fork's addition takes the place of its parent's, and one that has been applied is the same addition.
 */
async function areTwoAdditions(
  { database }: Store,
  { ours, theirs }: Record<"ours" | "theirs", Entry | undefined>,
  { from, rootId }: Pick<Carriage, "from" | "rootId">,
): Promise<boolean> {
  if (ours === undefined || theirs === undefined || ours.position === theirs.position) return false;
  const adds = ({ operation }: Entry) => operation === "increment" || operation === "append";
  const mayAdd = (entry: Entry) => adds(entry) || entry.operation === "apply" || entry.operation === "merge";
  if (!(adds(ours) ? mayAdd(theirs) : mayAdd(ours) && adds(theirs))) return false;
  if (theirs.operation === "apply") return !layersOf(from).some(({ branch }) => branch === theirs.run);
  const sql = "select from drover.runs where id = $1 and root_id = $2";
  return theirs.branch !== LIVE || (await database.run(sql, [theirs.run, rootId])) === 0;
}

/** What an earlier apply of the same run handed over is the base of the next. */
async function lastApplied(store: Store, { into, actor, after }: { into: View; actor: Actor; after: number }) {
  const cells = new Map<string, Pick<Cell, "value" | "version" | "expires">>();
  for await (const { branch, run, key, value, version, expires } of readEntries(store.database, into, { after })) {
    if (branch === into.branch && run === actor.run && key !== null && version !== null)
      cells.set(key, { value, version, expires });
  }
  return cells;
}

function commonView(a: View, b: View): View {
  const others = layersOf(b);
  const [top = { branch: LIVE, upTo: 0 }, ...base] = layersOf(a).flatMap(({ branch, upTo }): Layer[] => {
    const other = others.find((layer) => layer.branch === branch);
    return other ? [{ branch, upTo: Math.min(upTo, other.upTo) }] : [];
  });
  return { ...a, ...top, base };
}

/** Gives the first step of a merge a private branch with both runs' writes. Two live runs share their state already. */
export async function mergeState(
  store: Store,
  draft: Draft,
  sides: { ours: Position; theirs: Position },
): Promise<void> {
  const { shared: own } = draft.state;
  if (sides.theirs.state.isErased) throw new ErasedError();
  const [ours, theirs] = [await membershipAt(store, sides.ours), await membershipAt(store, sides.theirs)];
  if (!ours || !theirs || !own) return;
  const written = [...new Set([...ours.shared.written, ...theirs.shared.written])];
  const shared = { ...own, written, start: Math.min(ours.shared.start, theirs.shared.start) };
  if (ours.view.branch === theirs.view.branch) return draft.record({ shared });

  // The live side goes underneath, so that a later apply starts from it.
  const [under, over] = theirs.view.branch === LIVE ? [theirs.view, ours.view] : [ours.view, theirs.view];
  const { position: upTo } = await readSnapshot(store.database, under);
  const into = { ...under, branch: `merge-${randomUUID()}`, base: layersOf({ ...under, upTo }) };
  const { rootId } = (over === ours.view ? sides.ours : sides.theirs).run;
  const actor = { actor: "merge", role: null };
  const transfer = await carry(store, { from: over, into, actor, operation: "merge", rootId });
  if (transfer.conflicts.length > 0) {
    throw new RefusedError(
      `The runs conflict in the shared state, so nothing was merged: ${transfer.conflicts.join(", ")}. Revert one of them to before its write.`,
    );
  }
  if ((await appendEntries(store.database, into, transfer)) === undefined) return mergeState(store, draft, sides);
  draft.record({ shared: { ...shared, branch: into.branch, base: into.base } });
}

/** What `apply`, or its undoing, would write to the live state. Undefined for a run that has no private branch. */
export async function planApply(store: Store, head: Position, options: { by: string; undo?: boolean }) {
  // Asked first, since an erased run's task may be gone while its files can still be applied.
  const membership = head.state.shared?.branch === LIVE ? undefined : await membershipAt(store, head);
  if (membership === undefined) return undefined;
  const into = liveView(membership.view);
  const actor = { actor: options.by, role: null, run: head.run.id, seq: head.step.seq };
  const plan = async (): Promise<Transfer> =>
    options.undo
      ? undoApply(store, into, { actor, after: membership.view.base.at(-1)?.upTo ?? 0 })
      : carry(store, { from: membership.view, into, actor, operation: "apply", rootId: head.run.rootId });
  const commit = async (transfer: Transfer): Promise<Transfer> =>
    transfer.conflicts.length > 0 || (await appendEntries(store.database, into, transfer)) !== undefined
      ? transfer
      : commit(await plan());
  return { transfer: await plan(), commit };
}

/** An apply's entries are consecutive, so the last apply starts where the run's last unbroken series does. */
async function undoApply(store: Store, view: View, request: UndoRequest): Promise<Transfer> {
  let last: { first: number; end: number; seq: number | null } | undefined;
  for await (const { branch, run, operation, position, seq } of readEntries(store.database, view, request)) {
    if (branch !== LIVE || run !== request.actor.run) continue;
    const first = last?.end === position - 1 && last.seq === seq ? last.first : position;
    last = operation === "apply" ? { first, end: position, seq } : undefined;
  }
  return undoWrites(store, view, { ...request, after: last ? last.first - 1 : Number.MAX_SAFE_INTEGER });
}
