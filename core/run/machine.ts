import { RefusedError } from "../errors.ts";
import type { Hash } from "../json.ts";
import type { AssistantMessage } from "../model/message.ts";
import { addUsage, type LimitChanges, limitReached, withLimits } from "../task/limits.ts";
import { WAITING_TOOLS } from "../task/program.ts";
import { limitsOf, type Task } from "../task/task.ts";
import { oneLine } from "../text.ts";
import { budgetsAround, raised } from "./budget.ts";
import type { StateEvent } from "./events.ts";
import { BLANK, move } from "./moves.ts";
import { erasedFields } from "./privacy.ts";
import { MAX_UNDO_TRIES } from "./revert.ts";
import type { ModelChoice } from "./run.ts";
import { isPreparing, needsOf, type NextEffect, type RunState, type RunStatus } from "./state.ts";
import { hasPassed } from "./status.ts";
import type { EffectKind } from "./step.ts";
import { describeIntent, FINISH, intentAt, type ToolIntent } from "./tool-call.ts";
import { contextWith, isFull, windowOf } from "./window.ts";

// The agent loop. A run takes the effect that is `due`, the effect says what happened, and `apply` makes the next state:
//
//   setup ... → baseline → model → tool ... → model → ... → verify → ended
//                            ↑                                ↓ rejected
//                            └────────────────────────────────┘
//
// A task written as code has `code` in place of the model, and `drover check` has one `change` before its `verify`.
// Nothing here reads a clock or the store.

export interface Due {
  status: RunStatus;
  /** What the run does next, if its status is `running`. */
  effect: EffectKind | "code";
  /** Why it must pause first, as far as its own state tells. Budgets are in the store. */
  blocked?: string;
}

/** With `asked`, what a task's code asks for, `code` becomes that call. With `model`, a turn may become a compaction. */
export function due(state: RunState, { asked, model }: { asked?: ToolIntent; model?: ModelChoice } = {}): Due {
  const { undo, ending, pause, hold, next } = state;
  if (undo.length > 0) return { status: "running", effect: "compensate" };
  const status = ending?.status ?? (pause !== null ? "paused" : hold ? "waiting" : "running");
  const isCrowded = next.type === "model" && model && isFull(state.contextTokens, windowOf(state, model));
  const effect = isCrowded ? "compact" : next.type !== "code" ? effectOf(next) : asked ? kindOf(asked) : "code";
  return { status, effect, blocked: limitAt(state) };
}

export function effectOf({ type }: Exclude<NextEffect, { type: "code" }>): Exclude<EffectKind, "compact"> {
  return type === "judge" ? "verify" : type;
}

export function statusOf(state: RunState): RunStatus {
  return due(state).status;
}

function limitAt({ usage, stepsBefore, limits, pauseAtTurn, next }: RunState): string | undefined {
  if ((next.type === "model" || next.type === "code") && pauseAtTurn !== null && usage.turns >= pauseAtTurn)
    return "It has taken the turns that it was given.";
  const steps = usage.steps - stepsBefore;
  return steps >= limits.steps ? limitReached("steps", limits.steps, steps * 2) : undefined;
}

export function initialState(task: Task, given: Omit<RunState, keyof typeof BLANK | "next" | "limits">): RunState {
  return { ...BLANK, ...given, next: setupFrom(task, 0), limits: limitsOf(task) };
}

/** Throws `RefusedError` if someone steps in where that makes no sense. */
export function apply(state: RunState, event: StateEvent): RunState {
  return Object.freeze({ ...state, ...changesOn(state, event) });
}

const REOPENED = { ending: null, verdict: null, rejections: 0 };
const REVERTED = "It was reverted to step";

