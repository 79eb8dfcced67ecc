import { z } from "zod";
import { Verdict } from "../gate/verdict.ts";
import { Hash } from "../json.ts";
import { Needs } from "../sandbox/obstacles.ts";
import { Seal, Shared } from "../shared-state.ts";
import { Limits, Usage } from "../task/limits.ts";
import { HoldRule, Service } from "../task/task.ts";
import { Budget } from "./budget.ts";
import { Decision, Hold } from "./hold.ts";
import { Undo } from "./revert.ts";
import { Confinement } from "./step.ts";
import { LearnedWindow } from "./window.ts";

export const EndStatus = z.enum([...Verdict.shape.status.options, "gave_up", "cancelled", "failed"]);
export type EndStatus = z.infer<typeof EndStatus>;

export const RunStatus = z.enum(["running", "paused", "waiting", ...EndStatus.options]);
export type RunStatus = z.infer<typeof RunStatus>;

/** Of a step that the sandbox has stopped, and that is due again. */
const STOPPED = {
  needs: Needs.optional(),
  /** The owner has resumed the run with no grant. */
  isWaived: z.literal(true).optional(),
};

/** The effect that a run takes next. `summary` is all of it that Temporal's history sees. */
export const NextEffect = z.discriminatedUnion("type", [
  z.object({ type: z.literal("setup"), summary: z.string(), index: z.number(), ...STOPPED }),
  z.object({ type: z.literal("baseline"), summary: z.string(), isCounterfactual: z.boolean().optional(), ...STOPPED }),
  z.object({ type: z.literal("model"), summary: z.string() }),
  /** With no agent: the owner's change is brought in, and then the gate judges it unasked. */
  z.object({ type: z.enum(["change", "judge"]), summary: z.string() }),
  /** Call number `index` of the stored message `turn`. A turn with no call has one all the same: a `finish`. */
  z.object({
    type: z.enum(["tool", "verify"]),
    summary: z.string(),
    turn: Hash,
    index: z.number(),
    isWaiting: z.literal(true).optional(),
  }),
  /** Whatever the task's function asks for next. `isCounterfactual`: it may ask for other things than its journal has. */
  z.object({
    type: z.literal("code"),
    summary: z.string(),
    code: Hash,
    export: z.string(),
    isCounterfactual: z.boolean(),
  }),
]);
export type NextEffect = z.infer<typeof NextEffect>;

export const Ending = z.object({
  status: EndStatus,
  /** The agent's last words, or the cause of a failure. */
  summary: z.string(),
  output: Hash.optional(),
});
export type Ending = z.infer<typeof Ending>;

/**
 * Everything about a run after one step, but for its files. It is small, and the same size however long the run is:
 * whatever grows is behind a hash. That is why a fork or a revert only has to copy it. moves.ts says what
 * becomes of each field then.
 */
export const RunState = z.object({
  task: Hash,
  transcript: Hash.nullable(),
  /** How much of the model's window that transcript fills, once it has had a turn. */
  contextTokens: z.number().nullable(),
  window: LearnedWindow.optional(),
  /** For a task written as code: the answers that its function has had. */
  journal: Hash.nullable(),
  /** Messages that wait for the model's next turn, or for the code to ask. */
  notices: z.array(z.string()),
  next: NextEffect,
  /** The user's files as they were last taken in: what `diff` and `apply` start from. */
  origin: z.object({ tree: Hash, seq: z.number(), excluded: Hash }),
  /** The tree that the gate compares with: the files after setup, or at the start of a follow-up. */
  baseline: Hash,
  ledger: Hash,
  /** Those that the agent started. */
  services: z.array(Service),
  rejections: z.number(),
  verdict: Hash.nullable(),
  ending: Ending.nullable(),
  /** The list of `McpTool`s, once the baseline has recorded it. */
  mcpTools: Hash.optional(),
  /** Only for a task that has `state`. */
  shared: Shared.optional(),
  /** Runs that this one started and has not joined. They are cancelled when it ends. */
  children: z.array(z.string()),
  confinement: Confinement.nullable(),
  /** The list of what the run has done outside. */
  outside: Hash.nullable(),
  /** The compensations that are still to run, in that order. They come before anything else. 0.1.0 stored numbers. */
  undo: z.array(z.union([Undo, z.number().transform((seq): Undo => ({ seq }))])),
  /** The list of `MadeCall`s, if a move has crossed any. */
  madeCalls: Hash.optional(),
  /** Each supervisor's rules, besides the task's `approve`. */
  rules: z.record(z.string(), z.array(HoldRule)),
  hold: Hold.nullable(),
  decision: Decision.nullable(),
  usage: Usage,
  /** The count of steps at which the limit on them began to count. */
  stepsBefore: z.number(),
  budgetId: z.string(),
  outerBudgets: z.array(Budget),
  limits: Limits,
  /** The count of turns at which the run pauses by itself. */
  pauseAtTurn: z.number().nullable(),
  /** Why the run is paused. */
  pause: z.string().nullable(),
  seal: Seal.optional(),
  /** This is what is left of a sealed state whose key has been destroyed. */
  isErased: z.literal(true).optional(),
});
/** Only `apply`, in machine.ts, makes a new one. */
export type RunState = Frozen<z.infer<typeof RunState>>;

type Frozen<State> = {
  readonly [Field in keyof State]: State[Field] extends (infer Item)[] ? readonly Item[] : Readonly<State[Field]>;
};

export function isPreparing(next: NextEffect): next is Extract<NextEffect, { type: "setup" | "baseline" }> {
  return next.type === "setup" || next.type === "baseline";
}

/** Undefined unless the sandbox has stopped this effect. Empty if no grant would help. */
export function needsOf(next: NextEffect): Needs | undefined {
  return isPreparing(next) ? next.needs : undefined;
}

export function callDueIn({ next }: RunState): { turn: Hash; index: number } | undefined {
  return "turn" in next ? { turn: next.turn, index: next.index } : undefined;
}
