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
import { FORK_UPDATE, OFFER_SIGNAL } from "../core/temporal/names.ts";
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
  const offers = { count: 0 };
  setHandler(defineSignal(OFFER_SIGNAL), () => {
    offers.count++;
  });
  // Temporal's own Cancel button. The run must still record its end, so all that follows is shielded from it.
  CancellationScope.current().cancelRequested.catch(() => steering.intervene({ type: "cancel" }));

  return CancellationScope.nonCancellable(async () => {
    if (steering.head === undefined) await steering.reload();
    for (let buried: Head | undefined; ;) {
      await condition(() => steering.isSettled);
      const { head } = steering;
      if (head === undefined) continue;
      if (head.orphans && head !== buried) await cancelAll((buried = head).orphans);
      if (head !== steering.head || !steering.isSettled) continue;
      const isClosing = hasEnded(head.status) || workflowInfo().continueAsNewSuggested;
      if (isClosing && !allHandlersFinished()) await condition(allHandlersFinished);
      else if (hasEnded(head.status)) return { status: head.status, steps: head.seq };
      else if (isClosing) await continueAsNew<typeof run>({ head: { ...head, worker: placement.worker } });
      else if (head.status !== "running") await rest(steering, head);
      else if (head.blocked !== undefined) await steering.intervene({ type: "pause", reason: head.blocked });
      else await takeStep(head, { steering, placement, code, offers });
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
  // Forks and refused updates fill the history without moving the head.
  const isOver = () => steering.head !== head || workflowInfo().continueAsNewSuggested;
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
  /** How many calls an MCP client has announced. */
  offers: { count: number };
}

/** Runs the next effect, until it is done or someone moves the head past it. */
async function takeStep(head: Head, { steering, placement, code, offers }: Parts): Promise<void> {
  const { next, seq } = head;
  const offered = offers.count;
  const scope = new CancellationScope();
  steering.isBusy = next.type === "code" || !next.isWaiting;
  const effect = scope.run(async () =>
    next.type === "code"
      ? (await code()).step(head, next, () => (steering.isBusy = false))
      : placement.step(next.summary, (on) =>
          on[next.type]({ runId: workflowInfo().workflowId, seq, isWaiting: next.isWaiting }),
        ),
  );
  try {
    const reached = await Promise.race([effect, condition(() => steering.head !== head)]);
    if (!reached) return scope.cancel();
    placement.prefer(reached.worker);
    steering.advance(reached, head);
    if (!("awaitsClient" in reached)) return;
    // No effect began, and none is asked for until the client calls.
    steering.isBusy = false;
    await condition(() => steering.head !== head || offers.count > offered || workflowInfo().continueAsNewSuggested);
  } finally {
    steering.isBusy = false;
  }
}

/** Those that have closed already cannot be signalled, and need not be. */
async function cancelAll(runIds: string[] = []): Promise<void> {
  await Promise.allSettled(runIds.map((id) => getExternalWorkflowHandle(id).signal("cancel")));
}
