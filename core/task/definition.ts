import { z } from "zod";
import { errorMessage, UsageError } from "../errors.ts";
import type { Json, JsonObject } from "../json.ts";
import { parseInput } from "../parse.ts";
import type { Duration } from "../units.ts";
import type { Tier } from "./program.ts";
import { MAX_TASK_BYTES, Task } from "./task.ts";

/** The fields of a task file. `input` and `output` are zod schemas here, or JSON Schemas as in a file. */
export interface TaskDefinition<Input = unknown, Output = Json> extends Omit<
  z.input<typeof Task>,
  "input" | "output" | "change"
> {
  input?: z.ZodType<unknown, Input> | JsonObject;
  output?: z.ZodType<Output> | JsonObject;
}

export interface ToolContext {
  /** The same for every try at one call. Pass it to the outside system, so that it can drop a repeat. */
  idempotencyKey: string;
  /** The task's `secrets`, and the variables that it is granted. */
  env: Record<string, string>;
  /** Aborted at the timeout, and when the run is cancelled, reverted or interrupted. A second later the handler is killed. */
  signal: AbortSignal;
}

/** A tool of the owner's. Its handlers run in a process of their own, outside the sandbox, with the worker's rights. */
export interface CustomTool<Args = never, Result = unknown> {
  name: string;
  description: string;
  input: z.ZodType;
  /**
   * `reversible`: it changes nothing outside, so it is run again after a crash. `compensable`: `compensate` takes it
   * back on a revert. `irreversible`: nothing does. The last two are never repeated: a crash makes them "unknown".
   */
  tier: Tier;
  /** For each try of `run` or `compensate`. Default: two minutes. */
  timeout?: Duration;
  /** Only for a reversible tool. `attempts` counts the first. `delay` is one second by default, and doubles each time. */
  retry?: { attempts: number; delay?: Duration };
  run(args: Args, context: ToolContext): Result | Promise<Result>;
  compensate?(args: Args, result: Result, context: ToolContext): unknown;
}

/** A task as a code file exports it. */
export interface ExportedTask extends Omit<TaskDefinition<unknown, unknown>, "prompt"> {
  prompt?: string;
  tools?: CustomTool[];
  run?: (effects: never, input: never) => Promise<unknown>;
}

const OwnersTask = Task.omit({ change: true });

/** The form that is stored: plain data, with JSON Schemas. */
export function toTask(definition: object, source: string): Task {
  const { input, output, run, tools, ...plain } = definition as ExportedTask;
  if ((run || tools) && !plain.program) {
    throw new UsageError(
      `${source} holds code, which the worker must get from its file. Load it with loadTask("tasks.ts#name").`,
    );
  }
  const task = parseInput(
    OwnersTask,
    { ...plain, input: jsonSchema(input, source), output: jsonSchema(output, source) },
    source,
  );
  if (new TextEncoder().encode(JSON.stringify(task)).length > MAX_TASK_BYTES) throw tooLarge(source);
  return task;
}

export function tooLarge(source: string): UsageError {
  const limit = `${MAX_TASK_BYTES / 2 ** 20} MiB`;
  return new UsageError(`${source} is larger than ${limit}. Put the bulk in a file in the workspace, and name that.`);
}

/** What a model or a caller writes is the schema's input. Anything but a zod schema is passed on as it is. */
export function jsonSchema(schema: unknown, source: string): unknown {
  if (!(schema instanceof z.ZodType)) return schema;
  try {
    return JSON.parse(JSON.stringify(z.toJSONSchema(schema, { io: "input" })));
  } catch (cause) {
    throw new UsageError(`${source} has a schema that JSON cannot carry: ${errorMessage(cause)}`, { cause });
  }
}

/** The exported task `name`, with the `program` that says where its code is. */
export function withProgram(
  task: ExportedTask,
  where: { code: string; path: string; export: string; scripts: Record<string, string> },
): object {
  const tools = (task.tools ?? []).map(({ name, description, input, tier, timeout, retry }) => {
    const { $schema: _, ...parameters } = Object(jsonSchema(input, `Tool ${name}`)) as Record<string, unknown>;
    return { name, description, tier, parameters, timeout, retry };
  });
  const { code, path, scripts } = where;
  const prompt = task.prompt ?? (task.run && (task.name ?? where.export));
  return {
    ...task,
    prompt,
    program: { code, path, scripts, export: where.export, hasRun: task.run !== undefined, tools },
  };
}
