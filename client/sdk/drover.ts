import { z } from "zod";
import type { Json } from "../../core/json.ts";
import type { RunInfo } from "../../core/run.ts";
import { describeRuns, resolveRun } from "../../store/runs.ts";
import { type ConnectOptions, Context, outlasting } from "./context.ts";
import type { TaskDefinition } from "./define-task.ts";
import { RunHandle } from "./run-handle.ts";
import type { StartOptions } from "./start.ts";

/** Starts the local stack if it is not running. */
export async function connect(options: ConnectOptions = {}): Promise<Drover> {
  return new Drover(await Context.open(options));
}

export class Drover implements AsyncDisposable {
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
  }

  /** Resolves once the run is durable. From then on it does not need this process. */
  async start<Input = unknown, Output = Json>(
    task: TaskDefinition<Input, Output>,
    options: StartOptions<NoInfer<Input>> = {},
  ): Promise<RunHandle<Output>> {
    const run = await (await import("./start.ts")).startRun(this.#context, task, options);
    return new RunHandle(this.#context, run, task.output instanceof z.ZodType ? task.output : undefined);
  }

  /** Takes an id, a unique prefix or `last`. */
  async get(id: string): Promise<RunHandle> {
    return new RunHandle(this.#context, await outlasting(() => resolveRun(this.#context.store, id)));
  }

  /** Newest first. */
  list(options: { limit?: number } = {}): Promise<RunInfo[]> {
    return outlasting(() => describeRuns(this.#context.store, options));
  }

  /** Closes this process's connections. Runs and the stack go on. */
  close(): Promise<void> {
    return this.#context.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
