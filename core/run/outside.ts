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

interface EffectsBetween {
  /** This run's own compensable effects, newest first. */
  toUndo: OutsideEffect[];
  /** For the user and the model alike. They name steps and never a run, so sibling branches get the same prompt. */
  notes: string[];
}

/**
 * What it means to go from a point with the effects `from` to one with the effects `to`. Only `undoer`'s own effects
 * are compensated: a branch must not take back what its parent still relies on.
 */
export function effectsBetween(from: OutsideEffect[], to: OutsideEffect[], undoer?: string): EffectsBetween {
  const keyOf = ({ runId, seq }: OutsideEffect) => `${runId}@${seq}`;
  const expected = new Set(to.filter(({ isUndone }) => !isUndone).map(keyOf));
  const crossed = from.filter((effect) => !effect.isUndone && !expected.has(keyOf(effect)));
  const isUndoable = ({ tier, runId }: OutsideEffect) => tier === "compensable" && runId === undoer;
  const toUndo = crossed.filter(isUndoable).reverse();
  const note = (label: string, effects: OutsideEffect[]) => [
    ...effects.slice(0, 50).map(({ seq, summary }) => `${label}: step ${seq}, ${summary}`),
    ...(effects.length > 50 ? [`${label}: ${effects.length - 50} more`] : []),
  ];
  return {
    toUndo,
    notes: [
      ...note(
        "Happened outside and is not undone",
        crossed.filter((effect) => !isUndoable(effect)),
      ),
      ...note("Undone by its compensation", toUndo),
      ...note(
        "Was undone earlier and is not done again",
        from.filter((effect) => effect.isUndone && expected.has(keyOf(effect))),
      ),
    ],
  };
}

export function outsideEffectsPrompt(notes: string[]): string {
  const rule =
    "The files and this conversation were taken to another point, but the outside world was not. Repeat nothing blindly.";
  return [rule, ...notes.map((note) => `- ${note}`)].join("\n");
}
