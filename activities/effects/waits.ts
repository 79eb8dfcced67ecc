import { setTimeout } from "node:timers/promises";
import { WorkflowNotFoundError } from "@temporalio/client";
import { unless } from "../../core/errors.ts";
import type { ToolIntent } from "../../core/run/tool-call.ts";
import { READY_SIGNAL } from "../../core/temporal/names.ts";
import type { EffectRequest, Waiting } from "../../core/temporal/protocol.ts";
import { hasBegun, recordWait } from "../../store/trace/intents.ts";
import { readHeads } from "../../store/trace/runs.ts";
import type { Position } from "../../store/trace/steps.ts";
import { StepContext, type StepHost, type StepOptions } from "../step/context.ts";
import { positionOf } from "../step/heads.ts";
import type { Until } from "../step/tool.ts";
import { decisionOn, untilOf } from "./tool.ts";

// A wait becomes a step only once it is over. Until then the workflow holds a timer, and the worker that last looked
// listens to Postgres and signals it. The store names that worker, so housekeeping can signal in place of a dead one.

/** A wait that ends this soon, as a supervisor's mostly does, is not worth a trip through Temporal. */
const LINGER_MS = 1000;
/** Code that sleeps so briefly is likely waiting for one of its services, which must stay up. */
const LONGEST_NAP_MS = 60_000;
const LONGEST_TIMER_MS = 365 * 86_400_000;

/** Empty for an agent's call, which the run's state names. */
type Call = Pick<StepOptions, "asked" | "wait">;
export type Candidates = { waits: Call[]; other?: ToolIntent };

/** The watches that outlive their activity. A run that is woken for nothing looks again, and needs no second one. */
const watched = new Map<string, AbortController>();

/** The first of the `waits` that is over, or else the `other` call, or else how long the workflow is to wait. */
export async function chooseCall(
  host: StepHost & { member: { info: { id: string } } },
  { runId, seq }: EffectRequest,
  { waits, other }: Candidates,
): Promise<Call | (Required<Waiting> & { position: Position })> {
  const [first] = waits;
  if (first === undefined) return { asked: other };
  const position = await positionOf(host, runId, seq);
  // A retry stays with its call, which may have reached outside.
  if (other && (await hasBegun(host.store, runId))) return { asked: other };
  if (position.step.seq !== seq) return first;
  const stop = new AbortController();
  const contextOf = (call: Call) => new StepContext(host, position, { ...call, signal: stop.signal });
  // So does an answer, which the next step would use up. Only a wait that is alone is held before it is over.
  const isAlone = waits.length === 1 && !other;
  if (position.state.decision && !isAlone) {
    const calls = other ? [...waits, { asked: other }] : waits;
    for (const call of calls) if (await decisionOn(contextOf(call))) return call;
  }

  const untils = await Promise.all(
    waits.map(async (call): Promise<Until> => {
      // Whatever goes wrong with a wait, its step reports.
      const until = await untilOf(contextOf(call), { mayHold: isAlone }).catch(() => undefined);
      return until ?? { timeMs: 0 };
    }),
  );
  const over = waits[await indexOfOver(untils)] ?? (other && { asked: other });
  if (over) return over;

  const timeMs = Math.min(...untils.map((until) => until.timeMs ?? Infinity));
  const watcher = untils.some(({ isMet }) => isMet) ? host.member.info.id : undefined;
  const watching = watcher ? [watch(host, { position, untils, signal: stop.signal }).catch(() => {})] : [];
  const key = `${runId}@${position.step.hash}`;
  try {
    await Promise.race([...watching, setTimeout(Math.min(LINGER_MS, timeMs - Date.now() + 1))]);
    const chosen = waits[await indexOfOver(untils)];
    if (chosen) return chosen;
    const forMs = Math.max(timeMs - Date.now(), 1);
    const isIdle = watcher !== undefined || forMs > LONGEST_NAP_MS;
    if (!(await recordWait(host.store, position, { isIdle, watcher }))) return first;
    if (!watched.has(key) && watching[0]) {
      watched.set(key, stop);
      void watching[0].finally(() => watched.delete(key)).then(() => wakeSurely(host, runId));
    }
    return { position, waiting: { forMs: forMs === Infinity ? undefined : Math.min(forMs, LONGEST_TIMER_MS) } };
  } finally {
    if (watched.get(key) !== stop) stop.abort();
  }
}

/** What was awaited comes before any time limit, and an earlier limit before a later one. -1 if none is over. */
async function indexOfOver(untils: Until[]): Promise<number> {
  const met = await Promise.all(untils.map(async ({ isMet }) => isMet?.().catch(() => true)));
  if (met.includes(true)) return met.indexOf(true);
  const times = untils.map(({ timeMs }) => timeMs ?? Infinity);
  return Math.min(...times) <= Date.now() ? times.indexOf(Math.min(...times)) : -1;
}

/** Resolves once one of the waits is over, or the run has moved on. */
async function watch(
  { store, notifications }: StepHost,
  { position: { run, step }, untils, signal }: { position: Position; untils: Until[]; signal: AbortSignal },
): Promise<void> {
  using changes = await notifications.subscribe(run.id, ...untils.flatMap(({ topics = [] }) => topics));
  for (; !signal.aborted; await changes.changed()) {
    for (const { isMet } of untils) if (await isMet?.()) return;
    if ((await readHeads(store, [run.id]))[0]?.head !== step.seq) return;
  }
}

/** Has the run look at its waits again. One whose workflow has closed has none. */
export async function wake({ temporal }: StepHost, runId: string): Promise<void> {
  await temporal.workflow.getHandle(runId).signal(READY_SIGNAL).catch(unless(WorkflowNotFoundError));
}

async function wakeSurely(host: StepHost, runId: string): Promise<void> {
  for (;;) {
    try {
      return await wake(host, runId);
    } catch (error) {
      host.log.warn({ err: error, run: runId }, "a run could not be woken, and will be tried again");
      await setTimeout(LINGER_MS);
    }
  }
}
