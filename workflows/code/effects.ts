import { z } from "zod";
import type { PlanStep } from "../../core/gate/plan.ts";
import type { Verdict } from "../../core/gate/verdict.ts";
import type { Json } from "../../core/json.ts";
import type { EndStatus } from "../../core/run/state.ts";
import type { HttpArguments } from "../../core/sandbox/http.ts";
import { EffectError, type ToolDefinition } from "../../core/task/authoring.ts";
import { type ExportedTask, jsonSchema, type TaskDefinition } from "../../core/task/definition.ts";
import type { HoldRule, Service } from "../../core/task/task.ts";
import type { Duration } from "../../core/units.ts";
import { Conversations, type ModelReply, type ModelRequest } from "./conversations.ts";
import { type CommandResult, Runs } from "./runs.ts";
import { StateEffects } from "./shared-state.ts";

/** An agent's task, written in place, or any task that this file exports. */
export type Subtask<Input = unknown, Output = Json> = Omit<TaskDefinition<Input, Output>, "prompt"> &
  Pick<ExportedTask, "prompt" | "run" | "tools">;

export interface SubtaskResult<Output = Json> {
  id: string;
  status: EndStatus;
  passed: boolean;
  summary: string;
  output?: Output;
  verdict?: Verdict;
}

export interface EffectsHost {
  /** Resolves with the effect's value, once it is a step. */
  ask: (tool: string, args: object) => Promise<unknown>;
  /** The name under which the task's file exports this task, and that file's hash. */
  locate: (task: object) => { code: string; export: string } | undefined;
}

/**
 * All that a task's function can do. Each call is one step. Calls that are made together run in the order in which
 * they were made, but a wait holds up no other call. One that fails throws `EffectError`.
 */
export class Effects {
  /** Watching, steering and branching other runs. */
  readonly runs = new Runs((tool, args) => this.ask(tool, args));
  /** For a task that has `state`. */
  readonly state = new StateEffects((tool, args) => this.ask(tool, args));
  readonly #conversations = new Conversations((args) => this.ask("model_turn", args));

  constructor(protected readonly host: EffectsHost) {}

  /** Does not throw for a command that fails or times out: look at the result. */
  bash(command: string, options: { timeoutSeconds?: number } = {}): Promise<CommandResult> {
    return this.ask("bash", { command, ...options });
  }

  readFile(path: string): Promise<string> {
    return this.ask("read_text", { path });
  }

  async writeFile(path: string, content: string): Promise<void> {
    await this.ask("write_file", { path, content });
  }

  /** `old` must occur exactly once. */
  async editFile(path: string, change: { old: string; new: string }): Promise<void> {
    await this.ask("edit_file", { path, old: change.old, new: change.new });
  }

  /** Resolves with the status line, the headers and the body, as an agent would read them. */
  http(request: HttpArguments): Promise<string> {
    return this.ask("http", request);
  }

  async startService(service: Service): Promise<void> {
    await this.ask("start_service", service);
  }

  async stopService(name: string): Promise<void> {
    await this.ask("stop_service", { name });
  }

  /** One question to a model, with no tools and no memory. With `schema`, the answer is a value that fits it. */
  model(prompt: string, options?: { system?: string; model?: string }): Promise<string>;
  model<Value>(prompt: string, options: { system?: string; model?: string; schema: z.ZodType<Value> }): Promise<Value>;
  /** One turn of a conversation that the function keeps. The reply's calls are the function's to run and to answer. */
  model(request: ModelRequest): Promise<ModelReply>;
  async model(
    prompt: string | ModelRequest,
    options: { system?: string; model?: string; schema?: z.ZodType } = {},
  ): Promise<unknown> {
    if (typeof prompt === "object") return this.#conversations.turn(prompt);
    const { system, model, schema } = options;
    const answer = await this.ask("model", { prompt, system, model, schema: jsonSchema(schema, "The model call") });
    return schema ? parsed(schema, answer) : answer;
  }

  /** The tool must be among the task's `tools`. */
  call<Schema extends z.ZodType, Result>(
    tool: ToolDefinition<Schema, Result>,
    args: z.input<Schema> & object,
  ): Promise<Awaited<Result>> {
    return this.ask(tool.name, args);
  }

  /** Runs a task as a child workflow on a copy of the files, and merges its changes back if it passes its gate. */
  async subtask<Input, Output>(
    task: Subtask<Input, Output>,
    options: { input?: Input } = {},
  ): Promise<SubtaskResult<Output>> {
    const result = await this.join(await this.spawn(task, options));
    const output =
      task.output instanceof z.ZodType && result.passed ? parsed(task.output, result.output) : result.output;
    return { ...result, output: output as Output };
  }

  /**
   * Starts a sub-task, and returns its run's id. It is cancelled if this run ends first, or is reverted past this.
   * `hold` are this run's rules for it, in force from its first step.
   */
  spawn<Input>(task: Subtask<Input, unknown>, options: { input?: Input; hold?: HoldRule[] } = {}): Promise<string> {
    const { run, tools, input, output, ...fields } = task;
    const place = run || tools ? this.host.locate(task) : undefined;
    if ((run || tools) && !place)
      throw new EffectError("A sub-task with `run` or `tools` must be exported from the task's file.", "failed");
    const data = { ...fields, input: jsonSchema(input, "The sub-task"), output: jsonSchema(output, "The sub-task") };
    return this.ask("spawn", { task: place ?? data, input: options.input, hold: options.hold });
  }

  /** Waits for a run that this one started. Unless `takeFiles` is off, a run that passed has its changes merged in. */
  join(id: string, { takeFiles = true } = {}): Promise<SubtaskResult> {
    return this.ask("join", { run: id, takeFiles });
  }

  /** Code needs no plan to act. One gives the gate checks of the task's own, as it does for an agent. */
  async commitPlan(steps: PlanStep[], options: { changesBehaviour?: boolean } = {}): Promise<void> {
    await this.ask("commit_plan", { steps, ...options });
  }

  /** Throws if a check fails. */
  async prove(steps?: string[]): Promise<void> {
    await this.ask("prove", { steps });
  }

  /** What people have told this run since the last call, by `steer` or `continue`. */
  messages(): Promise<string[]> {
    return this.ask("messages", {});
  }

  /** Race it against another wait, to give that one a time limit. */
  sleep(duration: Duration): Promise<void> {
    return this.ask("sleep", { duration });
  }

  /** Ends the run with no claim of success. */
  giveUp(reason: string): Promise<never> {
    return this.ask("give_up", { reason });
  }

  /** The value comes from the store, where the runtime itself put it. */
  protected ask<Value>(tool: string, args: object): Promise<Value> {
    return this.host.ask(tool, args) as Promise<Value>;
  }
}

function parsed<Value>(schema: z.ZodType<Value>, value: unknown): Value {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  throw new EffectError(z.prettifyError(result.error), "failed");
}
