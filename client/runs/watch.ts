import { setTimeout } from "node:timers/promises";
import { z } from "zod";
import { UsageError } from "../../core/errors.ts";
import type { RunProgress } from "../../core/inspection.ts";
import { statusOf } from "../../core/run/machine.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import { describeStepOf } from "../../core/run/revert.ts";
import type { RunInfo } from "../../core/run/run.ts";
import type { RunStatus } from "../../core/run/state.ts";
import { hasEnded } from "../../core/run/status.ts";
import type { Step } from "../../core/run/step.ts";
import { oneLine } from "../../core/text.ts";
import { ANY_RUN } from "../../store/notifications.ts";
import type { Store } from "../../store/store.ts";
import { FIRST_CURSOR, latestCursor, readEvents, type RunEvent } from "../../store/trace/events.ts";
import { readFailure } from "../../store/trace/intents.ts";
import { isSettledAt } from "../../store/trace/queue.ts";
import { describeRuns } from "../../store/trace/run-info.ts";
import type { Run } from "../../store/trace/runs.ts";
import { headPosition, type Position, readSteps } from "../../store/trace/steps.ts";
import { findQueue } from "../../store/workers.ts";
import type { ClientContext } from "../context.ts";

export interface StepsOptions {
  /** The first step to give. Default: 0. */
  from?: number;
  /** Where to stop: at today's head, when the run pauses or ends (the default), or only when it ends. */
  until?: "now" | "stopped" | "ended";
  /** Told what the run is doing each time that the reader has caught up, and why it is being retried, if it is. */
  onWaiting?: (activity: RunProgress) => void;
  /** Ends the iteration within a second, with no error. The run goes on. */
  signal?: AbortSignal;
}

/** Outcomes can be a megabyte each. */
const PAGE = 100;

export function watchSteps(context: ClientContext, run: Run, options: StepsOptions): AsyncGenerator<Step> {
  return untilAborted(stepsOf(context, run, options), options.signal);
}

/** An abort is no error, also when it ends a wait for Postgres. */
async function* untilAborted<Item>(items: AsyncGenerator<Item>, signal?: AbortSignal): AsyncGenerator<Item> {
  try {
    yield* items;
  } catch (error) {
    if (!signal?.aborted || error !== signal.reason) throw error;
  }
}

async function* stepsOf(context: ClientContext, run: Run, options: StepsOptions): AsyncGenerator<Step> {
  const { store } = context;
  const { from = 0, until = "stopped", onWaiting, signal } = options;
  const isOver = (status: RunStatus) =>
    until === "now" || hasEnded(status) || (until === "stopped" && status === "paused");
  const read = <Result>(work: () => Promise<Result>) =>
    until === "now" ? context.read(work) : context.persist(work, signal);
  using changes = until === "now" ? undefined : await context.follow(run.id);
  for (let next = from; !signal?.aborted; await changes?.changed()) {
    const head = await read(() => headPosition(store, run));
    while (next <= head.step.seq) {
      const last = Math.min(next + PAGE - 1, head.step.seq);
      yield* await read(() => readSteps(store, run, next, last));
      next = last + 1;
    }
    // What is queued follows at once, and may be a `resume`.
    if (isOver(statusOf(head.state)) && (until === "now" || (await read(() => isSettledAt(store, head))))) return;
    onWaiting?.(await read(() => progressAt(store, head)));
  }
}

/** The head, for whoever adds a step to an ended run. What was queued at its end becomes steps first. */
export async function settledHead(context: ClientContext, run: Run): Promise<Position> {
  const head = await headPosition(context.store, run);
  if (head.state.ending === null || (await isSettledAt(context.store, head))) return head;
  await watchSteps(context, run, { from: Infinity }).next();
  return headPosition(context.store, run);
}

export async function progressAt(store: Store, head: Position): Promise<RunProgress> {
  const { hold, next, undo } = head.state;
  const status = statusOf(head.state);
  const stuck =
    status === "running" ? ((await missingWorker(store, head)) ?? (await pausedChild(store, head))) : undefined;
  const summary =
    status === "running"
      ? (stuck ?? (undo[0] ? `undo ${describeStepOf(undo[0])}` : next.summary))
      : hold
        ? `waiting for ${hold.reason === "question" ? "an answer to" : "approval of"} ${hold.id}`
        : status;
  const shown = { summary, setback: await readFailure(store, head) };
  return { ...privacyOf(head.state).mask(shown), holdId: hold?.id };
}

async function missingWorker(store: Store, { run }: Position): Promise<string | undefined> {
  const { isServed, problem } = await findQueue(store, run.id);
  return isServed ? undefined : (problem ?? "waiting for a worker");
}

/** A run that waits for a child would otherwise seem to hang, as when the child has used up their budget. */
async function pausedChild(store: Store, { state: { children } }: Position): Promise<string | undefined> {
  if (children.length === 0) return undefined;
  const sql = "select id from drover.runs where id = any($1) and status = 'paused' limit 1";
  const [id] = await store.database.column(z.string(), sql, [children]);
  const [child] = id ? await describeRuns(store, { id }) : [];
  return child && oneLine(`run ${child.id.slice(0, 8)} is paused: ${child.summary ?? ""}`, 200);
}

export interface EventsOptions {
  /** The `cursor` of the last event that was handled, or "start" for all that the store holds. Default: from now on. */
  after?: string;
  /** Ends the iteration within a second, with no error. */
  signal?: AbortSignal;
}

export function watchEvents(context: ClientContext, options: EventsOptions): AsyncGenerator<RunEvent> {
  return untilAborted(eventsOf(context, options), options.signal);
}

async function* eventsOf(context: ClientContext, { after, signal }: EventsOptions): AsyncGenerator<RunEvent> {
  const { store } = context;
  let cursor = after === "start" ? FIRST_CURSOR : (after ?? (await context.persist(() => latestCursor(store), signal)));
  using changes = await context.follow(ANY_RUN);
  for (let delayMs = 1; !signal?.aborted;) {
    const { events, isMoreDue } = await context.persist(() => readEvents(store, cursor), signal);
    yield* events;
    cursor = events.at(-1)?.cursor ?? cursor;
    if (events.length > 0) delayMs = 1;
    // The transaction that holds them back may be one that notifies nobody.
    if (isMoreDue) await setTimeout((delayMs = Math.min(delayMs * 2, 200)));
    else await changes.changed();
  }
}

export async function infoOf(context: ClientContext, id: string): Promise<RunInfo> {
  const [info] = await context.read(() => describeRuns(context.store, { id }));
  if (info === undefined) throw new UsageError(`Run ${id} is no longer in the store.`);
  return info;
}
