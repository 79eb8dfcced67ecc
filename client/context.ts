import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Client } from "@temporalio/client";
import { isDatabaseUnavailable } from "../store/database.ts";
import { Notifications } from "../store/notifications.ts";
import { Credentials, type Variables } from "../store/settings/credentials.ts";
import { readSettings, type Settings, type TemporalTarget } from "../store/settings/settings.ts";
import { openStore, type Store } from "../store/store.ts";
import { NO_WORKER, presentWorkers, waitingWork } from "../store/workers.ts";
import { isTemporalUnavailable } from "./errors.ts";
import { checkExternalPostgres, checkExternalTemporal } from "./stack/external.ts";
import { ensureStack } from "./stack/index.ts";
import { StackMonitor } from "./stack/monitor.ts";
import { readState, type Stack } from "./stack/state.ts";

export interface ConnectOptions {
  /** Where settings, keys and PATH are read. Default: `process.env`, at the time of each call. */
  env?: Variables;
  /**
   * Gets a line when there is something to wait for, such as the local stack's start. Without it, an outage is a
   * warning of the process.
   */
  onProgress?: (message: string) => void;
  /** If false, a local stack that is down gets its worker only once a call needs one. Reading never does. */
  startWorker?: boolean;
}

const OUTAGE_LIMIT_MS = 30_000;
const OUTAGE_PAUSE_MS = 300;

/** The connections behind one `connect`. */
export class ClientContext implements AsyncDisposable {
  readonly notifications: Notifications;
  readonly credentials: Credentials;
  readonly monitor: StackMonitor;
  /** Tells the user of something that has gone wrong, and that the call outlasts. */
  readonly warn: (message: string) => void;
  readonly #options: ConnectOptions;
  #hasAskedForWorker: boolean;
  #temporal: { target: TemporalTarget; client: Promise<Client> } | undefined;
  #isClosed = false;

  private constructor(
    readonly env: Variables,
    readonly settings: Settings,
    readonly store: Store,
    { stack, options }: { stack: Stack; options: ConnectOptions },
  ) {
    this.notifications = new Notifications(stack.databaseUrl);
    this.credentials = new Credentials(settings.home);
    this.warn = options.onProgress ?? ((message) => process.emitWarning(message, "DroverWarning"));
    this.monitor = new StackMonitor(settings, store, stack, this.warn);
    this.#options = options;
    this.#hasAskedForWorker = options.startWorker ?? true;
  }

  static async open(options: ConnectOptions): Promise<ClientContext> {
    const { env = process.env, onProgress, startWorker } = options;
    const settings = readSettings(env);
    const stack = await ensureStack(settings, { onProgress, needsWorker: startWorker });
    const location = { ...settings, databaseUrl: stack.databaseUrl };
    if (settings.hasExternalWorkers) await checkExternalPostgres(stack.databaseUrl);
    const store = await retryOnOutage(() => openStore(location));
    const context = new ClientContext(env, settings, store, { stack, options });
    // The command's own first query reports a Postgres that has gone since.
    if (onProgress) await context.#reportMissingWorker().catch(() => {});
    return context;
  }

  async #reportMissingWorker(): Promise<void> {
    const { settings, store } = this;
    if (settings.hasExternalWorkers) {
      if ((await presentWorkers(store, store.taskQueue)).length === 0) this.monitor.report(NO_WORKER);
    } else if (!this.#hasAskedForWorker && readState(settings.home)?.withoutWorker) {
      const work = await waitingWork(store);
      if (work) this.warn(`No worker is running for ${work}. \`drover up\` starts one.`);
    }
  }

  get stack(): Stack {
    return this.monitor.stack;
  }

  /** Call before asking for work. The first call may start the local worker. Later ones only repair a crash. */
  async requireWorker(): Promise<void> {
    if (this.#hasAskedForWorker) return this.monitor.requireUp();
    this.monitor.stack = await ensureStack(this.settings, { onProgress: this.#options.onProgress });
    this.#hasAskedForWorker = true;
  }

  /** The news of a run or an errand, for whoever waits for it. The stack is watched meanwhile. */
  async follow(id: string): Promise<Disposable & { changed(): Promise<void> }> {
    const changes = await this.notifications.subscribe(id);
    const watch = this.monitor.watch();
    const end = () => [changes, watch].forEach((held) => held[Symbol.dispose]());
    return { changed: () => changes.changed(), [Symbol.dispose]: end };
  }

  /** Repeats a read while the servers restart. A local stack that has died is repaired. */
  read<Result>(read: () => Promise<Result>): Promise<Result> {
    return this.#retry(read, {});
  }

  /** The same with no limit, so that following a run survives what the run itself survives. */
  persist<Result>(work: () => Promise<Result>, signal?: AbortSignal): Promise<Result> {
    return this.#retry(work, { limitMs: Infinity, signal });
  }

  async #retry<Result>(work: () => Promise<Result>, { limitMs, signal }: { limitMs?: number; signal?: AbortSignal }) {
    let watch: Disposable | undefined;
    try {
      return await retryOnOutage(work, limitMs, (error) => {
        signal?.throwIfAborted();
        if (this.#isClosed) throw error;
        this.monitor.requireHome();
        watch ??= this.monitor.watch();
      });
    } finally {
      watch?.[Symbol.dispose]();
    }
  }

  /** Loaded on first use: reading runs needs only Postgres, and this package is slow to load. */
  temporal(): Promise<Client> {
    const target = this.stack.temporal;
    if (this.#temporal && isDeepStrictEqual(this.#temporal.target, target)) return this.#temporal.client;
    this.#closeTemporal().catch(() => {});
    const client = this.#connectTemporal(target);
    this.#temporal = { target, client };
    client.catch(() => (this.#temporal = undefined));
    return client;
  }

  async #connectTemporal({ namespace, ...target }: TemporalTarget): Promise<Client> {
    const { Client, Connection } = await import("@temporalio/client");
    // A local stack has checked its own.
    if (this.settings.hasExternalWorkers) await checkExternalTemporal(this.stack.temporal);
    const direct = this.settings.temporal ? {} : { "grpc.enable_http_proxy": 0 };
    // One page of a history can be larger than gRPC's default of 4 MiB.
    const channelArgs = {
      ...direct,
      "grpc.max_reconnect_backoff_ms": 1000,
      "grpc.max_receive_message_length": 2 ** 27,
    };
    return new Client({ namespace, connection: Connection.lazy({ ...target, channelArgs }) });
  }

  async #closeTemporal(): Promise<void> {
    await (await this.#temporal?.client)?.connection.close();
  }

  /** Never fails: the work is done, and a connection that is broken is closed too. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.#isClosed = true;
    this.monitor.stop();
    await Promise.allSettled([this.#closeTemporal(), this.notifications.close(), this.store.database.close()]);
  }
}

/** `onOutage` may throw, to give up. */
async function retryOnOutage<Result>(
  work: () => Promise<Result>,
  limitMs = OUTAGE_LIMIT_MS,
  onOutage?: (error: unknown) => void,
): Promise<Result> {
  for (let sinceMs: number | undefined; ; await sleep(OUTAGE_PAUSE_MS)) {
    try {
      return await work();
    } catch (error) {
      const isOutage = isDatabaseUnavailable(error) || isTemporalUnavailable(error);
      if (!isOutage || performance.now() - (sinceMs ??= performance.now()) > limitMs) throw error;
      onOutage?.(error);
    }
  }
}

export function userName(env: Variables): string {
  return env.USER || env.LOGNAME || "owner";
}
