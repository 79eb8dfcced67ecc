import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Connection } from "./connection.ts";

/** Carries the id of a run, or of an `exec`, that has news. */
export const RUN_CHANNEL = "drover_runs";

export const ANY_RUN = "*";

/** A notification is only a hint: one that is lost with a connection costs this much delay. */
const POLL_MS = 1000;

interface Subscription extends Disposable {
  /** Resolves at once if there was news since the last call, and after a second at the latest. */
  changed(): Promise<void>;
}

/** Wakes readers when a run changes. It connects on first use, and again after Postgres has been away. */
export class Notifications {
  readonly #changes = new EventEmitter().setMaxListeners(0);
  #connection: Promise<Connection | undefined> | undefined;
  #closed = false;

  constructor(private readonly databaseUrl: string) {}

  /** Subscribe before reading, so that nothing falls between the read and the wait. */
  async subscribe(...ids: string[]): Promise<Subscription> {
    let hasNews = false;
    let wake: (() => void) | undefined;
    const listener = () => {
      hasNews = true;
      wake?.();
    };
    for (const id of ids) this.#changes.on(id, listener);
    // A server that is silent must not hold up the reader, who polls meanwhile.
    await Promise.race([this.#listen(), sleep(POLL_MS, undefined, { ref: false })]);
    return {
      changed: async () => {
        void this.#listen();
        if (!hasNews) {
          const timer = setTimeout(listener, POLL_MS);
          await new Promise<void>((resolve) => (wake = resolve));
          clearTimeout(timer);
        }
        hasNews = false;
      },
      [Symbol.dispose]: () => ids.forEach((id) => this.#changes.off(id, listener)),
    };
  }

  async close(): Promise<void> {
    this.#closed = true;
    await (await this.#connection)?.end();
  }

  async #listen(): Promise<void> {
    if (!this.#closed) await (this.#connection ??= this.#connect());
  }

  async #connect(): Promise<Connection | undefined> {
    const client = new Connection({ connectionString: this.databaseUrl });
    // A lost connection is reported more than once, and by the second time it may have a successor.
    let isLost = false;
    const forget = () => {
      if (!isLost) this.#connection = undefined;
      isLost = true;
    };
    client
      .on("error", forget)
      .on("notification", ({ payload = "" }) => [payload, ANY_RUN].forEach((id) => this.#changes.emit(id)));
    try {
      await client.connect();
      await client.query(`listen ${RUN_CHANNEL}`);
      return client;
    } catch {
      forget();
      void client.end();
      return undefined;
    }
  }
}