function changesOn(state: RunState, event: StateEvent): Partial<RunState> {
  const { next, hold } = state;
  switch (event.type) {
    case "setup-done":
      return { baseline: event.tree, next: setupFrom(event.task, next.type === "setup" ? next.index + 1 : 0) };
    case "baseline-done":
      return { next: workOf(event.task, next.type === "baseline" && next.isCounterfactual === true) };
    case "obstructed":
      return { pause: event.reason, next: isPreparing(next) ? { ...next, needs: event.needs } : next };
    case "change-taken":
      return { next: { type: "judge", summary: "judge the change" } };
    case "turn-taken":
      return { contextTokens: event.tokens, next: event.isCutOff ? NEXT_TURN : callFrom(event.message, event.turn, 0) };
    case "overflowed":
      // However little was counted, a compaction is due.
      return { window: { tokens: event.tokens }, contextTokens: Math.max(state.contextTokens ?? 0, event.tokens) };
    case "call-answered":
      return {
        decision: null,
        next: event.message && "turn" in next ? callFrom(event.message, next.turn, next.index + 1) : next,
      };
    case "calls-dropped":
      // What was held or approved was one of those calls. A step under review has run already.
      return { next: NEXT_TURN, decision: null, hold: hold?.reason === "diff" ? hold : null };
    case "judged": {
      const rejections = state.rejections + (event.isFinal ? 0 : 1);
      const isOver = event.isFinal || rejections >= state.limits.attempts;
      return { verdict: event.verdict, rejections, ending: isOver ? event.ending : null };
    }
    case "ended":
      return { ending: event.ending, verdict: event.verdict ?? state.verdict, pause: null, hold: null };
    case "held":
      return { hold: event.hold };
    case "compensated":
      return { undo: state.undo.slice(1) };
    case "compensation-failed": {
      const [first, ...rest] = state.undo;
      const failures = (first?.failures ?? 0) + 1;
      return { undo: first && event.mayRetry && failures < MAX_UNDO_TRIES ? [{ ...first, failures }, ...rest] : rest };
    }
    case "undo-queued":
      return { undo: event.undo };
    case "revert-fell-short":
      // To go on would do again what may still stand.
      return { pause: state.ending ? null : `${REVERTED} ${event.to}, but ${event.detail}` };

    case "paused":
      requireUnended(state);
      if (state.pause !== null) throw new RefusedError("The run is paused already.");
      return { pause: event.reason };
    case "resumed":
      return resumed(state, event.limits);
    case "cancelled":
      return cancelled(state);
    case "decided":
      return decided(state, event);
    case "rules-set": {
      const rules = Object.entries({ ...state.rules, ...event.rules });
      return { rules: Object.fromEntries(rules.filter(([, each]) => each.length > 0)) };
    }
    case "granted":
      return { task: event.task, next: withoutObstacles(next), pause: needsOf(next) ? null : state.pause };
    case "restored":
      // Compensations would run in spite of the pause, and an approval may have been used since.
      return { pause: event.reason, undo: [], decision: state.decision?.isApproved ? null : state.decision };
    case "erased":
      return erasedFields(state);

    case "reverted": {
      // A run that had ended does not start spending tokens again unasked.
      const isStopped = state.ending !== null || state.pause?.startsWith(REVERTED);
      const pause = event.step.ending ? null : isStopped ? `${REVERTED} ${event.seq}.` : state.pause;
      return move("revert", { head: state, step: event.step, new: BLANK, given: { ...event, pause } });
    }
    case "forked": {
      // The branch is told what its parent did outside since, and that may quote what the parent read.
      const { seal } = event.head.outside === state.outside ? state : event.head;
      const branch = move("fork", { head: event.head, step: state, new: BLANK, given: { ...event, seal } });
      // Work that has passed stays passed, unless the branch is given something new to do.
      return branch.ending && (event.isSteered || !hasPassed(branch.ending.status))
        ? { ...branch, ...REOPENED }
        : branch;
    }
    case "continued": {
      const given = { ...event, next: baselineAfter(next), stepsBefore: state.usage.steps };
      return move("continue", { head: state, step: {}, new: BLANK, given });
    }
    case "merged": {
      const { tokens, cost, duration } = event.head.limits;
      const limits = { ...state.limits, tokens, cost, duration, attempts: event.attempts ?? state.limits.attempts };
      return move("merge", { head: event.head, step: {}, new: state, given: { ...event, next: BASELINE, limits } });
    }
    case "task-changed": {
      const first = event.needsBaseline ? baselineAfter(next, event.isCode) : withoutObstacles(next);
      return move("task", { head: state, step: {}, new: BLANK, given: { ...event, next: first } });
    }
    case "went-live": {
      const { task, baseline, next: code } = event.head;
      return { task, baseline, next: code.type === "code" ? { ...code, isCounterfactual: false } : code };
    }

    case "appended":
      return { transcript: event.transcript, contextTokens: contextWith(state.contextTokens, event.message) };
    case "transcript-replaced":
      return { transcript: event.transcript, contextTokens: event.isCompacted ? null : state.contextTokens };
    case "notified":
      return { notices: [...state.notices, event.text] };
    case "notices-read":
      return { notices: [] };
    case "spent":
      return { usage: addUsage(state.usage, event.usage) };
    case "sealed":
      return { seal: event.seal };
    case "children-started":
      return { children: [...state.children, ...event.ids] };
    case "child-settled":
      return {
        children: state.children.filter((id) => id !== event.id),
        usage: addUsage(state.usage, { ...event.usage, steps: 0, turns: 0, activeMs: 0 }),
      };
    case "adopted":
      return { outerBudgets: budgetsAround(state, event.parent) };
    case "recorded":
      return event.records;
  }
}

