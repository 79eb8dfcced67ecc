import { existsSync } from "node:fs";
import { errorCode, errorMessage, RefusedError } from "../../core/errors.ts";
import type { Settings } from "../../store/settings/settings.ts";
import type { Store } from "../../store/store.ts";
import { NO_WORKER, presentWorkers } from "../../store/workers.ts";
import { wantedBuild } from "./build.ts";
import { checkExternalTemporal } from "./external.ts";
import { layout } from "./home.ts";
import type { Progress } from "./start.ts";
import { isSupervised, missingParts, readState, type Stack, stackOf } from "./state.ts";

const LOOK_MS = 1000;
/** Asking the servers costs more than looking at the local stack's processes. */
const PROBE_MS = 10_000;
const PROBE_TIMEOUT_MS = 8000;
/** After a repair that failed. */
const REPAIR_PAUSE_MS = 30_000;

const STOPPED = "The local stack was stopped. `drover up` starts it, and its runs go on.";
const NOT_STARTED = "The local stack has no worker. `drover up` starts one.";

/** While a client waits, this repairs a local stack that has died, and says what else is in the way. */
export class StackMonitor {
  readonly #watchers = new Set<{ onProblem?: Progress }>();
  #timer: NodeJS.Timeout | undefined;
  #isLooking = false;
  #repairing: Promise<Stack> | undefined;
  #problem: string | undefined;
  #probeAtMs = 0;
  #repairAtMs = 0;

  constructor(
    private readonly settings: Settings,
    private readonly store: Store,
    /** A local Temporal may come back at another address. */
    public stack: Stack,
    private readonly say: Progress,
  ) {
    // A local stack has just been seen to be up.
    if (!settings.hasExternalWorkers) this.#probeAtMs = performance.now() + PROBE_MS;
  }

  /** Hold it while waiting. `onProblem` is told once a second, for as long as there is one. */
  watch(onProblem?: Progress): Disposable {
    const watcher = { onProblem };
    this.#watchers.add(watcher);
    this.#timer ??= setInterval(() => this.#tick(), LOOK_MS).unref();
    return {
      [Symbol.dispose]: () => {
        this.#watchers.delete(watcher);
        if (this.#watchers.size === 0) this.stop();
      },
    };
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  get problem(): string | undefined {
    return this.#problem;
  }

  /** Says each problem once, and when it is over. */
  report(problem: string | undefined): void {
    if (problem !== this.#problem) this.say(problem ?? "The wait is over. Going on.");
    this.#problem = problem;
  }

  /** Repairs a local stack that has died, and refuses one that was stopped. */
  async requireUp(): Promise<void> {
    const { home, hasExternalWorkers } = this.settings;
    if (hasExternalWorkers) return;
    if (wantedBuild(home) === undefined) throw new RefusedError(STOPPED);
    const state = readState(home);
    if (state?.withoutWorker) throw new RefusedError(NOT_STARTED);
    this.stack = state && isSupervised(state) ? stackOf(this.settings, state) : await this.#repair();
  }

  /** Throws if waiting can no longer help. */
  requireHome(): void {
    const { home, databaseUrl } = this.settings;
    if (databaseUrl === undefined && !existsSync(layout(home).postgres))
      throw new RefusedError(`The store in ${home} has been deleted.`);
  }

  #tick(): void {
    for (const { onProblem } of this.#watchers) if (this.#problem !== undefined) onProblem?.(this.#problem);
    if (this.#isLooking) return;
    this.#isLooking = true;
    void this.#findProblem()
      .catch(errorMessage)
      .then((problem) => this.#timer && this.report(problem))
      .finally(() => (this.#isLooking = false));
  }

  async #findProblem(): Promise<string | undefined> {
    const local = this.settings.hasExternalWorkers ? undefined : await this.#localProblem();
    if (local !== undefined || (this.#problem === undefined && performance.now() < this.#probeAtMs)) return local;
    this.#probeAtMs = performance.now() + PROBE_MS;
    return this.#serverProblem();
  }

  async #localProblem(): Promise<string | undefined> {
    const { home } = this.settings;
    if (wantedBuild(home) === undefined) return STOPPED;
    const state = readState(home);
    if (!state || !isSupervised(state)) {
      // Whoever has asked for the stack since it was stopped is starting it.
      if (this.#problem === STOPPED || performance.now() < this.#repairAtMs) return this.#problem;
      this.stack = await this.#repair();
      return undefined;
    }
    this.stack = stackOf(this.settings, state);
    if (state.withoutWorker) return NOT_STARTED;
    const [part] = missingParts(state);
    return part && (state.failure?.message ?? "Waiting for the local stack.");
  }

  #repair(): Promise<Stack> {
    this.report("The local stack has died. Starting it again.");
    return (this.#repairing ??= import("./start.ts")
      .then(({ repair }) => repair(this.settings, this.say))
      .catch((error: unknown) => {
        this.#repairAtMs = performance.now() + REPAIR_PAUSE_MS;
        throw error;
      })
      .finally(() => (this.#repairing = undefined)));
  }

  async #serverProblem(): Promise<string | undefined> {
    const { temporal } = this.stack;
    let workers;
    try {
      workers = await presentWorkers(this.store, this.store.taskQueue);
    } catch (error) {
      // Its cause changes as a server goes down and comes up.
      const isKnown = this.#problem?.startsWith("Waiting for Postgres");
      return isKnown ? this.#problem : `Waiting for Postgres (${errorMessage(error) || errorCode(error)}).`;
    }
    if (!(await checkExternalTemporal(temporal, PROBE_TIMEOUT_MS).catch(() => false)))
      return `Waiting for Temporal at ${temporal.address}, which does not answer.`;
    if (workers.length > 0) return undefined;
    return this.settings.hasExternalWorkers
      ? NO_WORKER
      : "Waiting for the local worker, which is silent. `drover down` ends it.";
  }
}
