import type { Json } from "../../core/json.ts";
import { type TaskDefinition, toTask } from "../../core/task/definition.ts";

/** Checks a task now, so that a mistake shows where it was written, and gives `start` and `result` their types. */
export function defineTask<Input = unknown, Output = Json>(
  definition: TaskDefinition<Input, Output>,
): TaskDefinition<Input, Output> {
  toTask(definition, "The task");
  return definition;
}
