import { z } from "zod";
import { RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { statusOf } from "../../core/run/machine.ts";
import { effectsBetween, joinedEffects, keyOf, type OutsideEffect, startOfRuns } from "../../core/run/outside.ts";
import { joinedSeal, privacyOf } from "../../core/run/privacy.ts";
import type { MadeCall } from "../../core/run/repeats.ts";
import type { CrossedEffect, Undo } from "../../core/run/revert.ts";
import { selvesOf } from "../../core/run/run.ts";
import { callDueIn } from "../../core/run/state.ts";
import { hasEnded } from "../../core/run/status.ts";
import { oneLine, shortId } from "../../core/text.ts";
import type { Store } from "../store.ts";
import { Draft, WriteConflict } from "../trace/draft.ts";
import { actionsUnderWay } from "../trace/intents.ts";
import { revertBefore } from "../trace/reverts.ts";
import type { Run } from "../trace/runs.ts";
import { headPosition, type Position, positionAt } from "../trace/steps.ts";
import { parentsOf, type Started, subtasksDownTo, subtasksOf } from "../trace/subtasks.ts";

const KEPT = "Its sub-task began before that step, and is kept.";

/** What lies between a run's head and another of its steps, outside the files. */
export interface Crossing {
  /** In the order in which they are to be undone, after those that are not. */
  effects: CrossedEffect[];
  undo: Undo[];
  /** Calls that stand, and that the task's code may now make again. */
  made: MadeCall[];
  /** For a revert, at any depth: the run's own that began after that step, and all that began before. */
  subtasks: Record<"crossed" | "kept", string[]>;
  /** The heads of the crossed ones, and of the runs above this one: all who might undo the same calls. */
  relatives: Record<"parents" | "own", Position[]>;
}

/**
 * Call while the draft has the head's list of outside effects, to which this adds those of the sub-tasks. Only a revert
 * `undoes` anything: a branch must not take back what its parent still relies on.
 */
export async function cross(
  store: Store,
  draft: Draft,
  target: Position,
  { undoes }: { undoes: boolean },
): Promise<Crossing> {
  const { run } = target;
  const point = await settledPoint(store, target);
  const isCode = draft.state.journal !== null;
  const expected = await new Draft(store, point).outside();
  const started = !isCode
    ? []
    : undoes
      ? await subtasksOf(store, run)
      : await subtasksBehind(store, run, effectsBetween(await draft.outside(), expected).staying);
  // The code will take up their results, so what they did is no part of what is crossed.
  const kept = started.flatMap(({ subtask, start }) => (start.seq <= point.step.seq ? subtask.id : []));
  const subtasks = await Promise.all(
    started
      .filter(({ start }) => start.seq > point.step.seq)
      .map(async ({ subtask, start }) => {
        const head = await headPosition(store, subtask);
        const isOwn = undoes && start.run === run.id;
        return { isOwn, head: isOwn ? head : await withActionUnderWay(store, head) };
      }),
  );
  const own = subtasks.flatMap(({ isOwn, head }) => (isOwn ? head : []));
  const parents = await Promise.all(
    (undoes ? await parentsOf(store, run) : []).map((each) => headPosition(store, each)),
  );
  const all = await gather(store, draft, { subtasks: subtasks.map(({ head }) => head), own, parents });

  const undoers = new Set(undoes ? [run.id, ...own.map((head) => head.run.id)] : []);
  const { toUndo, staying, undoneEarlier } = effectsBetween(all, expected, undoers);
  // A compensation's step holds the arguments of the call.
  for (const head of own.filter((each) => toUndo.some(({ runId }) => runId === each.run.id)))
    draft.emit({ type: "sealed", seal: joinedSeal(draft.state.seal, head.state.seal) });

  const ordered = own.length > 0 ? await newestFirst(store, toUndo) : toUndo;
  // All must stop before any call is taken back, and a run before its own sub-tasks, on whose end it would act.
  const queue = [...ordered.filter(({ starts }) => starts).reverse(), ...ordered.filter(({ starts }) => !starts)];
  const isKept = ({ runId }: OutsideEffect) => kept.includes(runId);
  const left = staying.filter((effect) => !isKept(effect));
  const lasting = [...left, ...toUndo].filter(({ tier, isUnknown }) => tier === "irreversible" || isUnknown);
  return {
    effects: [
      ...asCrossed(left, "stays"),
      ...asCrossed(staying.filter(isKept), "stays").map((effect) => ({ ...effect, reason: KEPT })),
      ...asCrossed(undoneEarlier, "undone_earlier"),
      ...asCrossed(queue, "pending"),
    ],
    undo: queue.map(({ runId, seq }) => (runId === run.id ? { seq } : { run: runId, seq })),
    made: isCode ? await callsOf(store, lasting) : [],
    subtasks: { crossed: own.map((head) => head.run.id), kept },
    relatives: { parents, own },
  };
}

export function asCrossed(effects: OutsideEffect[], status: CrossedEffect["status"]): CrossedEffect[] {
  return effects.map(({ runId, seq, summary }) => ({ run: runId, seq, summary, status }));
}

/**
 * The sub-tasks that have made these effects, or have not been waited for since one of them started them. A fork needs
 * no others, so it costs the same however many have come and gone.
 */
async function subtasksBehind(store: Store, run: Run, crossed: OutsideEffect[]): Promise<Started[]> {
  const found = new Map<string, Started>();
  const asked = new Set(selvesOf(run));
  for (let effects = crossed; effects.length > 0;) {
    const named = new Set(effects.flatMap(({ runId, starts = [] }) => [runId, ...starts]));
    const ids = [...named].filter((id) => !asked.has(id) && !found.has(id));
    for (const id of ids) asked.add(id);
    const before = found.size;
    for (const each of (await Promise.all(ids.map((id) => subtasksDownTo(store, run, id)))).flat())
      found.set(each.subtask.id, each);
    const heads = await Promise.all(
      [...found.values()].slice(before).map(({ subtask }) => headPosition(store, subtask)),
    );
    effects = (await Promise.all(heads.map((head) => new Draft(store, head).outside()))).flat();
  }
  return [...found.values()];
}

/** A step in the middle of a revert stands for the step that the revert went to. */
async function settledPoint(store: Store, position: Position): Promise<Position> {
  if (position.state.undo.length === 0) return position;
  const { intent } = await revertBefore(store, position);
  return settledPoint(store, await positionAt(store, position.run, intent.to));
}

/** A call may have been undone by the run that made it or by any above that, and each notes it in its own list. */
async function gather(
  store: Store,
  draft: Draft,
  { subtasks, own, parents }: Record<"subtasks" | "own" | "parents", Position[]>,
): Promise<OutsideEffect[]> {
  const ours = await draft.outside();
  const known = new Set(ours.map(keyOf));
  const listsOf = async (heads: Position[]) =>
    (await Promise.all(heads.map((head) => shownEffects(store, head)))).flat();
  const above = (await listsOf(parents)).filter((effect) => known.has(keyOf(effect)));
  const joined = joinedEffects(ours, [...above, ...(await listsOf(subtasks))]);
  // Its owner may have set a sub-task going again after it had ended.
  const live = own.flatMap(({ run: { id, spec }, state }) =>
    spec.parent && !hasEnded(statusOf(state))
      ? { runId: spec.parent.run, seq: spec.parent.seq, ...startOfRuns([id]), isUndone: false }
      : [],
  );
  const all = [...new Map([...joined, ...live].map((effect) => [keyOf(effect), effect])).values()];
  if (JSON.stringify(all) !== JSON.stringify(ours)) draft.record({ outside: await draft.putOutside(all) });
  return all;
}

/** A run's outside effects, as another run may keep them. */
export async function shownEffects(store: Store, position: Position): Promise<OutsideEffect[]> {
  const privacy = privacyOf(position.state);
  const effects = await new Draft(store, position).outside();
  return effects.map((effect) => ({ ...effect, summary: privacy.mask(effect.summary) }));
}

/** A sub-task and a run above it must not both compensate its calls. The upper one stops the lower one first. */
export function requireSoleUndoer(draft: Draft, run: Run, { parents, own }: Crossing["relatives"]): void {
  const busy = parents.find(({ state }) => state.undo.length > 0);
  if (busy)
    throw new RefusedError(`Run ${shortId(busy.run.id)}, which started this one, is being reverted. Wait for that.`);
  const seen = [...parents, ...own];
  if (seen.length === 0) return;
  draft.inTransaction(async (queries) => {
    await queries.run("select pg_advisory_xact_lock(hashtext('revert'), hashtext($1))", [run.rootId]);
    const reverts = await queries.run(
      `select from unnest($1::text[], $2::integer[]) as seen(id, head)
       join drover.steps on run_id = id and seq > head and kind = 'revert'`,
      [seen.map((head) => head.run.id), seen.map(({ step }) => step.seq)],
    );
    if (reverts > 0) throw new WriteConflict();
  });
}

const EffectStep = z.object({ kind: z.string().nullable(), intent: z.string().nullable(), at: z.date().nullable() });

/** One for each effect, in their order. That of an effect under way has only nulls. */
async function stepsOf({ database }: Store, effects: OutsideEffect[]): Promise<z.infer<typeof EffectStep>[]> {
  if (effects.length === 0) return [];
  return database.rows(
    EffectStep,
    `select kind, intent, committed_at as at
     from unnest($1::text[], $2::integer[]) with ordinality as effect(run_id, seq, place)
     left join drover.steps using (run_id, seq) order by place`,
    [effects.map(({ runId }) => runId), effects.map(({ seq }) => seq)],
  );
}

async function newestFirst(store: Store, effects: OutsideEffect[]): Promise<OutsideEffect[]> {
  const steps = await stepsOf(store, effects);
  const timed = effects.map((effect, index) => ({ effect, atMs: steps[index]?.at?.getTime() ?? 0 }));
  return timed.sort((a, b) => b.atMs - a.atMs).map(({ effect }) => effect);
}

/** An erased intent names no tool. */
const Called = z.object({ tool: z.string().optional() }).catch({});

/** Leaves out setup commands and the gate's checks, which are meant to be run again. */
async function callsOf(store: Store, effects: OutsideEffect[]): Promise<MadeCall[]> {
  const steps = await stepsOf(store, effects);
  const intentAt = (index: number): Hash | undefined =>
    (steps[index]?.kind === "tool" && steps[index].intent) || undefined;
  const read = await store.blobs.readManyJson(steps.flatMap((_, index) => intentAt(index) ?? []));
  return effects.flatMap(({ runId: run, seq }, index) => {
    const intent = intentAt(index);
    if (intent === undefined) return steps[index]?.kind === null ? { run, seq } : [];
    return { run, seq, intent, tool: read(intent, Called).tool };
  });
}

/** Adds to the calls that must not be made again unasked. */
export async function guardRepeats(draft: Draft, made: MadeCall[]): Promise<void> {
  const old = await draft.madeCalls();
  const known = new Set(old.map(({ run, seq }) => `${run}@${seq}`));
  const added = made.filter(({ run, seq }) => !known.has(`${run}@${seq}`));
  if (added.length > 0) await draft.recordMadeCalls([...old, ...added]);
}

/** A head whose list of outside effects also has the one that its next step is making now. */
export async function withActionUnderWay(store: Store, head: Position): Promise<Position> {
  const actions = await actionsUnderWay(store.database, head);
  // A compensation is not itself an effect to list.
  if (actions.length === 0 || head.state.undo.length > 0) return head;
  const draft = new Draft(store, head);
  const targets = actions.flatMap(({ target }) => target ?? []).join(", ");
  const summary = oneLine(`${head.state.next.summary} (under way)${targets && ` → ${targets}`}`, 300);
  const call = callDueIn(head.state);
  await draft.addOutside([
    { runId: head.run.id, seq: draft.seq, summary, tier: "irreversible", isUndone: false, call },
  ]);
  await draft.batch.flush();
  return { ...head, state: draft.state };
}
