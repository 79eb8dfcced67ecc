import { dirname, resolve } from "node:path";
import { UsageError } from "../../core/errors.ts";
import type { Json } from "../../core/json.ts";
import { type TaskDefinition, toTask } from "../../core/task/definition.ts";
import type { Task } from "../../core/task/task.ts";
import { loadDataFile } from "./data-file.ts";
import { resolveHidden } from "./hidden-tests.ts";

const CODE_FILE = /^(.*\.[cm]?[jt]s)(?:#(.+))?$/s;

/**
 * Reads a task from YAML or JSON, or from a TypeScript or JavaScript file as `tasks.ts` or `tasks.ts#name`.
 * `overrides` take the place of its fields, and `defaults` fill a data file's gaps. Paths in it are relative to the file.
 */
export async function loadTask<Input = unknown, Output = Json>(
  path: string,
  overrides: Pick<Partial<Task>, "prompt" | "model"> = {},
  defaults: Pick<Partial<Task>, "prompt"> = {},
): Promise<TaskDefinition<Input, Output>> {
  const [, file, name] = CODE_FILE.exec(path) ?? [];
  if (file === undefined) return withPathsFrom(path, await loadDataFile(path, overrides, defaults), overrides);
  const definition = choose(await (await import("./code-file.ts")).loadCodeFile(file), file, name);
  const { model, hidden } = withPathsFrom(file, toTask({ ...definition, ...overrides }, path), overrides);
  return { ...definition, ...overrides, hidden, model } as TaskDefinition<Input, Output>;
}

/** A `script:` model among the overrides is not the file's, and stays as it is. */
export function withPathsFrom<Fields extends Partial<Task>>(
  file: string,
  task: Fields,
  overrides: { model?: string } = {},
): Fields {
  const script = overrides.model === undefined ? /^script:(.*)/.exec(task.model ?? "")?.[1] : undefined;
  const model = script !== undefined && { model: `script:${resolve(dirname(file), script)}` };
  return { ...resolveHidden(task, dirname(file)), ...model };
}

function choose(tasks: Map<string, TaskDefinition>, file: string, name: string | undefined): TaskDefinition {
  const [only] = tasks.size === 1 ? tasks.values() : [];
  const task = name === undefined ? (tasks.get("default") ?? only) : tasks.get(name);
  if (task) return task;
  if (tasks.size === 0) throw new UsageError(`${file} exports no task. Write: export default defineTask({ ... })`);
  throw new UsageError(
    `Name one of the tasks of ${file}: ${[...tasks.keys()].map((each) => `${file}#${each}`).join(", ")}.`,
  );
}

/** Checks a task now, so that a mistake shows where it was written, and gives `start` and `result` their types. */
export function defineTask<Input = unknown, Output = Json>(
  definition: TaskDefinition<Input, Output>,
): TaskDefinition<Input, Output> {
  toTask(definition, "The task");
  return definition;
}
