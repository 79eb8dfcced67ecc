import { z } from "zod";
import { Evidence } from "../gate/check.ts";
import { Verdict } from "../gate/verdict.ts";
import { Hash, Json } from "../json.ts";
import { AssistantMessage } from "../model/message.ts";
import { MoreGrants } from "../sandbox/grants.ts";
import { LimitChanges, PricedUsage } from "../task/limits.ts";
import { HoldRule } from "../task/task.ts";
import { Hold } from "./hold.ts";
import { CrossedEffect } from "./revert.ts";
import { ToolIntent, ToolOutcome } from "./tool-call.ts";

const Nothing = z.object({});
const Reason = z.object({ reason: z.string() });
const By = z.object({ by: z.string().optional() });
const Notes = z.object({ notes: z.array(z.string()) });
/** How things stood before any compensation. 0.1.0 stored no `effects`. */
const Crossed = Notes.extend({ effects: z.array(CrossedEffect).optional() });
const Answer = z.object({ intent: z.string(), by: z.string() });
/** The hold that this step ended with no answer. */
const Withdrawn = z.object({ withdrawn: Hold.pick({ id: true, summary: true }).optional() });
const ModelIntent = z.object({ model: z.string(), transcript: Hash.nullable() });
const McpList = Notes.extend({ tools: z.array(z.string()) });
const LeftOut = z.array(z.object({ path: z.string(), reason: z.string() }));
const Subfolder = z.object({ workspace: z.string(), folder: z.string() });

/** How the worker that began a run confined it. */
export const Confinement = z.object({
  backend: z.string(),
  mechanisms: z.array(z.string()),
  landlockAbi: z.number().optional(),
});
export type Confinement = z.infer<typeof Confinement>;

function kind<Kind extends string, Intent extends z.ZodType, Outcome extends z.ZodType>(
  name: Kind,
  intent: Intent,
  outcome: Outcome,
) {
  return z.object({ kind: z.literal(name), intent, outcome });
}

/** What a step set out to do, and what came of it. */
export const StepContent = z.discriminatedUnion("kind", [
  kind(
    "start",
    z.object({ prompt: z.string(), input: Json.optional() }),
    z.object({ leftOut: LeftOut, startedIn: Subfolder.optional() }),
  ),
  kind("setup", ToolIntent, ToolOutcome),
  kind(
    "baseline",
    Nothing,
    z.object({
      evidence: z.array(Evidence),
      /** The run that collected the evidence, if this one has reused it. */
      reusedFrom: z.string().optional(),
      confinement: Confinement,
      mcp: McpList.optional(),
      notes: Notes.shape.notes.optional(),
    }),
  ),
  kind(
    "model",
    ModelIntent,
    z.object({ message: AssistantMessage, usage: PricedUsage, stop: z.string(), notes: Notes.shape.notes.optional() }),
  ),
  kind("change", Nothing, z.object({ files: z.number() })),
  kind("compact", ModelIntent, z.object({ notes: z.string(), usage: PricedUsage })),
  /** In place of a turn whose prompt did not fit. A compaction comes next. */
  kind("overflow", Reason, z.object({ windowTokens: z.number() })),
  kind("tool", ToolIntent, ToolOutcome),
  kind("verify", ToolIntent, ToolOutcome.extend({ verdict: Verdict.optional() })),
  /** One try at undoing step `seq` of `run`. The last to stop sub-tasks has `found` what they did since the revert. */
  kind(
    "compensate",
    ToolIntent.extend({ seq: z.number(), run: z.string().optional(), attempt: z.number().optional() }),
    ToolOutcome.extend({ found: z.array(CrossedEffect).optional(), notes: Notes.shape.notes.optional() }),
  ),
  kind("hold", ToolIntent, Hold.pick({ id: true, reason: true, summary: true })),
  kind("approve", Answer.extend({ args: Json.optional() }), Nothing),
  kind("deny", Answer.extend({ reason: z.string().optional() }), Nothing),
  kind("answer", Answer.extend({ text: z.string() }), Nothing),
  kind("rules", z.object({ by: z.string(), rules: z.array(HoldRule) }), Nothing),
  kind("steer", z.object({ text: z.string(), by: z.string().optional() }), Withdrawn),
  kind("grant", By.extend({ grants: MoreGrants }), z.object({ resumed: z.boolean() })),
  kind("ignored", z.object({ signal: z.string(), text: z.string().optional(), by: z.string().optional() }), Reason),
  kind("accept", z.object({ by: z.string(), paths: z.array(z.string()) }), z.object({ verdict: Verdict })),
  kind("diverge", z.object({ to: z.number() }), Crossed.extend({ savedSteps: z.number(), savedTokens: z.number() })),
  kind("pause", Reason.extend(By.shape), Nothing),
  kind("resume", By.extend({ limits: LimitChanges.optional() }), Nothing),
  /** `notes` name what a revert that it stopped has not undone. */
  kind("cancel", By, Withdrawn.extend({ notes: Notes.shape.notes.optional() })),
  kind("fail", Reason, Nothing),
  /** Never stored: it is how a step of the kind `was` reads once its key has been destroyed. */
  kind("erased", z.object({ was: z.string() }), Nothing),
  kind(
    "fork",
    z.object({
      run: z.string(),
      seq: z.number(),
      steer: z.string().optional(),
      model: z.string(),
      grants: MoreGrants.optional(),
    }),
    Notes,
  ),
  kind("revert", By.extend({ to: z.number() }), Crossed),
  kind(
    "continue",
    z.object({ prompt: z.string(), sync: z.boolean(), grants: MoreGrants.optional() }),
    z.object({ leftOut: LeftOut }),
  ),
]);
export type StepContent = z.infer<typeof StepContent>;
export type StepKind = StepContent["kind"];
export type ContentOf<Kind extends StepKind> = Extract<StepContent, { kind: Kind }>;

/** The steps that an activity performs, as against those by which someone steps in. */
export const EffectKind = z.enum(["setup", "baseline", "change", "model", "compact", "tool", "verify", "compensate"]);
export type EffectKind = z.infer<typeof EffectKind>;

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
