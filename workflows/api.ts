// `drover/workflow`: what a task written as code imports.
import type { z } from "zod";
import type { Json } from "../core/json.ts";
import { markAsTask } from "../core/task/authoring.ts";
import type { CustomTool, TaskDefinition } from "../core/task/definition.ts";
import type { Effects } from "./code/effects.ts";

export { z } from "zod";
export { defineTool, EffectError } from "../core/task/authoring.ts";
export type { ToolContext } from "../core/task/definition.ts";
export { type Cursor, type Observation, type ObservedRun, type ObservedStep } from "../core/run/other-runs.ts";
export type { CrossedEffect, RevertReport } from "../core/run/revert.ts";
export { SubtaskEdit } from "../core/task/program.ts";
export type { ModelCall, ModelMessage } from "../core/run/conversation.ts";
export type { ModelReply, ModelRequest, ModelTool } from "./code/conversations.ts";
export type { Effects, Subtask, SubtaskResult } from "./code/effects.ts";
export type { CommandResult, Runs } from "./code/runs.ts";

export interface CodeTask<Input = unknown, Output = Json, Parsed = Input> extends Omit<
  TaskDefinition<Input, Output>,
  "prompt" | "input" | "program"
> {
  /** What the built-in agent is asked to do. With `run`, it only describes the task. */
  prompt?: string;
  input?: z.ZodType<Parsed, Input>;
  tools?: CustomTool[];
  /**
   * Takes the agent's place. It is run again from the start after a fork, a revert or a restart, with each effect
   * answered from the trace, so it must do everything through `task` and depend on nothing else.
   */
  run?: (task: Effects, input: Parsed) => Promise<Output | void>;
}

export function defineTask<Input = unknown, Output = Json, Parsed = Input>(
  task: CodeTask<Input, Output, Parsed>,
): CodeTask<Input, Output, Parsed> {
  return markAsTask(task);
}
