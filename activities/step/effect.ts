import type { Hold } from "../../core/run/hold.ts";
import type { ContentOf, EffectKind } from "../../core/run/step.ts";
import type { ToolIntent } from "../../core/run/tool-call.ts";
import type { Attempt } from "./context.ts";

/** One kind of effect. `intent` only reads. `act` changes the attempt's draft and workspace, and tells its `outside`. */
export interface Effect<Kind extends EffectKind> {
  kind: Kind;
  describe(intent: ContentOf<Kind>["intent"]): string;
  intent(attempt: Attempt): Promise<ContentOf<Kind>["intent"]>;
  act(attempt: Attempt, intent: ContentOf<Kind>["intent"]): Promise<ContentOf<Kind>["outcome"]>;
  /** The outcome of one that was cut short after it `reached` outside. Without it, the run pauses for its owner. */
  unknown?(attempt: Attempt, reached: string): Promise<ContentOf<Kind>["outcome"]>;
}

/** Thrown by an effect that has no outcome this time. Nothing of the attempt is kept. */
export class Setback extends Error {
  constructor(
    readonly response: "retry" | "pause" | "fail",
    reason: string,
    readonly retryAfterMs?: number,
  ) {
    super(reason);
  }
}

/** Thrown in place of an effect that must wait for approval. */
export class Held extends Error {
  constructor(
    readonly reason: Hold["reason"],
    readonly intent: ToolIntent,
    readonly target?: string,
  ) {
    super("The intent is held.");
  }
}
