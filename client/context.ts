import type { Client } from "@temporalio/client";
import { isDatabaseUnavailable } from "../store/database.ts";
import { Notifications } from "../store/notifications.ts";
import { Credentials, type Variables } from "../store/settings/credentials.ts";
import { readSettings, type Settings } from "../store/settings/settings.ts";
import { openStore, type Store } from "../store/store.ts";
import { NO_WORKER, presentWorkers } from "../store/workers.ts";
import { checkExternalPostgres, checkExternalTemporal } from "./stack/external.ts";
import { ensureStack } from "./stack/index.ts";
import type { Stack } from "./stack/state.ts";

export interface ConnectOptions {
  /** Where settings, keys and PATH are read. Default: `process.env`, at the time of each call. */
  env?: Variables;
  /** Gets a line when there is something to wait for, such as the local stack's start. */
  onProgress?: (message: string) => void;
}

const OUTAGE_TRIES = 100;
const OUTAGE_PAUSE_MS = 300;

/** The connections behind one `connect`. */
export class ClientContext implements AsyncDisposable {
  readonly notifications: Notifications;
  readonly credentials: Credentials;
  #temporal: Promise<Client> | undefined;

  private constructor(
    readonly env: Variables,
    readonly settings: Settings,
    readonly stack: Stack,
    readonly store: Store,
  ) {
    this.notifications = new Notifications(stack.databaseUrl);
    this.credentials = new Credentials(settings.home);
  }

  static async open({ env = process.env, onProgress }: ConnectOptions): Promise<ClientContext> {
    const settings = readSettings(env);
    const stack = await ensureStack(settings, { onProgress });
    const location = { ...settings, databaseUrl: stack.databaseUrl };
    if (settings.hasExternalWorkers) await checkExternalPostgres(stack.databaseUrl);
    const store = await retryOnOutage(() => openStore(location));
    if (settings.hasExternalWorkers && onProgress && (await presentWorkers(store, store.taskQueue)).length === 0)
      onProgress(NO_WORKER);
    return new ClientContext(env, settings, stack, store);
  }

  /** Loaded on first use: reading runs needs only Postgres, and this package is slow to load. */
  temporal(): Promise<Client> {
    if (this.#temporal) return this.#temporal;
    this.#temporal = this.#connectTemporal();
    this.#temporal.catch(() => (this.#temporal = undefined));
    return this.#temporal;
  }

  async #connectTemporal(): Promise<Client> {
    const { Client, Connection } = await import("@temporalio/client");
    // A local stack has checked its own.
    if (this.settings.hasExternalWorkers) await checkExternalTemporal(this.stack.temporal);
    const { namespace, ...target } = this.stack.temporal;
    const direct = this.settings.temporal ? {} : { "grpc.enable_http_proxy": 0 };
    // One page of a history can be larger than gRPC's default of 4 MiB.
    const channelArgs = {
      ...direct,
      "grpc.max_reconnect_backoff_ms": 1000,
      "grpc.max_receive_message_length": 2 ** 27,
    };
    return new Client({ namespace, connection: Connection.lazy({ ...target, channelArgs }) });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const temporal = await this.#temporal?.catch(() => undefined);
    await Promise.all([temporal?.connection.close(), this.notifications.close(), this.store.database.close()]);
  }
}

/** Repeats a read while Postgres restarts, so that watching a run survives what the run itself survives. */
export async function retryOnOutage<Result>(read: () => Promise<Result>): Promise<Result> {
  for (let tries = 1; ; tries++) {
    try {
      return await read();
    } catch (error) {
      if (!isDatabaseUnavailable(error) || tries === OUTAGE_TRIES) throw error;
      await new Promise((resolve) => setTimeout(resolve, OUTAGE_PAUSE_MS));
    }
  }
}

export function userName(env: Variables): string {
  return env.USER || env.LOGNAME || "owner";
}
