import { z } from "zod";
import { Hash } from "../json.ts";

// A task's code that has been taken back makes its calls again, and reads no warning. So those that cannot be taken
// back are held.

/** A call that stands outside, though a fork or a revert has gone back over it. */
export const MadeCall = z.object({
  run: z.string(),
  seq: z.number(),
  /** Both are absent for a call that was still under way. */
  tool: z.string().optional(),
  intent: Hash.optional(),
  /** `asked`: the owner has answered for one call in its place. `repeated`: for this very call, with a yes. */
  answer: z.enum(["asked", "repeated"]).optional(),
});
export type MadeCall = z.infer<typeof MadeCall>;

/**
 * The call that this one would repeat. A time or a model's words change the arguments of what is the same deed, so
 * each made call also stands for one call of its tool with other arguments.
 */
export function repeatedBy(made: MadeCall[], call: { tool: string; intent: Hash }): MadeCall | undefined {
  return (
    made.find(({ intent, answer }) => intent === call.intent && answer !== "repeated") ??
    made.find(({ tool = call.tool, answer }) => tool === call.tool && answer === undefined)
  );
}

/** After a denial, code that tries the same call again is held again. */
export function afterAnswer(made: MadeCall[], call: { tool: string; intent: Hash }, isApproved: boolean): MadeCall[] {
  const repeated = repeatedBy(made, call);
  const isSame = repeated?.intent === call.intent;
  if (!isSame && !isApproved) return made;
  return made.map((each) =>
    each === repeated ? { ...each, answer: isSame && isApproved ? "repeated" : "asked" } : each,
  );
}

/** A sub-task starts with its parent's list, and what was answered there need not be asked again. */
export function withAnswers(ours: MadeCall[], theirs: MadeCall[]): MadeCall[] {
  const answers = new Map(theirs.map(({ run, seq, answer }) => [`${run}@${seq}`, answer]));
  return ours.map((each) =>
    each.answer === "repeated" ? each : { ...each, answer: answers.get(`${each.run}@${each.seq}`) ?? each.answer },
  );
}
