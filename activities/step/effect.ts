import { type Hold, holdDeadline } from "../../core/run/hold.ts";
import type { ContentOf, EffectKind } from "../../core/run/step.ts";
import { describeIntent, type ToolIntent } from "../../core/run/tool-call.ts";
import { oneLine } from "../../core/text.ts";
import type { Draft } from "../../store/trace/draft.ts";
import type { Run } from "../../store/trace/runs.ts";
import type { StepContext } from "./context.ts";

/** One kind of effect. `intent` only reads. `act` works through the context, and emits what happened on its draft. */
export interface Effect<Kind extends EffectKind> {
  describe(intent: ContentOf<Kind>["intent"]): string;
  intent(context: StepContext): Promise<ContentOf<Kind>["intent"]>;
  act(context: StepContext, intent: ContentOf<Kind>["intent"]): Promise<ContentOf<Kind>["outcome"]>;
  /** Whether it ends a wait. That uses no active time. */
  isWait?(intent: ContentOf<Kind>["intent"]): boolean;
  /** The outcome of one that was cut short after it `reached` outside. Without it, the run pauses for its owner. */
  unknown?(context: StepContext, reached: string): Promise<ContentOf<Kind>["outcome"]>;
  /** The outcome of one that could not be done. Without it, the attempt is repeated, or the run pauses or fails. */
  failed?: (context: StepContext, reason: string) => Promise<ContentOf<Kind>["outcome"]>;
}

export type Effects = { [Kind in EffectKind]: Effect<Kind> };

/** Thrown by an effect that has no outcome this time. Nothing of the attempt is kept. */
export class StepFailure extends Error {
  constructor(
    readonly response: "retry" | "pause" | "fail",
    reason: string,
    readonly retryAfterMs?: number,
  ) {
    super(reason);
  }
}

/** A prompt does not fit its model's window. `windowTokens`, if the server has shown what it takes. */
export class Overflow extends StepFailure {
  constructor(
    reason: string,
    readonly windowTokens?: number,
  ) {
    super("pause", reason);
  }
}

/** Thrown in place of a turn that must wait for a compaction. */
export class WindowLearned extends Error {
  constructor(
    reason: string,
    readonly tokens: number,
  ) {
    super(reason);
  }
}

/** Thrown by a wait's tool if what ended the wait no longer holds. */
export class NotYet extends StepFailure {
  constructor() {
    super("retry", "What it waited for has changed again.");
  }
}

/** Thrown in place of an effect that must wait for approval. */
export class Held extends Error {
  constructor(
    readonly reason: Hold["reason"],
    readonly intent: ToolIntent,
    /** `target` is where it was about to connect. */
    readonly details: { target?: string; deadline?: string } = {},
  ) {
    super("The intent is held.");
  }
}

export async function holdOf(
  draft: Draft,
  run: Run,
  held: Pick<Held, "reason" | "intent"> & Partial<Held>,
): Promise<Hold> {
  const { reason, intent, details: { target, deadline = holdDeadline(draft.state.limits) } = {} } = held;
  return {
    id: `${run.id.slice(0, 8)}.${draft.seq}`,
    reason,
    intent: await draft.batch.putJson(intent),
    summary: oneLine(target === undefined ? describeIntent(intent) : `${describeIntent(intent)} → ${target}`, 200),
    seq: draft.seq,
    deadline,
  };
}
