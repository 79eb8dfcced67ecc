import { z } from "zod";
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

/** An answer must name its intent, so that it reaches only the one that was on the screen. */
export const Action = z.discriminatedUnion("type", [
  z.object({ type: z.literal("approve"), intent: z.string() }),
  z.object({ type: z.literal("deny"), intent: z.string(), reason: z.string().optional() }),
  z.object({ type: z.literal("steer"), text: z.string(), interrupt: z.boolean().optional() }),
  z.object({ type: z.literal(["pause", "resume", "cancel"]) }),
  z.object({ type: z.literal("fork"), at: z.int(), steer: z.string().optional(), count: z.int().optional() }),
  z.object({ type: z.literal("revert"), to: z.int() }),
]);
export type Action = z.infer<typeof Action>;

/** Where to look after an action. */
export interface ActionResult {
  run: string;
}
