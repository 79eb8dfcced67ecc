import { z } from "zod";
import { oneLine } from "../text.ts";

// What a revert has made of all that it went back over. Every report of one, to people and to models, is worded here.

/** An outside effect that a move has crossed. */
export const CrossedEffect = z.object({
  /** The run that took step `seq`: this one, an ancestor or a sub-task. */
  run: z.string(),
  seq: z.number(),
  summary: z.string(),
  /**
   * - `pending`: its compensation is still to run.
   * - `undone`: its compensation has succeeded.
   * - `not_undone`: its compensation has failed, or could not be run.
   * - `unknown`: its compensation was cut short, and may have taken effect.
   * - `stays`: it has no compensation, or is not this run's to take back.
   * - `undone_earlier`: the step that the run goes to relies on it, but an earlier revert has undone it.
   */
  status: z.enum(["pending", "undone", "not_undone", "unknown", "stays", "undone_earlier"]),
  reason: z.string().optional(),
});
export type CrossedEffect = z.infer<typeof CrossedEffect>;

export interface RevertReport {
  /** Whether every compensation that the revert called for has succeeded. */
  isComplete: boolean;
  effects: CrossedEffect[];
  /** The effects in words, and then what became of shared state and services. */
  notes: string[];
}

/** A compensation that is still to run. Without `run`, it is for a step of the run's own. */
export const Undo = z.object({ run: z.string().optional(), seq: z.number(), failures: z.number().optional() });
export type Undo = z.infer<typeof Undo>;

/** How often one revert calls a compensation that keeps failing. */
export const MAX_UNDO_TRIES = 4;

export function isLeft({ status }: CrossedEffect): boolean {
  return status === "pending" || status === "not_undone" || status === "unknown";
}

export function describeStepOf({ run, seq }: { run?: string; seq: number }): string {
  return run === undefined ? `step ${seq}` : `step ${seq} of run ${run}`;
}

const MAX_LISTED = 50;

const LABELS: Record<CrossedEffect["status"], string> = {
  not_undone: "Was not undone",
  unknown: "May or may not be undone",
  stays: "Happened outside and is not undone",
  pending: "To be undone by its compensation",
  undone: "Undone by its compensation",
  undone_earlier: "Was undone earlier and is not done again",
};

/** `selves` are the run and its ancestors, which number their steps alike. Any other run is named. */
export function describeEffects(effects: CrossedEffect[], selves: string[]): string[] {
  return Object.entries(LABELS).flatMap(([status, label]) => {
    const all = effects.filter((effect) => effect.status === status);
    const lines = all.slice(0, MAX_LISTED).map(({ run, seq, summary, reason }) => {
      const step = describeStepOf({ run: selves.includes(run) ? undefined : run, seq });
      return `${label}: ${step}, ${summary}${reason === undefined ? "" : `. ${reason}`}`;
    });
    return all.length > MAX_LISTED ? [...lines, `${label}: ${all.length - MAX_LISTED} more`] : lines;
  });
}

export function outsideEffectsPrompt(notes: string[]): string {
  const rule =
    "The files and this conversation were taken to another point, but the outside world was not. Repeat nothing blindly.";
  return [rule, ...notes.map((note) => `- ${note}`)].join("\n");
}

/** One try at a compensation, as its step has it. */
export interface UndoTry {
  intent: { run?: string; seq: number; attempt?: number };
  outcome: { text: string; isError: boolean; fate?: string; found?: CrossedEffect[] };
}

/** What the tries so far have made of the effects that a revert of run `runId` crossed. */
export function afterTries(planned: CrossedEffect[], tries: UndoTry[], runId: string): CrossedEffect[] {
  const effects = [...planned];
  const placeOf = (run: string, seq: number) =>
    effects.findIndex((effect) => effect.run === run && effect.seq === seq && isLeft(effect));
  for (const { intent, outcome } of tries) {
    const { run = runId, seq, attempt = 1 } = intent;
    const index = placeOf(run, seq);
    const effect = effects[index];
    const said = oneLine(outcome.text, 300);
    const reason = attempt > 1 && !outcome.fate ? `Its compensation failed ${attempt} times: ${said}` : said;
    const status = outcome.fate === "unknown" ? "unknown" : outcome.isError ? "not_undone" : "undone";
    if (effect) effects[index] = { run, seq, summary: effect.summary, status, ...(outcome.isError && { reason }) };
    for (const found of outcome.found ?? []) {
      const place = found.status === "undone" ? placeOf(found.run, found.seq) : -1;
      effects[place < 0 ? effects.length : place] = found;
    }
  }
  return effects;
}

/** For a revert that has no compensation left to run. */
export function closed(effects: CrossedEffect[]): CrossedEffect[] {
  const reason = "The revert was stopped before its compensation ran.";
  return effects.map((effect) => (effect.status === "pending" ? { ...effect, status: "not_undone", reason } : effect));
}
