import { z } from "zod";
import { Hash } from "../json.ts";
import { Hold } from "../run/hold.ts";
import { due } from "../run/machine.ts";
import { privacyOf } from "../run/privacy.ts";
import { type RunState, RunStatus } from "../run/state.ts";
import { hasEnded } from "../run/status.ts";
import { EffectKind, type StepRecord } from "../run/step.ts";
import type { RunDetails } from "./details.ts";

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
  story: z.custom<RunDetails>().optional(),
  /** The worker that took the last step and should take the next, if there are several. */
  worker: z.string().optional(),
});
export type Head = z.infer<typeof Head>;

export function headOf({ step: { seq, hash }, state }: { step: StepRecord; state: RunState }): Head {
  const { hold, children } = state;
  const { status, blocked } = due(state);
  return {
    seq,
    hash,
    status,
    next: nextOf(state),
    blocked,
    hold: hold ? { id: hold.id, summary: privacyOf(state).summary(hold.summary), deadline: hold.deadline } : undefined,
    orphans: hasEnded(status) && children.length > 0 ? [...children] : undefined,
  };
}

function nextOf(state: RunState): Head["next"] {
  const { undo, next, journal } = state;
  const privacy = privacyOf(state);
  if (due(state).effect === "compensate") return { type: "compensate", summary: `undo step ${undo[0]}` };
  if (next.type !== "code") {
    const isWaiting = "isWaiting" in next ? next.isWaiting : undefined;
    return { type: next.type, summary: privacy.summary(next.summary), isWaiting };
  }
  if (journal === null) throw new Error("A task written as code has lost its journal.");
  const { code, isCounterfactual } = next;
  return { type: "code", code, export: next.export, journal, isCounterfactual, keyId: privacy.keyId };
}
