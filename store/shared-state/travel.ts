import type { Shared } from "../../core/shared-state.ts";
import { Task } from "../../core/task/task.ts";
import type { Store } from "../store.ts";
import type { Draft } from "../trace/draft.ts";
import { holderOf, type Position } from "../trace/steps.ts";
import {
  type Actor,
  type Cell,
  cellOf,
  layersOf,
  type NewEntry,
  positionAtStep,
  readEntries,
  readSnapshot,
  type Snapshot,
  type View,
} from "./log.ts";
import { actorOf, appendWithStep, type Membership, membershipOf } from "./runs.ts";

/** Writes that were worked out from one revision of a scope. */
export interface Transfer {
  revision: number;
  entries: NewEntry[];
  /** The fields that someone else has changed meanwhile, or holds a lease on. */
  conflicts: string[];
}

export async function membershipAt(store: Store, { run, step, state }: Position): Promise<Membership | undefined> {
  if (state.shared === undefined) return undefined;
  return membershipOf(holderOf(run, step.seq), await store.blobs.readJson(state.task, Task), state);
}

/** The scope as the run saw it when this step committed. */
async function viewAt(store: Store, position: Position, { view }: Membership): Promise<View> {
  const { run, step } = position;
  const upTo = await positionAtStep(store.database, view, { runId: holderOf(run, step.seq), seq: step.seq });
  return { ...view, upTo };
}

/** A fork's private branch, over the state as it was at the fork point. */
export async function forkedState(store: Store, point: Position): Promise<Shared | undefined> {
  const membership = await membershipAt(store, point);
  return membership && { ...membership.shared, branch: null, base: layersOf(await viewAt(store, point, membership)) };
}

/** What a revert has done with the shared state, in words. */
interface StateNotes {
  undone: string[];
  staying: string[];
}

const NOTHING: StateNotes = { undone: [], staying: [] };

/**
 * Call while the draft is still at the head. The writes that undo those of the run and of its `crossed` sub-tasks commit with
 * the revert's step.
 */
export async function revertState(
  store: Store,
  draft: Draft,
  target: Position,
  subtasks: Record<"crossed" | "kept", string[]>,
): Promise<StateNotes & { shared: Shared | undefined }> {
  if (draft.state.shared === undefined) return { shared: undefined, ...NOTHING };
  const runId = target.run.id;
  const [now, then] = [membershipOf(runId, await draft.task(), draft.state), await membershipAt(store, target)];
  if (now === undefined || then === undefined) throw new Error("The run has lost its shared state.");
  const past = await viewAt(store, target, then);
  // A fork that goes back past its own start forks anew.
  if (past.branch !== now.view.branch)
    return { shared: { ...then.shared, branch: `${runId}@${draft.seq}`, base: layersOf(past) }, ...NOTHING };

  const actor = actorOf(now, runId, draft.seq);
  const { leases } = now.shared;
  const undo = await undoWrites(store, now.view, {
    actor,
    after: past.upTo ?? 0,
    tokens: leases,
    subtasks: subtasks.crossed,
  });
  const { read, undone, staying } = commitUndo(draft, { view: now.view, shared: then.shared }, undo);
  const kept = [...undo.others].filter(([run]) => subtasks.kept.includes(run));
  const leased = Object.keys(leases).filter((key) => leases[key] !== then.shared.leases[key]);
  return {
    shared: { ...then.shared, ...read, leases },
    undone,
    staying: [
      ...staying,
      ...kept.map(
        ([run, keys]) =>
          `Shared state: what sub-task ${run} wrote to ${[...keys].join(", ")} stays, since it began before that step.`,
      ),
      ...leased.map((key) => `Shared state: this run keeps its lease on ${key}.`),
    ],
  };
}

/** Takes back what sub-tasks wrote between the `revert` and their stop. */
export async function undoLateWrites(
  store: Store,
  draft: Draft,
  revert: Position,
  subtasks: string[],
): Promise<StateNotes> {
  const now = membershipOf(revert.run.id, await draft.task(), draft.state);
  if (now === undefined) return NOTHING;
  const { upTo: after = 0 } = await viewAt(store, revert, now);
  const actor = actorOf(now, revert.run.id, draft.seq);
  const undo = await undoWrites(store, now.view, { actor, after, tokens: now.shared.leases, subtasks });
  const { read, ...notes } = commitUndo(draft, now, undo);
  draft.record({ shared: { ...now.shared, ...read } });
  return notes;
}

