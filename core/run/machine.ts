import type { Hash } from "../json.ts";
import { type AssistantMessage, assistantText, toolCalls } from "../model/message.ts";
import type { Needs } from "../sandbox/obstacles.ts";
import { limitReached } from "../task/limits.ts";
import { WAITING_TOOLS } from "../task/program.ts";
import type { Task } from "../task/task.ts";
import { oneLine } from "../text.ts";
import type { NextEffect, RunState } from "./state.ts";
import { describeIntent, intentOf, type ToolIntent } from "./tool-call.ts";

// The order of a run's effects: setup, baseline, then the model and its calls in turn.

export const NEXT_TURN: NextEffect = { type: "model", summary: "model turn" };
export const BASELINE: NextEffect = { type: "baseline", summary: "run the owner's checks on the starting files" };

export function setupFrom(task: Task, index: number): NextEffect {
  const command = task.setup?.[index];
  return command === undefined ? BASELINE : { type: "setup", index, summary: oneLine(`setup: ${command}`) };
}

/** Undefined unless the sandbox has stopped this effect. Empty if no grant would help. */
export function needsOf(next: NextEffect): Needs | undefined {
  return "needs" in next ? next.needs : undefined;
}

/** The same effect, once the owner has answered its pause with no grant. */
export function waived(next: NextEffect): NextEffect {
  return "needs" in next && next.needs ? { ...next, needs: undefined, isWaived: true } : next;
}

/** The same effect under other grants. */
export function withoutObstacles(next: NextEffect): NextEffect {
  return next.type === "setup" || next.type === "baseline" ? { ...next, needs: undefined, isWaived: undefined } : next;
}

/** What follows the baseline. */
export function workOf({ program }: Task, { isCounterfactual = false } = {}): NextEffect {
  if (!program?.hasRun) return NEXT_TURN;
  return { type: "code", summary: "the task's code", code: program.code, export: program.export, isCounterfactual };
}

/** Call number `index` of a turn. A turn with no call is a `finish`. */
export function intentAt(message: AssistantMessage, index: number): ToolIntent | undefined {
  const calls = toolCalls(message);
  const call = calls[index];
  if (call) return intentOf(call);
  return calls.length === 0 && index === 0 ? { tool: "finish", args: { summary: assistantText(message) } } : undefined;
}

export function callFrom(message: AssistantMessage, turn: Hash, index: number): NextEffect {
  const intent = intentAt(message, index);
  if (intent === undefined) return NEXT_TURN;
  const isWaiting = WAITING_TOOLS.has(intent.tool) || undefined;
  return {
    type: intent.tool === "finish" ? "verify" : "tool",
    summary: describeIntent(intent),
    turn,
    index,
    isWaiting,
  };
}

export function callDueIn({ next }: RunState): { turn: Hash; index: number } | undefined {
  return "turn" in next ? { turn: next.turn, index: next.index } : undefined;
}

/** Why the run must pause before its next effect, as far as its own state tells. Budgets are in the store. */
export function blockedBy(state: RunState): string | undefined {
  const { usage, stepsBefore, limits, pauseAtTurn, next } = state;
  if (state.undo.length > 0) return undefined;
  if ((next.type === "model" || next.type === "code") && pauseAtTurn !== null && usage.turns >= pauseAtTurn) {
    return "It has taken the turns that it was given.";
  }
  const steps = usage.steps - stepsBefore;
  return steps >= limits.steps ? limitReached("steps", limits.steps, steps * 2) : undefined;
}
