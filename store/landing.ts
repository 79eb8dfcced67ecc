import { holdDeadline, holdRules } from "../core/hold.ts";
import { callDueIn } from "../core/progress.ts";
import type { RunState } from "../core/state.ts";
import { oneLine } from "../core/text.ts";
import { Draft } from "./draft.ts";
import { actionsUnderWay } from "./intents.ts";
import type { Store } from "./store.ts";
import type { Position } from "./trace.ts";

// A fork or a revert lands in the middle of things, and must not become a way around what guarded them.

/** For a draft that has just been taken to a step whose state was `found`. */
export async function guardLanding(draft: Draft, found: RunState): Promise<void> {
  await dropCallsMade(draft);
  await holdForReviewAgain(draft, found);
}

/** A head whose list of outside effects also has the one that its next step is making now. */
export async function withActionUnderWay(store: Store, head: Position): Promise<Position> {
  const actions = await actionsUnderWay(store.database, head);
  if (actions.length === 0) return head;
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

/** The calls that are due would run before the model has read what they have already done. */
async function dropCallsMade(draft: Draft): Promise<void> {
  const due = callDueIn(draft.state);
  if (due === undefined) return;
  const made = (await draft.outside()).flatMap(({ call, isUndone }) => (call && !isUndone ? call : []));
  if (made.some(({ turn, index }) => turn === due.turn && index >= due.index))
    await draft.dropCalls("a call of this turn has already been made once, and reached outside. A note follows.");
}

/** An intent is held anew when it is next due. A step under review has run already, so its hold is made here. */
async function holdForReviewAgain(draft: Draft, { hold }: RunState): Promise<void> {
  if (hold?.reason !== "diff" || !holdRules(await draft.task(), draft.state).includes("diff")) return;
  draft.state.hold = { ...hold, id: `${hold.id}.${draft.seq}`, deadline: holdDeadline(draft.state.limits) };
}
