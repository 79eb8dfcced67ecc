import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import { cannotRead, UsageError } from "../../core/errors.ts";
import { JsonObject } from "../../core/json.ts";
import { Script } from "../../core/model/script.ts";
import { parseInput } from "../../core/parse.ts";
import { unquoteValues } from "../../core/slips.ts";
import { tooLarge, toTask } from "../../core/task/definition.ts";
import { MAX_TASK_BYTES, Task } from "../../core/task/task.ts";

const MAX_SCRIPT_BYTES = 64 * 1024 * 1024;

/** Reads a YAML or JSON task file. `overrides` take the place of its fields. */
export async function loadDataFile(
  path: string,
  overrides: Partial<Task> = {},
  defaults: Partial<Task> = {},
): Promise<Task> {
  const fields = await fieldsIn(await readTaskText(path), path);
  if (fields === undefined || Object.keys({ ...fields, ...overrides, ...defaults }).length === 0) {
    throw new UsageError(`${path} is not a task. It needs at least a line such as "prompt: Fix the parser."`);
  }
  return toTask({ ...defaults, ...fields, ...overrides }, path);
}

export function readTaskText(path: string): Promise<string> {
  return readText(path, MAX_TASK_BYTES, () => tooLarge(path));
}

/** Undefined if the text holds something else, such as a list. */
export async function fieldsIn(text: string, path: string): Promise<Record<string, unknown> | undefined> {
  const content = (await import("./yaml.ts")).parseYaml(text, path) ?? {};
  if (typeof content !== "object" || Array.isArray(content)) return undefined;
  // In YAML, a field with nothing after it is null.
  const fields = Object.fromEntries(Object.entries(content).filter(([, value]) => value !== null)) as JsonObject;
  if (Task.partial().safeParse(fields).success) return fields;
  return unquoteValues(fields, JsonObject.parse(z.toJSONSchema(Task, { io: "input" }))) as JsonObject;
}

export async function loadScript(path: string): Promise<Script> {
  const refusal = () =>
    new UsageError(`${path} is larger than ${MAX_SCRIPT_BYTES / 2 ** 20} MiB, the limit for a script.`);
  return parseInput(Script, await readData(path, MAX_SCRIPT_BYTES, refusal), path);
}

export async function readData(path: string, maxBytes: number, tooLarge: () => Error): Promise<unknown> {
  return (await import("./yaml.ts")).parseYaml(await readText(path, maxBytes, tooLarge), path);
}

async function readText(path: string, maxBytes: number, tooLarge: () => Error): Promise<string> {
  const bytes = await buffer(createReadStream(path, { end: maxBytes })).catch((cause: unknown) => {
    throw cannotRead(path, cause);
  });
  if (bytes.length > maxBytes) throw tooLarge();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new UsageError(`${path} is not UTF-8 text. Save it as UTF-8.`, { cause });
  }
}
