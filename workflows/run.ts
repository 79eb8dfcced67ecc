import {
  allHandlersFinished,
  CancellationScope,
  condition,
  continueAsNew,
  defineSignal,
  defineUpdate,
  getExternalWorkflowHandle,
  setHandler,
  workflowInfo,
} from "@temporalio/workflow";
import type { EndStatus } from "../core/run/state.ts";
import { hasEnded } from "../core/run/status.ts";
import type { Head } from "../core/temporal/head.ts";
import { FORK_UPDATE, OFFER_SIGNAL, READY_SIGNAL } from "../core/temporal/names.ts";
import type { Waiting } from "../core/temporal/protocol.ts";
import { Placement } from "./activities.ts";
import type { CodeDriver } from "./code/driver.ts";
import { fork } from "./fork.ts";
import { Steering } from "./steering.ts";

/**
 * A run. Its id is the workflow's, and its state is its head in the store: each activity takes one step and answers
 * with the new head, which says what comes next.
 */
export async function run(input: unknown): Promise<{ status: EndStatus; steps: number }> {
  const steering = new Steering(hintIn(input));
  const placement = new Placement();
  placement.prefer(headIn(input).worker);
  let driver: CodeDriver | undefined;
  const code = async () =>
    (driver ??= new (await import(/* webpackMode: "eager" */ "./code/driver.ts")).CodeDriver(placement));
  setHandler(defineUpdate<void, [unknown]>(FORK_UPDATE), fork);
  const news = { count: 0 };
  const count = () => {
    news.count++;
  };
  for (const name of [OFFER_SIGNAL, READY_SIGNAL]) setHandler(defineSignal(name), count);
  // Temporal's own Cancel button. The run must still record its end, so all that follows is shielded from it.
  CancellationScope.current().cancelRequested.catch(() => steering.intervene({ type: "cancel" }));

  return CancellationScope.nonCancellable(async () => {
    if (steering.head === undefined) await steering.reload();
    for (let orphansCancelledAt: Head | undefined; ;) {
      await condition(() => steering.isSettled);
      const { head } = steering;
      if (head === undefined) continue;
      if (head.orphans && head !== orphansCancelledAt) await cancelAll((orphansCancelledAt = head).orphans);
      if (head !== steering.head || !steering.isSettled) continue;
      const isClosing = hasEnded(head.status) || workflowInfo().continueAsNewSuggested;
      if (steering.hasQueue) await steering.takeQueue();
      else if (isClosing && !allHandlersFinished()) await condition(allHandlersFinished);
      else if (hasEnded(head.status)) return { status: head.status, steps: head.seq };
      else if (isClosing) await continueAsNew<typeof run>({ head: { ...head, worker: placement.worker } });
      else if (head.status !== "running") await rest(steering, head);
      else if (head.blocked !== undefined) await steering.intervene({ type: "pause", reason: head.blocked });
      else await takeStep(head, { steering, placement, code, news });
    }
  });
}

/**
 * Whoever has just written a run's head passes it, to save the first activity. Only the plainest kind is taken, which
 * needs no schema to check. For any other the store is asked.
 */
function hintIn(input: unknown): Head | undefined {
  const { seq, hash, status, next, blocked } = headIn(input);
  if (typeof seq !== "number" || typeof hash !== "string" || status !== "running" || blocked !== undefined)
    return undefined;
  const isPlain = next && next.type !== "code" && ["setup", "baseline", "model", "tool", "verify"].includes(next.type);
  return isPlain && typeof next.summary === "string" ? { seq, hash, status, next } : undefined;
}

function headIn(input: unknown): Partial<Head> {
  return Object((Object(input) as { head?: unknown }).head) as Partial<Head>;
}

/** Waits for someone to step in. A hold that nobody answers in time is a denial. */
async function rest(steering: Steering, head: Head): Promise<void> {
  const isOver = () => mustGoOn(steering, head);
  const { hold } = head;
  if (hold === undefined) return condition(isOver);
  const waitMs = Math.max(Date.parse(hold.deadline) - Date.now(), 1);
  if (await condition(isOver, waitMs, { summary: "wait for approval" })) return;
  await steering.intervene({ type: "deny", intent: hold.id, by: "timeout", reason: "Nobody answered in time." });
}

interface Parts {
  steering: Steering;
  placement: Placement;
  code: () => Promise<CodeDriver>;
  /** How many signals have said that an MCP client has called, or that a wait may be over. */
  news: { count: number };
}

/** Runs the next effect, until it is done or someone moves the head past it. */
async function takeStep(head: Head, { steering, placement, code, news }: Parts): Promise<void> {
  const { next, seq } = head;
  const seen = news.count;
  const scope = new CancellationScope();
  steering.wasBusy = next.type === "code" || !next.isWaiting;
  const effect = scope.run(async (): Promise<Head & Waiting> =>
    next.type === "code"
      ? (await code()).step(head, next, () => (steering.wasBusy = false))
      : placement.step(next.summary, (on) =>
          on[next.type]({ runId: workflowInfo().workflowId, seq, isWaiting: next.isWaiting }),
        ),
  );
  const reached = await Promise.race([effect, condition(() => steering.head !== head)]);
  steering.wasBusy = false;
  if (!reached) return scope.cancel();
  placement.prefer(reached.worker);
  steering.advance(reached, head);
  // 0.1.0 said `awaitsClient`.
  if (!reached.waiting && !("awaitsClient" in reached)) return;
  const isOver = () => mustGoOn(steering, head) || news.count > seen;
  const forMs = reached.waiting?.forMs;
  await (forMs === undefined ? condition(isOver) : condition(isOver, forMs, { summary: "wait" }));
}

/** Ends any wait. Forks and refused updates fill the history without moving the head. */
function mustGoOn(steering: Steering, head: Head): boolean {
  return steering.head !== head || steering.hasQueue || workflowInfo().continueAsNewSuggested;
}

/** Those that have closed already cannot be signalled, and need not be. */
async function cancelAll(runIds: string[] = []): Promise<void> {
  await Promise.allSettled(runIds.map((id) => getExternalWorkflowHandle(id).signal("cancel")));
}
