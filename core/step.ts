import { z } from "zod";
import { Evidence } from "./check.ts";
import { Hash, Json } from "./json.ts";
import { LimitChanges } from "./limits.ts";
import { AssistantMessage, TokenUsage } from "./message.ts";
import { ToolIntent, ToolOutcome } from "./tools.ts";
import { Verdict } from "./verdict.ts";

const Nothing = z.object({});
const Reason = z.object({ reason: z.string() });
const LeftOut = z.array(z.object({ path: z.string(), reason: z.string() }));

function kind<Kind extends string, Intent extends z.ZodType, Outcome extends z.ZodType>(
  name: Kind,
  intent: Intent,
  outcome: Outcome,
) {
  return z.object({ kind: z.literal(name), intent, outcome });
}

/** What a step set out to do, and what came of it. */
export const StepContent = z.discriminatedUnion("kind", [
  kind("start", z.object({ prompt: z.string(), input: Json.optional() }), z.object({ leftOut: LeftOut })),
  kind("setup", ToolIntent, ToolOutcome),
  kind("baseline", Nothing, z.object({ evidence: z.array(Evidence) })),
  kind(
    "model",
    z.object({ model: z.string(), transcript: Hash.nullable() }),
    z.object({ message: AssistantMessage, usage: TokenUsage, stop: z.string() }),
  ),
  kind("tool", ToolIntent, ToolOutcome),
  kind("verify", ToolIntent, ToolOutcome.extend({ verdict: Verdict.optional() })),
  kind("pause", Reason, Nothing),
  kind("resume", z.object({ limits: LimitChanges.optional() }), Nothing),
  kind("cancel", Nothing, Nothing),
  kind("fail", Reason, Nothing),
  kind(
    "fork",
    z.object({ run: z.string(), seq: z.number(), steer: z.string().optional(), model: z.string() }),
    z.object({ notes: z.array(z.string()) }),
  ),
  kind("revert", z.object({ to: z.number() }), z.object({ notes: z.array(z.string()) })),
  kind("continue", z.object({ prompt: z.string(), sync: z.boolean() }), z.object({ leftOut: LeftOut })),
]);
export type StepContent = z.infer<typeof StepContent>;
export type StepKind = StepContent["kind"];
export type ContentOf<Kind extends StepKind> = Extract<StepContent, { kind: Kind }>;

/** A link of the chain as it is stored. `hash` covers all the rest, through references, so content can be erased. */
export const StepRecord = z.object({
  seq: z.number(),
  hash: Hash,
  parent: Hash.nullable(),
  kind: z.string(),
  intent: Hash,
  outcome: Hash,
  tree: Hash,
  state: Hash,
});
export type StepRecord = z.infer<typeof StepRecord>;

/** A step with its content, as the SDK and `drover log` give it. */
export type Step = Pick<StepRecord, "seq" | "hash" | "parent" | "tree"> & { committedAt: string } & StepContent;
