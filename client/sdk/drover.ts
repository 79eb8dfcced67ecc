import { z } from "zod";
import type { Json } from "../../core/json.ts";
import type { Message } from "../../core/model/message.ts";
import { parseInput } from "../../core/parse.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import { Labels, type RunInfo } from "../../core/run/run.ts";
import type { TaskDefinition } from "../../core/task/definition.ts";
import type { GcReport } from "../../store/gc/collect.ts";
import type { RunEvent } from "../../store/trace/events.ts";
import { describeRuns } from "../../store/trace/run-info.ts";
import { resolveRun } from "../../store/trace/runs.ts";
import { positionAt, readTranscript } from "../../store/trace/steps.ts";
import type { BackupInfo } from "../backup/index.ts";
import { ClientContext, type ConnectOptions } from "../context.ts";
import type { CheckOptions } from "../runs/check.ts";
import type { MergeOptions } from "../runs/merge.ts";
import type { MetaAgentName, MetaAgentRequest } from "../runs/meta-agents.ts";
import type { StartOptions } from "../runs/start.ts";
import type { EventsOptions } from "../runs/watch.ts";
import type { ProjectFile } from "../tasks/project-file.ts";
import type { GcOptions } from "./gc.ts";
import type { InitOptions, InitResult } from "./init.ts";
import type { Inspection } from "./inspection/index.ts";
import { RunHandle } from "./run-handle.ts";
import type { Schedules } from "./schedules.ts";
import type { ScopeOptions, StateHandle } from "./shared-state.ts";
import { type VerdictStats, verdictStats } from "./stats.ts";

/** Starts the local stack if it is not running. */
export async function connect(options: ConnectOptions = {}): Promise<Drover> {
  return new Drover(await ClientContext.open(options));
}

export class Drover implements AsyncDisposable {
  readonly #context: ClientContext;

  constructor(context: ClientContext) {
    this.#context = context;
  }

  /** Resolves once the run is durable. From then on it does not need this process. */
  async start<Input = unknown, Output = Json>(
    task: TaskDefinition<Input, Output>,
    options: StartOptions<NoInfer<Input>> = {},
  ): Promise<RunHandle<Output>> {
    const run = await (await import("../runs/start.ts")).startRun(this.#context, task, options);
    return new RunHandle(this.#context, run, task.output instanceof z.ZodType ? task.output : undefined);
  }

  /** Starts a run with no model, in which the gate judges the changes in a repository's folder. */
  async check(options: CheckOptions = {}): Promise<RunHandle> {
    return new RunHandle(this.#context, await (await import("../runs/check.ts")).startCheck(this.#context, options));
  }

  /** Tries the project's checks in the sandbox and, if they can run there, writes them to its `drover.yaml`. */
  async init(options: InitOptions = {}): Promise<InitResult> {
    return (await import("./init.ts")).initProject(this.#context, options);
  }

  /** The `drover.yaml` that `start` would use, with what in it needs approval. `prompt` is that of the task to start. */
  async projectFile(options: { workspace?: string; prompt?: string } = {}): Promise<ProjectFile | undefined> {
    const { workspacePath } = await (await import("../tasks/location.ts")).locateWorkspace(options.workspace);
    return (await import("../tasks/project-file.ts")).readProjectFile(this.#context, workspacePath, options.prompt);
  }

  /** Approves what `projectFile` read. If the file has changed since, it needs approval again. */
  async trust(file: ProjectFile): Promise<void> {
    await (await import("../tasks/project-file.ts")).trust(this.#context, file);
  }

  /** Takes an id, a unique prefix, or `last` for the newest run of the project that holds the current directory. */
  async get(id: string): Promise<RunHandle> {
    return new RunHandle(this.#context, await this.#context.read(() => resolveRun(this.#context.store, id)));
  }

  /** Starts a run on two runs' merged files, which must pass the checks of both. A conflict throws `MergeConflictError`. */
  async merge(id: string, other: string, options: MergeOptions = {}): Promise<RunHandle> {
    const { mergeRuns } = await import("../runs/merge.ts");
    return new RunHandle(this.#context, await mergeRuns(this.#context, [id, other], options));
  }

  /** Starts one of the meta-agents that ship with Drover. */
  async startMetaAgent(name: MetaAgentName, request: MetaAgentRequest): Promise<RunHandle> {
    const { startMetaAgent } = await import("../runs/meta-agents.ts");
    return new RunHandle(this.#context, await startMetaAgent(this.#context, name, request));
  }

  /** A run's conversation, at its head or after step `at`. Sensitive values are masked. */
  async transcript(id: string, { at }: { at?: number } = {}): Promise<Message[]> {
    const { store } = this.#context;
    const { state } = await positionAt(store, await resolveRun(store, id), at);
    return privacyOf(state).mask(await readTranscript(store, state.transcript));
  }

  /** Readings of a run for display: its tree of forks, diffs, proofs, usage and shared state. */
  async inspect(id: string): Promise<Inspection> {
    const { Inspection } = await import("./inspection/index.ts");
    return new Inspection(this.#context, await resolveRun(this.#context.store, id));
  }

  /** A task that `drover worker --tasks` has registered. */
  async task(name: string): Promise<TaskDefinition> {
    return (await import("../../store/programs.ts")).namedTask(this.#context.store, name);
  }

  /** Stores the tasks that a code file exports, so that they can be started by name. Returns the names. */
  async register(file: string): Promise<string[]> {
    return (await import("./serve.ts")).registerTasks(this.#context, file);
  }

  /** The steps of all runs, as they commit. A reader that keeps its last cursor misses none and sees none twice. */
  async *events(options: EventsOptions = {}): AsyncGenerator<RunEvent> {
    yield* (await import("../runs/watch.ts")).watchEvents(this.#context, options);
  }

  /** One scope of the state that a team of agents shares. */
  async state(scope: string, options: ScopeOptions = {}): Promise<StateHandle> {
    return new (await import("./shared-state.ts")).StateHandle(this.#context, scope, options);
  }

  async schedules(): Promise<Schedules> {
    return new (await import("./schedules.ts")).Schedules(this.#context);
  }

  /** Removes old or named runs, and all stored content that no run needs. Safe beside live runs. */
  async gc(options: GcOptions = {}): Promise<GcReport> {
    return (await import("./gc.ts")).collectGarbage(this.#context, options);
  }

  /** Copies the store to a directory, or brings the copy there up to date. Runs go on meanwhile. */
  async backup(directory: string): Promise<BackupInfo> {
    return (await import("../backup/backup.ts")).backUp(this.#context, directory);
  }

  /** Newest first. With `labels`, only the runs that have all of them. */
  async list({ limit, labels = {} }: { limit?: number; labels?: Labels } = {}): Promise<RunInfo[]> {
    const filter = { limit, labels: parseInput(Labels, labels, "The labels") };
    return this.#context.read(() => describeRuns(this.#context.store, filter));
  }

  /** How the agents' claims to be done were judged, by task and model. */
  stats(): Promise<VerdictStats[]> {
    return this.#context.read(() => verdictStats(this.#context.store));
  }

  /** Closes this process's connections. Runs and the stack go on. */
  close(): Promise<void> {
    return this.#context[Symbol.asyncDispose]();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
