import { randomBytes } from "node:crypto";
import { homedir } from "node:os";
import { z } from "zod";
import { errorMessage, UsageError } from "../../core/errors.ts";
import { type Hash, Json } from "../../core/json.ts";
import { DEFAULT_LIMITS, NO_USAGE, withLimits } from "../../core/limits.ts";
import { parseInput } from "../../core/parse.ts";
import { EMPTY_LEDGER } from "../../core/plan.ts";
import { headOf, setupFrom } from "../../core/progress.ts";
import { type Project, systemPrompt, taskPrompt } from "../../core/prompt.ts";
import { workflowOptions } from "../../core/protocol.ts";
import { runIdFor } from "../../core/run.ts";
import type { RunState } from "../../core/state.ts";
import { MAX_TASK_BYTES, type Task } from "../../core/task.ts";
import { oneLine } from "../../core/text.ts";
import { toolDefinitions } from "../../core/tools.ts";
import { displayPath } from "../../core/tree.ts";
import type { BlobBatch } from "../../store/blobs.ts";
import { Draft } from "../../store/draft.ts";
import { importWorkspace } from "../../store/files/import.ts";
import { resolveInTree } from "../../store/files/resolve.ts";
import type { Run } from "../../store/runs.ts";
import type { Store } from "../../store/store.ts";
import type { Context } from "./context.ts";
import { type TaskDefinition, tooLarge, toTask } from "./define-task.ts";
import { chooseModel, defaultModel, keysFor, saveKeys } from "./models.ts";

export interface ImportControls {
  /** Cancels the import. Nothing is left of the run. */
  signal?: AbortSignal;
  /** Gets the number of files that the import has seen. */
  onImportProgress?: (files: number) => void;
}

export interface StartOptions<Input = unknown> extends ImportControls {
  /** Default: the current directory. */
  workspace?: string;
  input?: Input;
}

const INSTRUCTION_FILES = ["AGENTS.md", "CLAUDE.md"];

export function newRunId(name: string): string {
  return runIdFor(name, randomBytes(4).toString("hex"));
}

/** Everything that can be wrong with the request is found before the import, which is the slow part. */
export async function startRun(
  context: Context,
  definition: TaskDefinition<unknown, unknown>,
  options: StartOptions,
): Promise<Run> {
  const { store, env } = context;
  const task = toTask(definition, "The task");
  await requireValidSchemas(task);
  const input = await checkedInput(definition, task, options.input);
  const batch = store.blobs.batch();
  const choice = await chooseModel(batch, task.model ?? defaultModel(env), task.modelOptions);
  const keys = await keysFor(context, choice);
  const temporal = context.temporal();

  const files = await takeIn(context, batch, { ...options, directory: options.workspace ?? ".", task });
  const draft = new Draft(store, { tree: files.tree, state: await initialState(batch, task, files) }, batch);
  const project = await describeProject(store, files.tree, files.leftOut);
  await draft.append({ role: "system", text: systemPrompt(project), tools: toolDefinitions(task.output) });
  await draft.append({ role: "user", text: taskPrompt(task, input) });

  const name = oneLine(task.name ?? task.prompt, 200);
  const id = newRunId(name);
  const host = { path: env.PATH ?? "", home: env.HOME ?? homedir() };
  const site = { workspacePath: files.workspacePath, gitPath: files.gitPath, host };
  const run: Run = { id, name, rootId: id, spec: { site, ...choice, ancestors: [] } };
  await saveKeys(context, [id], keys);
  const first = await draft.create([run], {
    kind: "start",
    intent: { prompt: task.prompt, input },
    outcome: { leftOut: files.leftOut },
  });
  await (await temporal).workflow.start("run", { ...workflowOptions(store.id, id), args: [{ head: headOf(first) }] });
  return run;
}

/** Imports the user's folder. `excluded` is stored, so that `apply` leaves those paths alone. */
export async function takeIn(
  context: Context,
  batch: BlobBatch,
  request: ImportControls & { directory: string; task: Task },
) {
  const { directory, task, signal, onImportProgress: onProgress } = request;
  const options = { directory, exclude: task.exclude, home: context.settings.home, signal, onProgress };
  const imported = await importWorkspace(context.store, options);
  return {
    ...imported,
    excluded: await batch.putJson(imported.leftOut.map(({ path }) => path)),
    leftOut: imported.leftOut.map(({ path, reason }) => ({ path: displayPath(path), reason })),
  };
}

async function initialState(
  batch: BlobBatch,
  task: Task,
  { tree, excluded }: { tree: Hash; excluded: Hash },
): Promise<RunState> {
  return {
    task: await batch.putJson(task),
    transcript: null,
    next: setupFrom(task, 0),
    origin: { tree, seq: 0, excluded },
    baseline: tree,
    ledger: await batch.putJson(EMPTY_LEDGER),
    services: [],
    rejections: 0,
    verdict: null,
    ending: null,
    usage: NO_USAGE,
    budgetStart: NO_USAGE,
    limits: withLimits(DEFAULT_LIMITS, task.limits),
    pauseAtTurn: null,
    pause: null,
  };
}

export async function requireValidSchemas(task: Task): Promise<void> {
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

async function checkedInput(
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

async function describeProject({ trees, blobs }: Store, snapshot: Hash, leftOut: { path: string }[]): Promise<Project> {
  const workspace = await trees.subtree(snapshot, "workspace");
  const project = {
    names: (await trees.list(workspace)).map(({ name, type }) => displayPath(name) + (type === "directory" ? "/" : "")),
    excluded: leftOut.map(({ path }) => path),
  };
  for (const file of INSTRUCTION_FILES) {
    const entry = await resolveInTree(trees, workspace, file);
    if (entry?.type !== "file" || entry.size === 0 || entry.size > 16 * MAX_TASK_BYTES) continue;
    return { ...project, instructions: { file, text: new TextDecoder().decode(await blobs.read(entry.hash)) } };
  }
  return project;
}
