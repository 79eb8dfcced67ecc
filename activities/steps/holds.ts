import { type Decision, type Hold, holdDeadline } from "../../core/hold.ts";
import { oneLine } from "../../core/text.ts";
import { describeIntent, type ToolIntent } from "../../core/tools.ts";
import type { Draft } from "../../store/draft.ts";
import type { Run } from "../../store/runs.ts";
import type { Attempt } from "./attempt.ts";

export async function holdOf(
  draft: Draft,
  run: Run,
  { reason, intent, target }: { reason: Hold["reason"]; intent: ToolIntent; target?: string },
): Promise<Hold> {
  return {
    id: `${run.id.slice(0, 8)}.${draft.seq}`,
    reason,
    intent: await draft.batch.putJson(intent),
    summary: oneLine(target === undefined ? describeIntent(intent) : `${describeIntent(intent)} → ${target}`, 200),
    seq: draft.seq,
    deadline: holdDeadline(draft.state.limits),
  };
}

/** A decision counts only for the very intent that was held. */
export async function decisionFor({ position, draft }: Attempt, intent: ToolIntent): Promise<Decision | undefined> {
  const { decision } = position.state;
  return decision && decision.intent === (await draft.batch.hashOfJson(intent)) ? decision : undefined;
}
