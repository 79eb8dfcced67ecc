import { z } from "zod";
import { errorMessage, UsageError } from "../../core/errors.ts";
import type { Json } from "../../core/json.ts";
import { parseInput } from "../../core/parse.ts";
import { MAX_TASK_BYTES, Task } from "../../core/task.ts";

/** The fields of a task file. `input` and `output` are zod schemas here, or JSON Schemas as in a file. */
export interface TaskDefinition<Input = unknown, Output = Json> extends Omit<z.input<typeof Task>, "input" | "output"> {
  input?: z.ZodType<unknown, Input> | Task["input"];
  output?: z.ZodType<Output> | Task["output"];
}

/** Checks a task now, so that a mistake shows where it was written, and gives `start` and `result` their types. */
export function defineTask<Input = unknown, Output = Json>(
  definition: TaskDefinition<Input, Output>,
): TaskDefinition<Input, Output> {
  toTask(definition, "The task");
  return definition;
}

/** The form that is stored: plain data, with JSON Schemas. */
export function toTask(definition: object, source: string): Task {
  const { input, output } = definition as TaskDefinition;
  const task = parseInput(
    Task,
    { ...definition, input: jsonSchema(input, source), output: jsonSchema(output, source) },
    source,
  );
  if (Buffer.byteLength(JSON.stringify(task)) > MAX_TASK_BYTES) throw tooLarge(source);
  return task;
}

export function tooLarge(source: string): UsageError {
  const limit = `${MAX_TASK_BYTES / 2 ** 20} MiB`;
  return new UsageError(`${source} is larger than ${limit}. Put the bulk in a file in the workspace, and name that.`);
}

function jsonSchema(schema: unknown, source: string): unknown {
  if (!(schema instanceof z.ZodType)) return schema;
  try {
    // What the model writes is the schema's input.
    return JSON.parse(JSON.stringify(z.toJSONSchema(schema, { io: "input" })));
  } catch (cause) {
    throw new UsageError(`${source} has a schema that JSON cannot carry: ${errorMessage(cause)}`, { cause });
  }
}