export function requireUnended({ ending }: RunState): void {
  if (ending) throw new RefusedError(`The run has already ended: it is ${ending.status}.`);
}

/** It stops a revert too. One that has gone back to an end of the run leaves that end as it is. */
function cancelled(state: RunState): Partial<RunState> {
  const isReverting = state.undo.length > 0;
  if (!isReverting) requireUnended(state);
  const summary = `The run was cancelled${isReverting ? " before its revert had undone all that it should" : ""}.`;
  return { ending: state.ending ?? { status: "cancelled", summary }, pause: null, hold: null, undo: [] };
}

function resumed(state: RunState, limits: LimitChanges | undefined): Partial<RunState> {
  requireUnended(state);
  if (state.pause === null && limits === undefined) throw new RefusedError("The run is not paused.");
  const { next } = state;
  const changes = {
    pause: null,
    pauseAtTurn: null,
    // The server may have been started again with a larger one.
    window: undefined,
    limits: withLimits(state.limits, limits),
    outerBudgets: state.outerBudgets.map((budget) => raised(budget, limits)),
    // The owner has seen what the sandbox stopped, and granted nothing.
    next: isPreparing(next) && next.needs ? { ...next, needs: undefined, isWaived: true as const } : next,
  };
  const { blocked } = due({ ...state, ...changes });
  if (blocked !== undefined) throw new RefusedError(blocked);
  return changes;
}

function decided(state: RunState, event: Extract<StateEvent, { type: "decided" }>): Partial<RunState> {
  requireUnended(state);
  const { hold } = state;
  const { holdId, isApproved, reason, args, answer } = event;
  if (hold?.id !== holdId) {
    const held = hold ? `the one that waits now is ${hold.id}` : "nothing is";
    throw new RefusedError(`Intent ${holdId} is not held: ${held}.`);
  }
  if (hold.reason === "question" && isApproved && answer === undefined)
    throw new RefusedError("The agent has asked a question. Answer it, with `drover answer RUN TEXT`, or deny it.");
  if (hold.reason !== "question" && answer !== undefined)
    throw new RefusedError(`Intent ${holdId} is no question. Approve it or deny it.`);
  if (hold.reason !== "diff")
    return { hold: null, decision: { intent: hold.intent, isApproved, reason, args, answer } };
  if (args === undefined) return { hold: null };
  throw new RefusedError("That step has already run, so its arguments cannot be changed. Approve it or deny it.");
}

// The order of effects.

const NEXT_TURN: NextEffect = { type: "model", summary: "model turn" };
const BASELINE = { type: "baseline", summary: "run the owner's checks on the starting files" } as const;

function setupFrom(task: Task, index: number): NextEffect {
  const command = task.setup?.[index];
  return command === undefined ? BASELINE : { type: "setup", index, summary: oneLine(`setup: ${command}`) };
}

/** A setup that has not finished comes first. */
function baselineAfter(next: NextEffect, isCounterfactual = false): NextEffect {
  return next.type === "setup"
    ? withoutObstacles(next)
    : { ...BASELINE, ...(isCounterfactual && { isCounterfactual }) };
}

function workOf({ program, change }: Task, isCounterfactual: boolean): NextEffect {
  if (change) return { type: "change", summary: "bring in the change" };
  if (!program?.hasRun) return NEXT_TURN;
  return { type: "code", summary: "the task's code", code: program.code, export: program.export, isCounterfactual };
}

function callFrom(message: AssistantMessage, turn: Hash, index: number): NextEffect {
  const intent = intentAt(message, index);
  if (intent === undefined) return NEXT_TURN;
  const isWaiting = WAITING_TOOLS.has(intent.tool) || undefined;
  return { type: kindOf(intent), summary: describeIntent(intent), turn, index, isWaiting };
}

function kindOf({ tool }: ToolIntent): "verify" | "tool" {
  return tool === FINISH ? "verify" : "tool";
}

/** The same effect under other grants. */
function withoutObstacles(next: NextEffect): NextEffect {
  return isPreparing(next) ? { ...next, needs: undefined, isWaived: undefined } : next;
}
