import * as zod from "zod";
import { z } from "zod";
import { UsageError } from "../errors.ts";
import { parseInput } from "../parse.ts";
import type { CustomTool, ExportedTask } from "./definition.ts";
import { SubtaskEdit, ToolPolicy } from "./program.ts";

// What a task file's `import ... from "drover/workflow"` gets when it runs, in a client, a workflow or a tool process.

/**
 * An effect that did not do what was asked. A command that exits with an error is not one. A tool's handler
 * can throw one too, to say how its action went.
 */
export class EffectError extends Error {
  override name = "EffectError";

  constructor(
    message: string,
    /** `denied`: a supervisor refused it. `unknown`: it was cut short, and may have taken effect outside. */
    readonly reason: "failed" | "denied" | "unknown",
  ) {
    super(message);
  }
}

export interface ToolDefinition<Schema extends z.ZodType, Result> extends CustomTool<z.output<Schema>, Result> {
  input: Schema;
}

export function defineTool<Schema extends z.ZodType, Result>(
  tool: ToolDefinition<Schema, Result>,
): ToolDefinition<Schema, Result> {
  if (!/^[\w-]{1,64}$/.test(tool.name))
    throw new UsageError(`Tool "${tool.name}" needs a name of letters, digits, _ and -.`);
  if ((tool.tier === "compensable") !== (tool.compensate !== undefined)) {
    throw new UsageError(
      `Tool ${tool.name}: \`compensate\` and the tier "compensable" go together. Give both or neither.`,
    );
  }
  const { retry } = parseInput(ToolPolicy, tool, `Tool ${tool.name}`);
  if (retry && tool.tier !== "reversible")
    throw new UsageError(`Tool ${tool.name}: only a "reversible" tool can have \`retry\`, since no other is repeated.`);
  return tool;
}

const DEFINED = new WeakSet<object>();

export function markAsTask<Definition extends object>(definition: Definition): Definition {
  DEFINED.add(definition);
  return definition;
}

const DROVER = { defineTask: markAsTask, defineTool, EffectError, SubtaskEdit, z };
const MODULES: Record<string, unknown> = { drover: DROVER, "drover/workflow": DROVER, zod };

export interface Environment {
  /** For every package but Drover and zod. */
  require: (name: string) => unknown;
  /** Names that take the place of globals. */
  globals?: Record<string, unknown>;
}

/** What stack traces call a bundled task file. */
export const PROGRAM_URL = "drover:task";

/** Runs a bundled task file, and returns the tasks that it exports. */
export function evaluateProgram(source: string, { require, globals = {} }: Environment): Map<string, ExportedTask> {
  const module = { exports: {} };
  const scope = {
    ...globals,
    module,
    exports: module.exports,
    require: (name: string) => MODULES[name] ?? require(name),
  };
  const named = `${source}\n//# sourceURL=${PROGRAM_URL}`;
  // oxlint-disable-next-line no-implied-eval -- the owner's own code, which comes only from the store
  (new Function(...Object.keys(scope), named) as (...values: unknown[]) => void)(...Object.values(scope));
  const isTask = (entry: [string, unknown]): entry is [string, ExportedTask] => DEFINED.has(Object(entry[1]) as object);
  return new Map(Object.entries(module.exports).filter(isTask));
}
