import { randomBytes } from "node:crypto";
import type { Socket } from "node:net";
import pg from "pg";
import { clientConfig, patienceMsOf } from "./database-url.ts";

// A server can vanish with no reset, and behind a pooler or a NAT even TCP's keepalives are still answered. A time limit
// on statements would cut honest ones. So each connection looks for signs of life itself:
//
// - While it is idle, it pings. That also tells the server, which ends a silent session and so frees its locks.
// - While a statement is silent, it asks over another connection whether the server is at work on it.
// - After `TICKS` with neither a byte nor such an answer, it fails.

/** The patience is counted in ticks, and not by the clock, so a process that was frozen blames no one else. */
const TICKS = 6;
const TICKS_BEFORE_ASKING = 2;

/** Names that pg_stat_activity shows have 63 bytes at most. The id is unlike a pid in that it holds through a pooler. */
const SET_UP = `
  select set_config('application_name', $1, false), set_config('idle_in_transaction_session_timeout', $2, false),
         case when $3 and current_setting('idle_session_timeout', true) is not null
              then set_config('idle_session_timeout', $2, false) end`;
const END_SESSIONS = "select pg_terminate_backend(pid) from pg_stat_activity where application_name = any($1::text[])";
const IS_AT_WORK =
  "select from pg_stat_activity where application_name = $1 and wait_event_type is distinct from 'Client'";

/** What this process's connections to one URL have learned. */
interface Server {
  /** Sessions that broke at this end. The other end may hold their locks yet. */
  abandoned: Set<string>;
  /** Until then, connecting fails at once. Else those who queue for a pool would each wait out the patience in turn. */
  silentUntilMs: number;
}

const servers = new Map<string, Server>();
const unresolved = new WeakSet<object>();

/** Whether it was Postgres's name, and not another server's, that could not be looked up. */
export function isUnresolvedDatabase(error: unknown): boolean {
  return unresolved.has(error as object);
}

/** A client that notices a server that has gone silent. An `error` event needs no listener. */
export class Connection extends pg.Client {
  /** pg's own: no statement is under way. */
  declare readonly readyForQuery?: boolean;
  readonly #url: string;
  readonly #patienceMs: number;
  readonly #server: Server;
  readonly #name: string;
  /** The one below TLS. */
  readonly #socket = this.connection.stream as Socket & { _handle?: { writeQueueSize?: number } };
  #phase: "connecting" | "open" | "ending" = "connecting";
  #traffic = "";
  #quietTicks = 0;
  #witness: Connection | undefined;

  constructor({ connectionString: url = "" }: Pick<pg.ClientConfig, "connectionString"> = {}) {
    super(clientConfig(url));
    this.#url = url;
    this.#patienceMs = patienceMsOf(url);
    this.#server = servers.get(url) ?? { abandoned: new Set(), silentUntilMs: 0 };
    servers.set(url, this.#server);
    const given = /[?&]application_name=([\w.-]{1,40})/.exec(url)?.[1];
    this.#name = `${given ?? "drover"} ${randomBytes(8).toString("hex")}`;
    this.on("error", () => this.#phase === "open" && this.#server.abandoned.add(this.#name));
  }

  override connect(): Promise<pg.Client>;
  override connect(callback: (error: Error) => void): void;
  override connect(callback?: (error: Error) => void): Promise<pg.Client> | void {
    if (callback === undefined) return this.#connect();
    this.#connect().then(() => (callback as () => void)(), callback);
  }

  override end(): Promise<void>;
  override end(callback: (error: Error) => void): void;
  override end(callback?: (error: Error) => void): Promise<void> | void {
    this.#phase = "ending";
    return callback === undefined ? super.end() : super.end(callback);
  }

  async #connect(): Promise<this> {
    if (performance.now() < this.#server.silentUntilMs) throw this.#silence();
    const ticker = setInterval(() => this.#tick(), this.#patienceMs / TICKS).unref();
    this.#socket.once("close", () => {
      clearInterval(ticker);
      this.#dismissWitness();
    });
    try {
      await super.connect();
      // The kernel tells the server when the other end of a Unix socket is gone, so a stopped command keeps its lock.
      await this.query(SET_UP, [this.#name, String(Math.round(1.5 * this.#patienceMs)), !this.host.startsWith("/")]);
      const abandoned = [...this.#server.abandoned];
      if (abandoned.length > 0) await this.query(END_SESSIONS, [abandoned]).catch(unlessRefused);
      for (const name of abandoned) this.#server.abandoned.delete(name);
    } catch (error) {
      this.#socket.destroy();
      // A container's name goes with the container, and every name with a laptop's network.
      if ((Object(error) as { syscall?: string }).syscall === "getaddrinfo") unresolved.add(error as object);
      throw error;
    }
    this.#phase = "open";
    return this;
  }

  #tick(): void {
    // A write queue that shrinks is a large statement on a slow link.
    const traffic = `${this.#socket.bytesRead} ${this.#socket._handle?.writeQueueSize}`;
    this.#quietTicks = traffic === this.#traffic ? this.#quietTicks + 1 : 0;
    this.#traffic = traffic;
    if (this.#quietTicks === 0) this.#dismissWitness();
    else if (this.#phase === "ending") this.#socket.destroy();
    else if (this.#quietTicks >= TICKS) this.#giveUp();
    else if (this.#phase === "connecting") return;
    else if (this.readyForQuery) this.query("select").catch(() => {});
    else if (this.#quietTicks >= TICKS_BEFORE_ASKING && this.#witness === undefined) void this.#ask();
  }

  async #ask(): Promise<void> {
    const witness = (this.#witness = new Connection({ connectionString: this.#url }));
    const isAtWork = await witness
      .connect()
      .then(async () => Boolean((await witness.query(IS_AT_WORK, [this.#name])).rowCount))
      // A server that has no room for one more connection is there, and can say no more.
      .catch((error: unknown) => error instanceof pg.DatabaseError && error.code === "53300");
    if (isAtWork) this.#quietTicks = 0;
    if (this.#witness === witness) this.#witness = undefined;
    await witness.end();
  }

  #dismissWitness(): void {
    if (this.#witness) this.#witness.#socket.destroy();
    this.#witness = undefined;
  }

  #giveUp(): void {
    const isServerSilent = this.#phase === "connecting" || this.#witness !== undefined;
    if (isServerSilent) this.#server.silentUntilMs = performance.now() + this.#patienceMs / 30;
    this.connection.stream.destroy(this.#silence());
  }

  #silence(): Error {
    return Object.assign(new Error(`no answer for ${this.#patienceMs / 1000} s`), { code: "ETIMEDOUT" });
  }
}

/** A role that may not end a session leaves it to the server's time limit. */
function unlessRefused(error: unknown): void {
  if (!(error instanceof pg.DatabaseError && error.severity === "ERROR")) throw error;
}
