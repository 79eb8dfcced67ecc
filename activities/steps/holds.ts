import { durationMs } from "../../core/duration.ts";
import { type Decision, DEFAULT_HOLD_TIMEOUT, type Hold, type HoldRule } from "../../core/hold.ts";
import { oneLine } from "../../core/text.ts";
import { describeIntent, type ToolIntent } from "../../core/tools.ts";
import { sha256 } from "../../store/blobs.ts";
import type { Draft } from "../../store/draft.ts";
import type { Run } from "../../store/runs.ts";
import type { Attempt } from "./attempt.ts";

/** The task's own rules and those of its supervisors. */
export async function rulesOf(draft: Draft): Promise<HoldRule[]> {
  return [...((await draft.task()).approve ?? []), ...Object.values(draft.state.rules).flat()];
}

export async function holdOf(
  draft: Draft,
  run: Run,
  { reason, intent, target }: { reason: Hold["reason"]; intent: ToolIntent; target?: string },
): Promise<Hold> {
  const timeoutMs = durationMs(draft.state.limits.hold ?? DEFAULT_HOLD_TIMEOUT);
  return {
    id: `${run.id.slice(0, 8)}.${draft.seq}`,
    reason,
    intent: await draft.batch.putJson(intent),
    summary: oneLine(target === undefined ? describeIntent(intent) : `${describeIntent(intent)} → ${target}`, 200),
    seq: draft.seq,
    deadline: new Date(Date.now() + timeoutMs).toISOString(),
  };
}

/** A decision counts only for the very intent that was held. */
export function decisionFor({ position }: Attempt, intent: ToolIntent): Decision | undefined {
  const { decision } = position.state;
  return decision?.intent === sha256(JSON.stringify(intent)) ? decision : undefined;
}