function commitUndo(
  draft: Draft,
  { view, shared }: Pick<Membership, "view" | "shared">,
  undo: Awaited<ReturnType<typeof undoWrites>>,
): StateNotes & { read: Pick<Shared, "seen" | "known"> } {
  appendWithStep(draft, view, undo);
  const [seen, known] = [{ ...shared.seen }, shared.known && { ...shared.known }];
  // The run has seen the value that comes back, though not its new version.
  for (const { key, from, version } of undo.restored)
    for (const versions of [seen, known]) if (versions?.[key] === from) versions[key] = version;
  return {
    read: { seen, known },
    undone: undo.restored.map(({ key, from }) => `Shared state: ${key} is back to what it was at version ${from}.`),
    staying: undo.conflicts.map(
      (key) =>
        `Shared state conflict: someone else has written or leased ${key} since, so this run's write to it is not undone.`,
    ),
  };
}

export interface UndoRequest {
  actor: Actor;
  /** Only entries past this position are undone. */
  after: number;
  tokens?: Record<string, number>;
  /** Runs whose writes and leases count as the actor's. */
  subtasks?: string[];
}

/**
 * Takes back the writes of the actor's run, newest first, as far as the last write by anyone else. Undoing is itself a
 * write of that run, so undoing once more puts everything back.
 */
export async function undoWrites(store: Store, view: View, { actor, after, tokens = {}, subtasks = [] }: UndoRequest) {
  const { database } = store;
  const head = await readSnapshot(database, view);
  const keys = Object.keys(head.definition.fields);
  const now = await readSnapshot(database, view, { keys });
  const undoFrom = new Map<string, number>();
  const conflicts = new Set<string>();
  const ours = new Set([actor.run, ...subtasks]);
  const others = new Map<string, Set<string>>();
  for await (const { branch, key, previous, version, run, position } of readEntries(database, view, { after })) {
    if (position > now.position) break;
    if (branch !== view.branch || key === null || version === null || version === previous) continue;
    if (run !== null && ours.has(run)) {
      undoFrom.set(key, undoFrom.get(key) ?? position);
      continue;
    }
    if (undoFrom.delete(key)) conflicts.add(key);
    if (run !== null) others.set(run, (others.get(run) ?? new Set<string>()).add(key));
  }
  const entries: NewEntry[] = [];
  const restored: { key: string; from: number; version: number }[] = [];
  for (const [key, position] of [...undoFrom].filter(([key]) => keys.includes(key)).reverse()) {
    if (isLeased(now, key, tokens[key]) && !subtasks.includes(cellOf(now, key).lease?.holder ?? "")) {
      conflicts.add(key);
      continue;
    }
    const old = cellOf(await readSnapshot(database, { ...view, upTo: position - 1 }, { keys: [key] }), key);
    entries.push(copyOf(old, { into: now, key, actor, operation: "undo" }));
    restored.push({ key, from: old.version, version: cellOf(now, key).version + 1 });
  }
  // Else a sub-task that is started again would find the field leased to the one that it replaces.
  for (const [key, { version, value, expires, lease, position }] of now.cells) {
    if (!lease || !isLeased(now, key) || !subtasks.includes(lease.holder)) continue;
    const undone = entries.find((entry) => entry.key === key);
    const released = { ...lease, untilMs: 0 };
    if (undone) undone.lease = released;
    else
      entries.push({
        ...actor,
        operation: "release",
        key,
        previous: version,
        version,
        value,
        expires,
        lease: released,
        after: position,
      });
  }
  return { revision: now.revision, entries, conflicts: [...conflicts], restored, others };
}

export function isLeased(snapshot: Snapshot, key: string, ownToken?: number): boolean {
  const { lease } = cellOf(snapshot, key);
  return lease !== null && lease.untilMs > snapshot.nowMs && lease.token !== ownToken;
}

/** The stored form is copied, so a sensitive value stays sealed and an expiry stays what it was. */
export function copyOf(
  { value, expires }: Cell,
  { into, key, actor, operation }: { into: Snapshot; key: string; actor: Actor; operation: string },
): NewEntry {
  const { version, lease, position } = cellOf(into, key);
  return { ...actor, operation, key, previous: version, version: version + 1, value, expires, lease, after: position };
}
