import type { Hash } from "../json.ts";
import type { Usage } from "../task/limits.ts";
import type { Hold } from "./hold.ts";
import type { RunStatus } from "./state.ts";
import type { StepKind } from "./step.ts";
import type { ToolIntent } from "./tool-call.ts";

// What a meta-agent sees of other runs.

/** For each run, the first step that has not been seen. */
export type Cursor = Record<string, number>;

export interface ObservedRun {
  id: string;
  name: string;
  status: RunStatus;
  ended: boolean;
  passed: boolean;
  /** It has passed, by a check that fails on the old code. Where the owner has checks, by one of those. */
  showsChange: boolean;
  head: number;
  /** Its last words, or why it is paused or failed. */
  summary?: string;
  /** `mayApprove` is false for what waits for someone else. */
  pending: (Pick<Hold, "id" | "reason" | "summary"> & { intent: ToolIntent; mayApprove: boolean }) | null;
  /** Whether it has done anything outside its files, which a fork could repeat. */
  actedOutside: boolean;
  usage: Usage;
}

/** A step, with its long texts cut short. */
export interface ObservedStep {
  run: string;
  seq: number;
  kind: StepKind;
  summary: string;
  /** For a tool call, held or run. */
  intent?: ToolIntent;
  /** What a tool answered, or what the model said. */
  text: string;
  isError: boolean;
  /** The files that it changed, but for ignored ones. At most 1,000. */
  files: string[];
  /** Two steps with one tree have the same files. */
  tree: Hash;
}

export interface Observation {
  /** Pass it to the next call. */
  cursor: Cursor;
  /** In the order in which they were committed. */
  steps: ObservedStep[];
  runs: ObservedRun[];
  /** Whether there are more steps already. */
  hasMore: boolean;
}

export interface Overlap {
  conflicts: { path: string; reason: string }[];
  /** Files that both runs changed, and that would merge cleanly. */
  combined: string[];
}
