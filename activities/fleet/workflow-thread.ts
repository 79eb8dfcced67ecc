import type { Worker as Thread } from "node:worker_threads";
import { Worker } from "@temporalio/worker";

// All workflows of a worker share one thread, and tasks' functions run in it. Temporal tries a workflow that misbehaves
// again for ever, and on Node 20 its way of interrupting one ends the process. This watches the thread from outside.

type StartThread = (typeof Worker)["createWorkflowCreator"];
type Creator = Awaited<ReturnType<StartThread>>;
type Workflow = Awaited<ReturnType<Creator["createWorkflow"]>>;
type Completion = Awaited<ReturnType<Workflow["activate"]>>;

/** `stall`: it has held the thread for too long, or has filled its memory. */
export type Fault = { type: "stall" } | { type: "rejection"; message: string; stack: string };

/** Resolves with whether the fault is that of a task's function. */
export type OnFault = (runId: string, fault: Fault) => Promise<boolean>;

/** Counted in ticks, so that a worker that was frozen sees no stall. */
const TICK_MS = 500;
/** Ten seconds: a workflow task that takes longer has timed out anyway. */
const STALL_TICKS = 20;
/** For this long after a stall, workflows take turns, so that the next stall shows whose it is. */
const TAKING_TURNS_MS = 120_000;
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

/** Temporal's `Worker`, with a workflow thread that is replaced when it stalls or dies. */
export function watchedWorker(onFault: OnFault): Pick<typeof Worker, "create"> {
  return class extends Worker {
    protected static override async createWorkflowCreator(...[bundle, options, logger]: Parameters<StartThread>) {
      if (options.debugMode) return super.createWorkflowCreator(bundle, options, logger);
      const unlimited = { ...options, isolateExecutionTimeoutMs: LONGEST_TIMEOUT_MS };
      const creator = new WatchedCreator(() => super.createWorkflowCreator(bundle, unlimited, logger), onFault);
      await creator.thread();
      return creator;
    }
  };
}

class WatchedCreator implements Creator {
  #thread: Promise<WorkflowThread> | undefined;
  #takeTurnsUntilMs = 0;
  #turn: Promise<unknown> = Promise.resolve();
  #blaming: Promise<unknown> | undefined;

  constructor(
    private readonly start: () => Promise<Creator>,
    private readonly onFault: OnFault,
  ) {}

  thread(): Promise<WorkflowThread> {
    this.#thread ??= WorkflowThread.start(this.start, (busyWith) => this.#replace(busyWith)).catch((error: unknown) => {
      this.#thread = undefined;
      throw error;
    });
    return this.#thread;
  }

  async createWorkflow(options: Parameters<Creator["createWorkflow"]>[0]): Promise<Workflow> {
    const thread = await this.thread();
    const workflow = await thread.unlessLost(() => thread.creator.createWorkflow(options));
    if (workflow === undefined) return this.createWorkflow(options);
    const { workflowId, runId } = options.info;
    // Temporal answers a failure by replaying the workflow, which then is in the new thread.
    const failed = (message: string): Completion => ({ runId, failed: { failure: { message } } });
    return {
      activate: async (activation) => {
        const completion = await this.#inTurn(() => thread.watch(workflowId, () => workflow.activate(activation)));
        if (completion === undefined) {
          // Else the culprit would be tried once more.
          await this.#blaming;
          return failed("The worker has replaced its workflow thread.");
        }
        const { message, cause } = completion.failed?.failure ?? {};
        if (!message?.startsWith("Unhandled Promise rejection")) return completion;
        const fault = {
          type: "rejection",
          message: cause?.message ?? message,
          stack: cause?.stackTrace ?? "",
        } as const;
        // A task's error may quote a value that must stay out of Temporal's history.
        return (await this.onFault(workflowId, fault))
          ? failed("The task's code left a rejected promise.")
          : completion;
      },
      getAndResetSinkCalls: async () => (await thread.unlessLost(() => workflow.getAndResetSinkCalls())) ?? [],
      dispose: () => thread.unlessLost(() => workflow.dispose()),
    };
  }

  async destroy(): Promise<void> {
    await (await this.#thread)?.destroy();
  }

  get #takesTurns(): boolean {
    return performance.now() < this.#takeTurnsUntilMs;
  }

  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    if (!this.#takesTurns) return work();
    const done = this.#turn.then(work);
    this.#turn = done.catch(() => {});
    return done;
  }

  /** The first stall is nobody's fault: the thread may have had several workflows in hand, or the machine too much. */
  #replace([culprit, ...others]: string[]): void {
    if (this.#takesTurns && culprit !== undefined && others.length === 0)
      this.#blaming = this.onFault(culprit, { type: "stall" });
    this.#takeTurnsUntilMs = performance.now() + TAKING_TURNS_MS;
    this.#thread = undefined;
  }
}

class WorkflowThread {
  readonly #busyWith = new Set<{ workflowId: string }>();
  readonly #watchdog: NodeJS.Timeout;
  #stalledTicks = 0;
  #isLost = false;

  /** The SDK keeps its thread to itself, but Node announces each new one. */
  static async start(start: () => Promise<Creator>, onLost: (busyWith: string[]) => void): Promise<WorkflowThread> {
    const threads: Thread[] = [];
    const collect = (thread: Thread) => void threads.push(thread);
    process.on("worker", collect);
    const creator = await start().finally(() => process.off("worker", collect));
    return new WorkflowThread(creator, threads, onLost);
  }

  private constructor(
    readonly creator: Creator,
    threads: Thread[],
    onLost: (busyWith: string[]) => void,
  ) {
    const lose = () => {
      if (this.#isLost) return;
      this.#isLost = true;
      clearInterval(this.#watchdog);
      onLost([...this.#busyWith].map(({ workflowId }) => workflowId));
      for (const thread of threads) void thread.terminate();
    };
    for (const thread of threads) thread.once("error", lose).once("exit", lose);
    this.#watchdog = setInterval(
      () => this.#busyWith.size > 0 && ++this.#stalledTicks > STALL_TICKS && lose(),
      TICK_MS,
    );
  }

  /** Undefined if the thread is lost before it has answered. */
  async unlessLost<Result>(work: () => Promise<Result>): Promise<Result | undefined> {
    try {
      return this.#isLost ? undefined : await work();
    } catch (error) {
      if (this.#isLost) return undefined;
      throw error;
    } finally {
      this.#stalledTicks = 0;
    }
  }

  /** The same for work that runs this workflow's code. */
  async watch<Result>(workflowId: string, work: () => Promise<Result>): Promise<Result | undefined> {
    const entry = { workflowId };
    this.#busyWith.add(entry);
    try {
      return await this.unlessLost(work);
    } finally {
      this.#busyWith.delete(entry);
    }
  }

  async destroy(): Promise<void> {
    this.#isLost = true;
    clearInterval(this.#watchdog);
    await this.creator.destroy();
  }
}
