import { NO_USAGE } from "../task/limits.ts";
import type { RunState } from "./state.ts";

/** A hand-off moves as a merge does. `task` is a fork's change of task, which follows the fork itself. */
type Move = "revert" | "fork" | "continue" | "merge" | "task";

/**
 * - `head`: as the run has it now. For a fork that is its parent, and for a merge the first of the two runs.
 * - `step`: as it was at the step that the run goes to.
 * - `new`: as in a new run.
 * - `given`: worked out by whoever makes the move.
 */
type Fate = "head" | "step" | "new" | "given";

/** What becomes of each field. One that is added to `RunState` does not compile until it has a row here. */
// prettier-ignore
export const FATES = {
  // The timeline: the conversation, the work and its evidence.
  task:          { revert: "step",  fork: "step",  continue: "given", merge: "new",   task: "given" },
  transcript:    { revert: "step",  fork: "step",  continue: "head",  merge: "new",   task: "head" },
  contextTokens: { revert: "step",  fork: "step",  continue: "head",  merge: "new",   task: "head" },
  // A fork may have another model, and by a follow-up the server may be another.
  window:        { revert: "step",  fork: "new",   continue: "new",   merge: "new",   task: "head" },
  journal:       { revert: "step",  fork: "step",  continue: "head",  merge: "new",   task: "head" },
  notices:       { revert: "step",  fork: "step",  continue: "head",  merge: "new",   task: "head" },
  next:          { revert: "step",  fork: "step",  continue: "given", merge: "given", task: "given" },
  origin:        { revert: "step",  fork: "step",  continue: "given", merge: "new",   task: "head" },
  baseline:      { revert: "step",  fork: "step",  continue: "given", merge: "given", task: "head" },
  // Evidence is filed under the grants and limits that it was collected with, so a new task cannot reuse it wrongly.
  ledger:        { revert: "step",  fork: "step",  continue: "given", merge: "given", task: "head" },
  services:      { revert: "step",  fork: "step",  continue: "head",  merge: "given", task: "head" },
  rejections:    { revert: "step",  fork: "step",  continue: "new",   merge: "new",   task: "new" },
  verdict:       { revert: "step",  fork: "step",  continue: "new",   merge: "new",   task: "new" },
  ending:        { revert: "step",  fork: "step",  continue: "new",   merge: "new",   task: "new" },
  mcpTools:      { revert: "step",  fork: "step",  continue: "head",  merge: "new",   task: "head" },
  shared:        { revert: "given", fork: "given", continue: "given", merge: "given", task: "head" },

  // An approval is for one intent at one point. After a move, that intent must be approved again.
  hold:          { revert: "new",   fork: "new",   continue: "new",   merge: "new",   task: "head" },
  decision:      { revert: "new",   fork: "new",   continue: "new",   merge: "new",   task: "head" },
  // The answers are as they were at the step, and the move then adds the calls that it has crossed.
  madeCalls:     { revert: "step",  fork: "step",  continue: "head",  merge: "new",   task: "head" },

  // What going back cannot take back.
  children:      { revert: "head",  fork: "new",   continue: "head",  merge: "new",   task: "head" },
  confinement:   { revert: "head",  fork: "step",  continue: "head",  merge: "new",   task: "head" },
  outside:       { revert: "head",  fork: "head",  continue: "head",  merge: "given", task: "head" },
  undo:          { revert: "given", fork: "new",   continue: "head",  merge: "new",   task: "head" },
  usage:         { revert: "head",  fork: "new",   continue: "head",  merge: "new",   task: "head" },
  seal:          { revert: "head",  fork: "given", continue: "head",  merge: "new",   task: "head" },
  isErased:      { revert: "head",  fork: "head",  continue: "head",  merge: "head",  task: "head" },

  // What the owner and the supervisors allow.
  rules:         { revert: "head",  fork: "given", continue: "head",  merge: "given", task: "head" },
  stepsBefore:   { revert: "head",  fork: "new",   continue: "given", merge: "new",   task: "head" },
  budgetId:      { revert: "head",  fork: "head",  continue: "given", merge: "head",  task: "head" },
  outerBudgets:  { revert: "head",  fork: "head",  continue: "new",   merge: "head",  task: "head" },
  limits:        { revert: "head",  fork: "head",  continue: "head",  merge: "given", task: "given" },
  pauseAtTurn:   { revert: "head",  fork: "given", continue: "new",   merge: "new",   task: "head" },
  pause:         { revert: "given", fork: "new",   continue: "new",   merge: "new",   task: "head" },
} as const satisfies Record<keyof RunState, Record<Move, Fate>>;

type FieldsWith<Kind extends Move, Wanted extends Fate> = {
  [Field in keyof typeof FATES]: (typeof FATES)[Field][Kind] extends Wanted ? Field : never;
}[keyof typeof FATES];

export type Given<Kind extends Move> = { [Field in FieldsWith<Kind, "given">]: RunState[Field] };

/** Takes each field from where the table says. A source that lacks one of its fields does not compile. */
export function move<Kind extends Move>(
  kind: Kind,
  sources: { head: RunState; given: Given<Kind> } & {
    [Source in "step" | "new"]: Pick<RunState, FieldsWith<Kind, Source>>;
  },
): RunState {
  const from: Record<Fate, Partial<RunState>> = sources;
  const fields = Object.entries(FATES).map(([field, fates]) => [field, from[fates[kind]][field as keyof RunState]]);
  return Object.fromEntries(fields) as RunState;
}

/** What every new run starts with. */
export const BLANK = {
  transcript: null,
  contextTokens: null,
  window: undefined,
  journal: null,
  notices: [],
  services: [],
  rejections: 0,
  verdict: null,
  ending: null,
  children: [],
  confinement: null,
  outside: null,
  undo: [],
  madeCalls: undefined,
  rules: {},
  hold: null,
  decision: null,
  usage: NO_USAGE,
  stepsBefore: 0,
  outerBudgets: [],
  pauseAtTurn: null,
  pause: null,
} satisfies Partial<RunState>;
