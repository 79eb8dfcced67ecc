import { z } from "zod";
import { Hold, HoldRule } from "./hold.ts";
import { Hash, Json } from "./json.ts";
import { LimitChanges } from "./limits.ts";
import { RunStatus } from "./state.ts";
import { EffectKind } from "./step.ts";
import type { Story } from "./story.ts";

// What passes through Temporal. Its port has no login, so all of this only names things that are in the store.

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

/** Asks for the effect that follows step `seq`. */
export interface EffectRequest {
  runId: string;
  seq: number;
}

/** Content that workflow code has or needs. In the history, the codec makes it a reference into the store. */
export type Content<Value> = { content: Value };

/** How an activity hands such content to the workflow without reading it. `last` is only a journal's last link. */
export interface Reference {
  stored: { kind: "json" | "program" | "journal" | "last"; hash: Hash };
}

export interface Link<Item> {
  hash: Hash;
  previous: Hash | null;
  item: Item;
}

const MAX_MESSAGE_LENGTH = 100_000;
const Message = z.string().regex(/\S/, "must not be empty").max(MAX_MESSAGE_LENGTH);
const Name = z.string().min(1).max(200);
const by = Name.optional();
/** `intent` is the id of the hold. */
const answer = { intent: Name, by: Name };

/** Someone stepping in. Each becomes a step of the trace. */
export const Intervention = z.discriminatedUnion("type", [
  z.object({ type: z.literal("pause"), reason: z.string().max(1000).optional(), by }),
  z.object({ type: z.literal("resume"), limits: LimitChanges.optional(), by }),
  z.object({ type: z.literal("cancel"), by }),
  z.object({ type: z.literal("revert"), to: z.int().nonnegative(), by }),
  z.object({ type: z.literal("steer"), text: Message, interrupt: z.boolean().optional(), by }),
  z.object({ type: z.literal("approve"), ...answer, args: Json.optional() }),
  z.object({ type: z.literal("deny"), ...answer, reason: Message.optional() }),
  /** `request` names what the owner has put in the store. */
  z.object({ type: z.literal("grant"), request: z.uuid(), by }),
  z.object({ type: z.literal("rules"), by: Name, rules: z.array(HoldRule).max(100) }),
  z.object({ type: z.literal("ignored"), signal: Name, reason: z.string().max(1000) }),
]);
export type Intervention = z.infer<typeof Intervention>;

export interface InterventionResult {
  head: Head;
  /** The step that it became. */
  seq?: number;
  /** Why nothing was done. */
  refusal?: string;
}

/** Runs that are in the store and need their child workflows. A `head` saves a workflow its first activity. */
export type Branches = { runId: string; head?: Head }[];

/** How a replay learns which steps the workflow went through. */
export type TraceSinks = { trace: { reached: (seq: number, hash: Hash) => void } };
