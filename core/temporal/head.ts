import type { Hash } from "../json.ts";
import type { Hold } from "../run/hold.ts";
import { due, effectOf } from "../run/machine.ts";
import { privacyOf } from "../run/privacy.ts";
import { describeStepOf } from "../run/revert.ts";
import type { RunState, RunStatus } from "../run/state.ts";
import { hasEnded } from "../run/status.ts";
import type { EffectKind, StepRecord } from "../run/step.ts";
import type { RunDetails } from "./details.ts";

/** All that the workflow knows of a run. The store has the last word: a stale or forged head does nothing. */
export interface Head {
  seq: number;
  hash: Hash;
  status: RunStatus;
  next:
    | { type: Exclude<EffectKind, "compact">; summary: string; isWaiting?: true }
    /** `keyId` is the key under which the codec stores what a sealed run asks for. */
    | { type: "code"; code: Hash; export: string; journal: Hash; isCounterfactual: boolean; keyId?: string };
  /** Why the run must pause before that effect. */
  blocked?: string;
  hold?: Pick<Hold, "id" | "summary" | "deadline"> & { isQuestion?: true };
  /** Runs that must not outlive this one, which has ended. */
  orphans?: string[];
  story?: RunDetails;
  /** The worker that took the last step and should take the next, if there are several. */
  worker?: string;
}

export function headOf({ step: { seq, hash }, state }: { step: StepRecord; state: RunState }): Head {
  const { hold, children } = state;
  const { status, blocked } = due(state);
  return {
    seq,
    hash,
    status,
    next: nextOf(state),
    blocked,
    hold: hold
      ? {
          id: hold.id,
          summary: privacyOf(state).summary(hold.summary),
          deadline: hold.deadline,
          isQuestion: hold.reason === "question" || undefined,
        }
      : undefined,
    orphans: hasEnded(status) && children.length > 0 ? [...children] : undefined,
  };
}

function nextOf(state: RunState): Head["next"] {
  const { undo, next, journal } = state;
  const privacy = privacyOf(state);
  if (undo[0]) return { type: "compensate", summary: `undo ${describeStepOf(undo[0])}` };
  if (next.type !== "code") {
    const isWaiting = "isWaiting" in next ? next.isWaiting : undefined;
    return { type: effectOf(next), summary: privacy.summary(next.summary), isWaiting };
  }
  if (journal === null) throw new Error("A task written as code has lost its journal.");
  const { code, isCounterfactual } = next;
  return { type: "code", code, export: next.export, journal, isCounterfactual, keyId: privacy.keyId };
}
