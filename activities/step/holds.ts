import { type Decision, type Hold, holdDeadline } from "../../core/run/hold.ts";
import { describeIntent, type ToolIntent } from "../../core/run/tool-call.ts";
import { oneLine } from "../../core/text.ts";
import type { Draft } from "../../store/trace/draft.ts";
import type { Run } from "../../store/trace/runs.ts";
import type { Attempt } from "./context.ts";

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
