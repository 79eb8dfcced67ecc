import { z } from "zod";
import type { Step } from "../../core/run/step.ts";
import type { ToolOutcome } from "../../core/run/tool-call.ts";
import type { Tier } from "../../core/task/program.ts";
import type { StepContext } from "./context.ts";

/** All that there is to say of a tool. CONTRIBUTING.md shows how to add one. */
export interface Tool<Args = unknown> {
  name: string;
  /** What the model is told. */
  description?: string;
  input: z.ZodType<Args>;
  /** Without it, every agent is offered the tool. A task's code can call any. */
  only?: "code" | "state";
  /** An agent's call is refused until it has committed a plan. */
  needsPlan?: boolean;
  /** The workspace is snapshotted afterwards. Without it, the tool must leave the files as they are. */
  changesFiles?: boolean;
  /** How far a revert can take back what it does outside. A command is reversible until it makes a connection. */
  tier?: Tier;
  /** Default: `work`. */
  load?: Load;
  /** For a wait that may be too short to be worth stopping the run's services. */
  isBrief?(args: Args): boolean;
  run(context: StepContext, args: Args): Promise<ToolOutcome>;
  compensate?(context: StepContext, step: Step & { kind: "tool" }): Promise<ToolOutcome>;
}

/**
 * - `work` takes one of the worker's slots.
 * - `errand` may wait for a step of another run, so with a slot it could keep that step from ever getting one.
 * - `wait` can last for days, and loses nothing by being begun again elsewhere.
 */
export type Load = "work" | "errand" | "wait";

/** Infers the type of `run`'s arguments from `input`. */
export function tool<Args>(declaration: Tool<Args>): Tool<Args> {
  return declaration;
}
