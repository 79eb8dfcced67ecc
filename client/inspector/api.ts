import type { Branch, InspectedStep, RunProgress } from "../../core/inspection.ts";
import type { RunInfo } from "../../core/run/run.ts";

// What the server sends to the page, besides the readings of core/inspection.ts.

/** A run without its bulk, for lists. */
export type RunRow = Pick<
  RunInfo,
  "id" | "name" | "labels" | "status" | "head" | "parent" | "relation" | "usage" | "model" | "updatedAt"
>;

export type Lane = Omit<Branch, "run"> & { run: RunRow };

export interface RunPage {
  run: RunInfo;
  activity?: RunProgress;
  temporalUrl?: string;
  lanes: Lane[];
}

export interface StepRow extends Pick<InspectedStep, "seq" | "changedFiles" | "elapsedMs"> {
  /** The line that `drover log` prints. `tone` is the name of its terminal style. */
  headline: { text: string; tone?: string }[];
}

export type Action =
  | { type: "approve"; intent: string }
  | { type: "deny"; intent: string; reason?: string }
  | { type: "steer"; text: string; interrupt?: boolean }
  | { type: "pause" }
  | { type: "resume" }
  | { type: "cancel" }
  | { type: "fork"; at: number; steer?: string; count?: number }
  | { type: "revert"; to: number };

/** Where to look after an action. */
export interface ActionResult {
  run: string;
}
