import { z } from "zod";
import { Hash } from "./json.ts";
import { LimitChanges } from "./limits.ts";
import { RunStatus } from "./state.ts";

// What passes through Temporal. Its port has no login, so all of this only names things that are in the store.

/** All that the workflow knows of a run. The store has the last word: a stale or forged head does nothing. */
export const Head = z.object({
  seq: z.number(),
  hash: Hash,
  status: RunStatus,
  next: z.object({ type: z.enum(["setup", "baseline", "model", "tool", "verify"]), summary: z.string() }),
  /** Why the run must pause before that effect. */
  blocked: z.string().optional(),
});
export type Head = z.infer<typeof Head>;

/** Asks for the effect that follows step `seq`. */
export interface EffectRequest {
  runId: string;
  seq: number;
}

/** Someone stepping in. Each becomes a step of the trace. */
export const Intervention = z.discriminatedUnion("type", [
  z.object({ type: z.literal("pause"), reason: z.string().max(1000).optional() }),
  z.object({ type: z.literal("resume"), limits: LimitChanges.optional() }),
  z.object({ type: z.literal("cancel") }),
  z.object({ type: z.literal("revert"), to: z.int().nonnegative() }),
]);
export type Intervention = z.infer<typeof Intervention>;

export interface InterventionResult {
  head: Head;
  /** Why nothing was done. */
  refusal?: string;
}

export const RunInput = z.object({
  /** Saves the first activity, where the caller has just written the head. */
  head: Head.optional(),
});
export type RunInput = z.infer<typeof RunInput>;

/** Runs that are in the store and need their child workflows. */
export const Branches = z.array(z.object({ runId: z.string(), head: Head })).max(1000);
export type Branches = z.infer<typeof Branches>;

export const INTERVENE_UPDATE = "intervene";
export const FORK_UPDATE = "fork";
/** Tells the workflow that a client has moved the head. */
export const WAKE_SIGNAL = "wake";

export function taskQueueOf(storeId: string): string {
  return `drover-${storeId}`;
}

export function workflowOptions(storeId: string, workflowId: string): { workflowId: string; taskQueue: string } {
  return { workflowId, taskQueue: taskQueueOf(storeId) };
}

/** How a replay learns which steps the workflow went through. */
export type TraceSinks = { trace: { reached: (seq: number, hash: Hash) => void } };
