import { z } from "zod";
import { Hash, Json } from "../json.ts";
import { MessageText, tryParse } from "../parse.ts";
import { ToolIntent } from "../run/tool-call.ts";
import { LimitChanges } from "../task/limits.ts";
import { HoldRule } from "../task/task.ts";
import type { Head } from "./head.ts";

// What passes through Temporal. Others may be able to use an outside one, so all of this only names things that are in the store.

/** Asks for the effect that follows step `seq`. */
export interface EffectRequest {
  runId: string;
  seq: number;
}

/** No step was taken, and none is asked for until a signal comes or `forMs` have passed. */
export interface Waiting {
  waiting?: { forMs?: number };
}

const AskedWait = z.object({ asked: ToolIntent, wait: z.object({ atMs: z.number(), overtakes: z.int() }) });

/** One call, or several of which one is to be answered: the first wait that is over, or else the `other`. */
export const Calls = z.union([z.object({ waits: z.array(AskedWait), other: ToolIntent.optional() }), ToolIntent]);
export type Calls = z.infer<typeof Calls>;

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
  z.object({ type: z.literal("steer"), text: MessageText, interrupt: z.boolean().optional(), by }),
  z.object({ type: z.literal("approve"), ...answer, args: Json.optional() }),
  z.object({ type: z.literal("deny"), ...answer, reason: MessageText.optional() }),
  z.object({ type: z.literal("answer"), ...answer, text: MessageText }),
  /** `request` names what the owner has put in the store. */
  z.object({ type: z.literal("grant"), request: z.uuid(), by }),
  z.object({ type: z.literal("rules"), by: Name, rules: z.array(HoldRule).max(100) }),
  z.object({
    type: z.literal("ignored"),
    signal: Name,
    reason: z.string().max(1000),
    text: MessageText.optional(),
    by,
  }),
]);
export type Intervention = z.infer<typeof Intervention>;

export const parseIntervention = (input: unknown) => tryParse(Intervention, input);

export interface InterventionResult {
  head: Head;
  /** The step that it became. */
  seq?: number;
  /** Why nothing was done. */
  refusal?: string;
  /** It is in the store's queue, behind the running effect. */
  isQueued?: true;
}

/** Runs that are in the store and need their child workflows. A `head` saves a workflow its first activity. */
export type Branches = { runId: string; head?: Head }[];

/** How a replay learns which steps the workflow went through. */
export type TraceSinks = { trace: { reached: (seq: number, hash: Hash) => void } };
