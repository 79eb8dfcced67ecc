import { z } from "zod";
import { Hash } from "../json.ts";
import type { Connection } from "../sandbox/hosts.ts";
import { Tier } from "../task/program.ts";
import { oneLine } from "../text.ts";

/** An effect that going back to earlier files does not take back. A run's list of them only grows. */
export const OutsideEffect = z.object({
  runId: z.string(),
  seq: z.number(),
  /** The model's call that it was, if it was one. */
  call: z.object({ turn: Hash, index: z.number() }).optional(),
  summary: z.string(),
  tier: z.enum(["compensable", "irreversible"]),
  isUndone: z.boolean(),
  /** It may or may not have happened. */
  isUnknown: z.literal(true).optional(),
  /** The runs that it started, if that is what it did. */
  starts: z.array(z.string()).optional(),
});
export type OutsideEffect = z.infer<typeof OutsideEffect>;

/** What an attempt did outside. It is durable before it happens. */
export const OutsideAction = z.object({ target: z.string().optional(), tier: Tier });
export type OutsideAction = z.infer<typeof OutsideAction>;

/** Those that may have changed something. */
export function actionsIn(reached: OutsideAction[]): OutsideAction[] {
  return reached.filter(({ tier }) => tier !== "reversible");
}

export function targetOf({ method, host, port, path = "" }: Connection): string {
  // Cut only between segments: half of a secret would no longer be recognised as one.
  const shown = path.length > 100 ? `${path.slice(0, path.lastIndexOf("/", 100) + 1)}…` : path;
  return oneLine(`${method && path ? `${method} ` : ""}${host}:${port}${shown}`, 500);
}

/** One step can both start runs and do something else. */
export function keyOf({ runId, seq, starts }: OutsideEffect): string {
  return `${runId}@${seq}${starts ? " start" : ""}`;
}

/** A revert past the step that started runs stops them. */
export function startOfRuns(ids: string[]): Pick<OutsideEffect, "summary" | "tier" | "starts"> {
  return { summary: `start ${ids.join(", ")}`, tier: "compensable", starts: ids };
}

/** Each effect once, in the order first met. It is undone if any of the lists says so. */
export function joinedEffects(...lists: OutsideEffect[][]): OutsideEffect[] {
  const joined = new Map<string, OutsideEffect>();
  for (const effect of lists.flat()) {
    const first = joined.get(keyOf(effect)) ?? effect;
    joined.set(keyOf(effect), { ...first, isUndone: first.isUndone || effect.isUndone });
  }
  return [...joined.values()];
}

/**
 * What it means to go from a point with the effects `from` to one with the effects `to`. Only what the `undoers` did is
 * compensated, newest first.
 */
export function effectsBetween(
  from: OutsideEffect[],
  to: OutsideEffect[],
  undoers: ReadonlySet<string> = new Set(),
): Record<"toUndo" | "staying" | "undoneEarlier", OutsideEffect[]> {
  const expected = new Set(to.filter(({ isUndone }) => !isUndone).map(keyOf));
  const crossed = from.filter((effect) => !effect.isUndone && !expected.has(keyOf(effect)));
  const isUndoable = ({ tier, runId }: OutsideEffect) => tier === "compensable" && undoers.has(runId);
  return {
    toUndo: crossed.filter(isUndoable).reverse(),
    staying: crossed.filter((effect) => !isUndoable(effect)),
    undoneEarlier: from.filter((effect) => effect.isUndone && expected.has(keyOf(effect))),
  };
}
