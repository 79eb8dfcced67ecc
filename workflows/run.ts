import {
  allHandlersFinished,
  ApplicationFailure,
  CancellationScope,
  condition,
  continueAsNew,
} from "@temporalio/workflow";
import { defineUpdate, getExternalWorkflowHandle, setHandler, workflowInfo } from "@temporalio/workflow";
import { Branches, FORK_UPDATE, type Head, RunInput } from "../core/protocol.ts";
import { type EndStatus, hasEnded } from "../core/state.ts";
import { activities } from "./activities.ts";
import { CodeDriver } from "./code/driver.ts";
import { startBranches } from "./fork.ts";
import { Steering } from "./steering.ts";

/**
 * A run. Its id is the workflow's, and its state is its head in the store: each activity takes one step and answers
 * with the new head, which says what comes next.
 */
export async function run(input: unknown): Promise<{ status: EndStatus; steps: number }> {
  const parsed = RunInput.safeParse(input ?? {});
  if (!parsed.success) throw ApplicationFailure.nonRetryable("Runs are started with Drover's CLI or SDK.");
  const steering = new Steering(parsed.data.head);
  const code = new CodeDriver();
  setHandler(defineUpdate<void, [unknown]>(FORK_UPDATE), (branches) => startBranches(Branches.parse(branches)), {
    validator: (branches) => void Branches.parse(branches),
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
      else if (isClosing) await continueAsNew<typeof run>({ head });
      else if (head.status !== "running") await rest(steering, head);
      else if (head.blocked !== undefined) await steering.intervene({ type: "pause", reason: head.blocked });
      else await takeStep(steering, head, code);
    }
  });
}

/** Waits for someone to step in. A hold that nobody answers in time is a denial. */
async function rest(steering: Steering, head: Head): Promise<void> {
  // Forks and refused updates fill the history without moving the head.
  const isOver = () => steering.head !== head || workflowInfo().continueAsNewSuggested;
  const { hold } = head;
  if (hold === undefined) return condition(isOver);
  if (await condition(isOver, Math.max(Date.parse(hold.deadline) - Date.now(), 1))) return;
  await steering.intervene({ type: "deny", intent: hold.id, by: "timeout", reason: "Nobody answered in time." });
}

/** Runs the next effect, until it is done or someone moves the head past it. */
async function takeStep(steering: Steering, head: Head, code: CodeDriver): Promise<void> {
  const { next, seq } = head;
  const scope = new CancellationScope();
  steering.isBusy = next.type === "code" || !next.isWaiting;
  const effect = scope.run(() =>
    next.type === "code"
      ? code.step(head, next, () => (steering.isBusy = false))
      : activities(next.summary)[next.type]({ runId: workflowInfo().workflowId, seq }),
  );
  try {
    const reached = await Promise.race([effect, condition(() => steering.head !== head)]);
    if (reached) steering.advance(reached, head);
    else scope.cancel();
  } finally {
    steering.isBusy = false;
  }
}

/** Those that have closed already cannot be signalled, and need not be. */
async function cancelAll(runIds: string[] = []): Promise<void> {
  await Promise.allSettled(runIds.map((id) => getExternalWorkflowHandle(id).signal("cancel")));
}
