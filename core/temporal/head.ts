import { z } from "zod";
import { Hash } from "../json.ts";
import { Hold } from "../run/hold.ts";
import { blockedBy } from "../run/machine.ts";
import { publicSummary } from "../run/privacy.ts";
import { type RunState, RunStatus, statusOf } from "../run/state.ts";
import { hasEnded } from "../run/status.ts";
import { EffectKind, type StepRecord } from "../run/step.ts";
import type { Story } from "./details.ts";

/** All that the workflow knows of a run. The store has the last word: a stale or forged head does nothing. */
export const Head = z.object({
  seq: z.number(),
  hash: Hash,
  status: RunStatus,
  next: z.discriminatedUnion("type", [
    z.object({ type: EffectKind.exclude(["compact"]), summary: z.string(), isWaiting: z.literal(true).optional() }),
    z.object({
      type: z.literal("code"),
      code: Hash,
      export: z.string(),
      journal: Hash,
      isCounterfactual: z.boolean(),
      /** The key under which the codec stores what a sealed run asks for. */
      keyId: z.string().optional(),
    }),
  ]),
  /** Why the run must pause before that effect. */
  blocked: z.string().optional(),
  hold: Hold.pick({ id: true, summary: true, deadline: true }).optional(),
  /** Runs that must not outlive this one, which has ended. */
  orphans: z.array(z.string()).optional(),
  story: z.custom<Story>().optional(),
  /** The worker that took the last step and should take the next, if there are several. */
  worker: z.string().optional(),
});
export type Head = z.infer<typeof Head>;

export function headOf({ step, state }: { step: StepRecord; state: RunState }): Head {
  const { hold, children } = state;
  const status = statusOf(state);
  return {
    seq: step.seq,
    hash: step.hash,
    status,
    next: effectDue(state),
    blocked: blockedBy(state),
    hold: hold ? { id: hold.id, summary: publicSummary(state, hold.summary), deadline: hold.deadline } : undefined,
    orphans: hasEnded(status) && children.length > 0 ? children : undefined,
  };
}

export function effectDue({ undo: [undone], next, journal, seal }: RunState): Head["next"] {
  if (undone !== undefined) return { type: "compensate", summary: `undo step ${undone}` };
  if (next.type !== "code") {
    const isWaiting = "isWaiting" in next ? next.isWaiting : undefined;
    return { type: next.type, summary: publicSummary({ seal }, next.summary), isWaiting };
  }
  if (journal === null) throw new Error("A task written as code has lost its journal.");
  return {
    type: "code",
    code: next.code,
    export: next.export,
    journal,
    isCounterfactual: next.isCounterfactual,
    keyId: seal?.keyId,
  };
}
