import { z } from "zod";
import { withDefaults } from "../../core/defaults.ts";
import { errorMessage, UsageError } from "../../core/errors.ts";
import { Json } from "../../core/json.ts";
import { parseInput } from "../../core/parse.ts";
import { reaches, ruleFor } from "../../core/sandbox/hosts.ts";
import { type TaskDefinition, tooLarge, toTask } from "../../core/task/definition.ts";
import { withRootPaths } from "../../core/task/folder.ts";
import { destinationOf, MCP_SEPARATOR } from "../../core/task/mcp.ts";
import { MAX_TASK_BYTES, RULE_WORDS, type Task } from "../../core/task/task.ts";
import { closest } from "../../core/text.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import { checkProblem } from "../../store/check-problem.ts";
import { builtInTools } from "../../store/tool-catalogue.ts";
import type { ClientContext } from "../context.ts";
import { storeProgram } from "./code-file.ts";
import { storeHiddenTests } from "./hidden-tests.ts";
import type { WorkspaceLocation } from "./location.ts";
import { modelFromEnv } from "./models.ts";
import { defaultsAt } from "./project-file.ts";

export interface TaskRequest {
  definition: object;
  input?: unknown;
  /** Where its run starts. */
  location?: WorkspaceLocation;
  /** What it takes from the `drover.yaml` there. Default: all. */
  defaults?: "none" | "all but the model";
}

/** Checks all that can be checked of a task, and stores the files that it names, which a worker cannot read. */
export async function prepareTask(context: ClientContext, batch: BlobBatch, given: TaskRequest): Promise<Task> {
  const task = await wholeTask(context, given);
  requireKnownTools(task);
  requireUsableTools(task);
  if (!task.program?.hasRun) requireGrantedServers(task);
  for (const [index, check] of (task.checks ?? []).entries()) {
    const problem = await checkProblem(check, task);
    if (problem !== undefined) throw new UsageError(`The task: checks[${index}]: ${problem}`);
  }
  return storeTask(context, batch, task, given.input);
}

/** The part of `prepareTask` that does not depend on what a project's defaults add. */
export async function storeTask({ store }: ClientContext, batch: BlobBatch, task: Task, input: unknown): Promise<Task> {
  await requireValidSchemas(task);
  return storeProgram(store, batch, await storeHiddenTests(store, batch, task), input);
}

async function wholeTask(
  context: ClientContext,
  { definition, location, defaults: wanted }: TaskRequest,
): Promise<Task> {
  const own = withRootPaths(toTask(definition, "The task"), location?.folder);
  const defaults = location && wanted !== "none" ? await defaultsAt(context, location, own.prompt) : undefined;
  if (defaults === undefined) return own;
  const { model: _, modelOptions: __, ...rest } = defaults;
  return withDefaults(own, wanted === "all but the model" ? rest : defaults, { model: modelFromEnv(context.env) });
}

/** A misspelled name in `approve` would hold nothing, and nobody would notice. */
function requireKnownTools({ approve = [], program, mcp = {} }: Task): void {
  const builtIn = [...RULE_WORDS, ...builtInTools().map(({ name }) => name)];
  const own = program?.tools.map(({ name }) => name) ?? [];
  const taken = own.find((name, index) => builtIn.includes(name) || own.indexOf(name) !== index);
  if (taken !== undefined)
    throw new UsageError(`The task: there is already a tool named ${taken}. Give yours another name.`);
  for (const name of approve.flatMap((rule) => (typeof rule === "string" ? rule : (rule.tool ?? [])))) {
    if (builtIn.includes(name) || own.includes(name)) continue;
    // These are known only once the server has listed them, and are checked then.
    if (Object.keys(mcp).some((server) => name.startsWith(server + MCP_SEPARATOR))) continue;
    const meant = closest(name, [...builtIn, ...own]);
    const cure = meant ? `Did you mean "${meant}"?` : `It takes a tool's name, or one of ${RULE_WORDS.join(", ")}.`;
    throw new UsageError(`The task: approve: there is no tool "${name}". ${cure}`);
  }
}

function requireUsableTools({ builtinTools = [], state }: Task): void {
  const tools = builtInTools().filter(({ only }) => only !== "code");
  const names = tools.map(({ name }) => name);
  for (const name of builtinTools) {
    const tool = tools.find((each) => each.name === name);
    if (tool?.only === "state" && state === undefined)
      throw new UsageError(`The task: builtinTools: ${name} needs the task to have \`state\`.`);
    if (tool) continue;
    const meant = closest(name, names);
    const cure = meant ? `Did you mean "${meant}"?` : `They are ${names.join(", ")}. Your own need no naming.`;
    throw new UsageError(`The task: builtinTools: Drover has no tool "${name}". ${cure}`);
  }
}

function requireGrantedServers({ mcp = {}, grants }: Task): void {
  for (const [name, { url }] of Object.entries(mcp)) {
    if (url === undefined) continue;
    const { host, port } = destinationOf(url);
    if (reaches(grants?.network ?? [], { host, port })) continue;
    throw new UsageError(
      `The task: mcp.${name}: its host is not granted. Add ${ruleFor({ host, port })} to grants.network.`,
    );
  }
}

async function requireValidSchemas(task: Task): Promise<void> {
  for (const field of ["input", "output"] as const) {
    const schema = task[field];
    if (schema === undefined) continue;
    const { compileSchema } = await import("../../store/json-schema.ts");
    try {
      compileSchema(schema, field);
    } catch (cause) {
      throw new UsageError(`The task's \`${field}\` is not a valid JSON Schema: ${errorMessage(cause)}`, { cause });
    }
  }
}

export async function checkedInput(
  definition: TaskDefinition<unknown, unknown>,
  task: Task,
  given: unknown,
): Promise<Json | undefined> {
  const value = definition.input instanceof z.ZodType ? parseInput(definition.input, given, "The input") : given;
  if (value === undefined) {
    if (task.input === undefined || definition.input instanceof z.ZodType) return undefined;
    throw new UsageError("The task needs an input. Give it with --input JSON.");
  }
  const text = JSON.stringify(value);
  if (Buffer.byteLength(text) > MAX_TASK_BYTES) throw tooLarge("The input");
  const input = Json.parse(JSON.parse(text));
  if (task.input === undefined || definition.input instanceof z.ZodType) return input;
  const problem = (await import("../../store/json-schema.ts")).compileSchema(task.input, "input")(input);
  if (problem !== undefined) throw new UsageError(`The input does not fit the task's schema: ${problem}.`);
  return input;
}
