import { z } from "zod";
import { Hash } from "../json.ts";
import { fields } from "../parse.ts";
import { Check } from "./check.ts";

export const PlanStep = fields({
  id: z.string().regex(/^\S(.{0,62}\S)?$/, "expected a short name on one line"),
  goal: z.string().min(1).max(2000),
  check: Check,
});
export type PlanStep = z.infer<typeof PlanStep>;

export const PlanSteps = z
  .array(PlanStep)
  .min(1, "a plan needs at least one step")
  .max(100)
  .refine((steps) => new Set(steps.map(({ id }) => id)).size === steps.length, "each step needs an id of its own");

/** What the gate knows of a run: the commitment, and the evidence that the runtime has collected. */
export const Ledger = z.object({
  plan: z.object({ root: Hash, steps: z.array(PlanStep), changesBehaviour: z.boolean().optional() }).nullable(),
  /** The agent tried to change files before it had a plan. */
  hasDiscardedWork: z.boolean().optional(),
  /** Steps of earlier plans that an amendment dropped or gave another check. */
  withdrawn: z.array(PlanStep),
  /** The ids of the plan's steps whose check has been run, whatever came of it. */
  proved: z.array(z.string()),
  /** The newest evidence for each check on each tree, under the hash of both. */
  evidence: z.record(Hash, Hash),
  /** The keys of `evidence` whose check has both passed and failed. */
  flaky: z.array(Hash),
  /** The last evidence of each check that acted on the outside world, under the check's hash. */
  actions: z.record(Hash, Hash),
  /** When the caches in the starting files were last written. */
  builtAtMs: z.number().optional(),
  /** The output of the last claim, which becomes the run's if the owner accepts that claim. */
  output: Hash.optional(),
});
export type Ledger = z.infer<typeof Ledger>;

export const EMPTY_LEDGER: Ledger = { plan: null, withdrawn: [], proved: [], evidence: {}, flaky: [], actions: {} };

/** A step keeps its proof only if it keeps its check. */
export function amend(ledger: Ledger, plan: NonNullable<Ledger["plan"]>): Ledger {
  const isKept = (old: PlanStep) =>
    plan.steps.some(({ id, check }) => id === old.id && JSON.stringify(check) === JSON.stringify(old.check));
  const dropped = (ledger.plan?.steps ?? []).filter((step) => !isKept(step));
  return {
    ...ledger,
    plan,
    withdrawn: [...ledger.withdrawn.filter((step) => !isKept(step)), ...dropped],
    proved: ledger.proved.filter((id) => !dropped.some((step) => step.id === id)),
  };
}

/** Leaves and inner nodes are hashed apart, as in RFC 6962, so that one cannot pass for the other. */
export function merkleRoot(steps: PlanStep[], digest: (value: unknown) => Hash): Hash {
  if (steps.length <= 1) return digest({ leaf: steps[0] });
  const split = 2 ** Math.ceil(Math.log2(steps.length) - 1);
  return digest({ left: merkleRoot(steps.slice(0, split), digest), right: merkleRoot(steps.slice(split), digest) });
}
