import { z } from "zod";
import type { JsonObject } from "../../core/json.ts";
import type { Step } from "../../core/run/step.ts";
import type { ToolOutcome } from "../../core/run/tool-call.ts";
import type { Tier } from "../../core/task/program.ts";
import type { Offer } from "../../core/offered-tools.ts";
import type { StepContext } from "./context.ts";

/** All that there is to say of a tool. CONTRIBUTING.md shows how to add one. */
export interface Tool<Args = unknown> extends Offer {
  name: string;
  /** What the model is told. */
  description?: string;
  /** A call that does not fit is answered with the problem, and never reaches `run`. */
  input: z.ZodType<Args>;
  /** The JSON Schema of the arguments, where `input` leaves their check to someone else. Slips are mended by it. */
  parameters?: JsonObject;
  /** An agent's call is refused until it has committed a plan. */
  needsPlan?: boolean;
  /** The workspace is snapshotted afterwards. Without it, the tool must leave the files as they are. */
  changesFiles?: boolean;
  /** How far a revert can take back what it does outside. A command is reversible until it makes a connection. */
  tier?: Tier;
  /** An errand takes none of the worker's slots. It may wait for a step of another run, which needs one. */
  load?: "work" | "errand";
  /** Makes it a wait: `run` is called once that is over. The workflow must know too, from `WAITING_TOOLS`. */
  until?(context: StepContext, args: Args): Promise<Until>;
  run(context: StepContext, args: Args): Promise<ToolOutcome>;
  /** Takes back what an earlier call did outside, when a revert goes back over its step. That call had succeeded. */
  compensate?(context: StepContext, step: Step & { kind: "tool" }): Promise<ToolOutcome>;
}

/** A wait is over at `timeMs`, or once `isMet`. That is asked again whenever one of the `topics` has a notification. */
export interface Until {
  timeMs?: number;
  topics?: string[];
  isMet?: () => Promise<boolean>;
}

/** Infers the type of `run`'s arguments from `input`. */
export function tool<Args>(declaration: Tool<Args>): Tool<Args> {
  return declaration;
}
