import { RefusedError } from "../errors.ts";
import type { JournalEntry } from "../task/program.ts";
import type { RunState } from "./state.ts";

// What is left of a run once the key of its sensitive values has been destroyed.

const ERASED = "erased: it had used sensitive state that has since been erased, and it cannot go on.";

/** Stands in for an erased step's intent and outcome. */
export const ERASED_PART = "erased";

/** Stands in for all that erased code asked for, so that its workflow still replays. */
export const ERASED_INTENT = JSON.stringify({ tool: "fail", args: { reason: "erased" } });

export class ErasedError extends RefusedError {
  override name = "ErasedError";

  constructor() {
    super(`This run is ${ERASED} Start a new run.`);
  }
}

/** An erased state is stored in the open beside the encrypted one, so it holds no text that a model or a value could have shaped. */
export function erasedFields(state: RunState): Partial<RunState> {
  const summary = `The run is ${ERASED}`;
  return {
    notices: [],
    next: { type: "model", summary: "erased" },
    services: [],
    verdict: null,
    ending: state.ending && { status: state.ending.status, summary },
    outside: null,
    undo: [],
    rules: {},
    hold: null,
    decision: null,
    pause: state.ending ? null : summary,
    seal: undefined,
    isErased: true,
  };
}

export function erasedEntry({ seq, atMs, starts }: JournalEntry): JournalEntry {
  return { seq, atMs, starts, intent: ERASED_INTENT };
}
