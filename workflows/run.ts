import {
  allHandlersFinished,
  ApplicationFailure,
  CancellationScope,
  condition,
  continueAsNew,
} from "@temporalio/workflow";
import { defineUpdate, setHandler, workflowInfo } from "@temporalio/workflow";
import { Branches, FORK_UPDATE, type Head, RunInput } from "../core/protocol.ts";
import { type EndStatus, hasEnded } from "../core/state.ts";
import { activities } from "./activities.ts";
import { startBranches } from "./fork.ts";
import { Steering } from "./steering.ts";

/**
 * A run. Its id is the workflow's, and its state is its head in the store: each activity takes one step and answers
 * with the new head, which says what comes next.
 */
export async function run(input: unknown): Promise<{ status: EndStatus; steps: number }> {
  const parsed = RunInput.safeParse(input ?? {});
  if (!parsed.success) throw ApplicationFailure.nonRetryable("Runs are started with Drover's CLI or SDK.");
  const steering = new Steering();
  setHandler(defineUpdate<void, [unknown]>(FORK_UPDATE), (branches) => startBranches(Branches.parse(branches)), {
    validator: (branches) => void Branches.parse(branches),
  });
  // Temporal's own Cancel button. The run must still record its end, so all that follows is shielded from it.
  CancellationScope.current().cancelRequested.catch(() => steering.intervene({ type: "cancel" }));

  return CancellationScope.nonCancellable(async () => {
    if (parsed.data.head) steering.advance(parsed.data.head);
    else await steering.reload();
    for (;;) {
      await condition(() => steering.isSettled);
      const { head } = steering;
      if (head === undefined || !steering.isSettled) continue;
      const isClosing = hasEnded(head.status) || workflowInfo().continueAsNewSuggested;
      if (isClosing && !allHandlersFinished()) await condition(allHandlersFinished);
      else if (hasEnded(head.status)) return { status: head.status, steps: head.seq };
      else if (isClosing) await continueAsNew<typeof run>({ head });
      else if (head.status === "paused") await condition(() => steering.head !== head);
      else if (head.blocked !== undefined) await steering.intervene({ type: "pause", reason: head.blocked });
      else await takeStep(steering, head);
    }
  });
}

/** Runs the next effect, until it is done or someone moves the head past it. */
async function takeStep(steering: Steering, head: Head): Promise<void> {
  const scope = new CancellationScope();
  const request = { runId: workflowInfo().workflowId, seq: head.seq };
  const effect = scope.run(() => activities(head.next.summary)[head.next.type](request));
  steering.isBusy = true;
  try {
    const next = await Promise.race([effect, condition(() => steering.head !== head)]);
    if (next) steering.advance(next);
    else scope.cancel();
  } finally {
    steering.isBusy = false;
  }
}
