import { z } from "zod";
import { Hash, someString } from "../json.ts";
import type { Limits } from "../task/limits.ts";
import type { HoldRule, Task } from "../task/task.ts";
import { durationMs } from "../units.ts";
import { COMMIT_PLAN, type ToolIntent } from "./tool-call.ts";

const DEFAULT_HOLD_TIMEOUT = "7d";

export const Hold = z.object({
  /** Never used twice, so a late or repeated answer cannot release a later intent. It ends in the step that made it. */
  id: z.string(),
  /** A `diff` hold comes after its effect, and the others before. A `repeat` is of a call that a move has crossed. A `question` takes an answer in place of an approval. */
  reason: z.enum(["rule", "irreversible", "repeat", "diff", "question"]),
  intent: Hash,
  summary: z.string(),
  /** The step that first made the hold: for a `diff`, the one to review. */
  seq: z.number(),
  deadline: z.string(),
});
export type Hold = z.infer<typeof Hold>;

/** The answer to a hold, until the held effect takes it up. */
export const Decision = z.object({
  /** The intent that it answers. */
  intent: Hash,
  isApproved: z.boolean(),
  reason: z.string().optional(),
  /** The arguments that the approver put in place of the intent's own. */
  args: Hash.optional(),
  /** To a question. */
  answer: z.string().optional(),
});
export type Decision = z.infer<typeof Decision>;

/** The task's own rules and those of its supervisors. */
export function holdRules(
  task: { approve?: HoldRule[] },
  state: { rules: Readonly<Record<string, HoldRule[]>> },
): HoldRule[] {
  return [...(task.approve ?? []), ...Object.values(state.rules).flat()];
}

export function holdDeadline(limits: Limits, atMostMs = Infinity): string {
  return new Date(Date.now() + Math.min(durationMs(limits.hold ?? DEFAULT_HOLD_TIMEOUT), atMostMs)).toISOString();
}

export function isHeldBy(rules: HoldRule[], { tool, args }: ToolIntent): boolean {
  return rules.some((rule) =>
    typeof rule === "string"
      ? rule === "*" || rule === tool || (rule === "plan" && tool === COMMIT_PLAN)
      : (rule.tool ?? tool) === tool && someString(args, (text) => text.includes(rule.contains)),
  );
}

/** An approval lifts every rule for its intent. Whether any of these could be among them. A repeat or a question is always the owner's. */
export function wouldLift(
  rules: HoldRule[],
  { reason, intent, task }: { reason: Hold["reason"]; intent: ToolIntent; task: Task },
): boolean {
  if (reason === "repeat" || reason === "question") return true;
  if (reason === "diff") return rules.includes("diff");
  const couldBeIrreversible =
    reason === "irreversible" ||
    Boolean(task.grants?.network?.length) ||
    task.program?.tools.some(({ name, tier }) => name === intent.tool && tier === "irreversible") === true;
  return isHeldBy(rules, intent) || (rules.includes("irreversible") && couldBeIrreversible);
}
