import { EventEmitter, once } from "node:events";
import type { Socket } from "node:net";
import { errorCode, errorMessage } from "../../core/errors.ts";
import { type Connection, withoutBrackets } from "../../core/sandbox/hosts.ts";
import {
  type ConnectionRequest,
  type Dialer,
  dialUpstream,
  systemDialer,
  tunnelThrough,
  upstreamFor,
} from "./dialer.ts";
import { type EgressOptions, NetworkPolicy, Refusal } from "./policy.ts";

/** Hears of each connection once, through one of its methods. The same object is filled in afterwards. */
export interface ConnectionListener {
  /**
   * Awaited before a name is resolved or a connection is made, and before a connection from an earlier listener's
   * time sends more. A returned string refuses it with that reason, and so does a throw. It can still be refused or
   * fail later, which sets `refusal` or `failure`, and `isHarmless`.
   */
  admit(connection: Connection): Promise<string | undefined>;
  /** The grants refused it. */
  refused(connection: Connection): void;
}

export const MAX_CONNECTIONS = 256;
const MAX_RECORDED_PATH_LENGTH = 300;

/** A connection that was judged, recorded and made. */
export interface OpenConnection {
  socket: Socket;
  /** Set if `socket` leads to the worker's own proxy, which takes a plain request with its whole URL. */
  upstream?: URL;
  connection: Connection;
  /** All bytes must pass through these two. */
  sending(this: void, chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer>;
  receiving(this: void, chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer>;
}

interface Admission {
  listener: ConnectionListener;
  connection: Connection;
}

/** The one place where a connection is made, in this order: judge, record, resolve, judge the addresses, dial. */
export class Firewall {
  private listener: ConnectionListener | { closedReason: string } = { closedReason: "No step is running." };
  private readonly changes = new EventEmitter().setMaxListeners(MAX_CONNECTIONS);
  private readonly policy: NetworkPolicy;
  private readonly dialer: Dialer;
  private readonly env: NodeJS.ProcessEnv;
  private openCount = 0;

  constructor(options: EgressOptions) {
    this.dialer = options.dialer ?? systemDialer;
    this.env = options.env ?? process.env;
    this.policy = new NetworkPolicy(options, this.dialer);
  }

  setListener(listener: ConnectionListener | { closedReason: string }): void {
    this.listener = listener;
    this.changes.emit("change");
  }

  /** Rejects with a message for the client. The caller must abort `signal` in the end, which closes the connection. */
  async open(request: ConnectionRequest, signal: AbortSignal): Promise<OpenConnection> {
    signal.throwIfAborted();
    this.openCount++;
    signal.addEventListener("abort", () => this.openCount--);
    const admission = await this.admit(request);
    try {
      this.confirm(admission, signal);
      const route = await this.dial(request, signal);
      this.confirm(admission, signal);
      return { ...route, connection: admission.connection, ...this.meter(request, admission, signal) };
    } catch (error) {
      throw neverMade(admission.connection, error);
    }
  }

  private async admit(request: ConnectionRequest): Promise<Admission> {
    const { listener } = this;
    const refusal = this.policy.refusalOf(request);
    if ("closedReason" in listener) throw refusal ?? new Refusal(listener.closedReason);
    const connection: Connection = {
      ...request,
      ...(request.path !== undefined && { path: shorten(request.path) }),
      at: new Date().toISOString(),
      isHarmless: this.policy.isHarmless(request),
    };
    if (refusal || this.openCount > MAX_CONNECTIONS) {
      const error = neverMade(connection, refusal ?? new Refusal(`${MAX_CONNECTIONS} connections are open already.`));
      listener.refused(connection);
      throw error;
    }
    try {
      const objection = await listener.admit(connection);
      if (objection !== undefined) throw new Refusal(objection);
    } catch (error) {
      // The store's own errors name its address, which is no business of the sandbox.
      const unrecorded = new Refusal("The connection could not be recorded, so it was not made.", { cause: error });
      throw neverMade(connection, error instanceof Refusal ? error : unrecorded);
    }
    return { listener, connection };
  }

  /** An admission can take hours, and holds only for the step that recorded it. */
  private confirm({ listener }: Admission, signal: AbortSignal): void {
    if (signal.aborted) throw new Error("the command hung up first");
    if (listener !== this.listener) throw new Refusal("The step ended before the connection was made.");
  }

  private async dial(
    request: ConnectionRequest,
    signal: AbortSignal,
  ): Promise<Pick<OpenConnection, "socket" | "upstream">> {
    const { host, port, protocol } = request;
    // An upstream resolves the name again, and a second answer could lead it to one of Drover's servers.
    const mustDialItself = port !== 80 && port !== 443 && this.policy.ownHostsOn(port).length > 0;
    const upstream = mustDialItself ? undefined : upstreamFor(request, this.env);
    const resolved = await this.policy.resolve(host).catch((error: unknown) => {
      // Behind a company's proxy, outside names often do not resolve at all.
      if (upstream) return [];
      throw error;
    });
    if (!upstream) {
      const addresses = await this.policy.screen(request, resolved);
      return { socket: await this.dialer.dial(addresses.map(withoutBrackets), port, signal) };
    }
    for (const address of resolved) await this.policy.screen(request, [address]);
    const socket = await dialUpstream(upstream, this.dialer, signal);
    if (protocol === "http") return { socket, upstream };
    await tunnelThrough(socket, upstream, request);
    return { socket };
  }

  /**
   * A service can keep a connection open for many steps. Each step in which it sends gets a record first, or a crash
   * would repeat that step blindly. Between steps, what it sends waits.
   */
  private meter(
    request: ConnectionRequest,
    first: Admission,
    signal: AbortSignal,
  ): Pick<OpenConnection, "sending" | "receiving"> {
    let admission = first;
    const renew = async () => {
      while (admission.listener !== this.listener) {
        if ("closedReason" in this.listener) await once(this.changes, "change", { signal });
        else admission = await this.admit(request);
      }
    };
    const count = (field: "bytesSent" | "bytesReceived", chunk: Buffer) => {
      admission.connection[field] = (admission.connection[field] ?? 0) + chunk.length;
      return chunk;
    };
    return {
      async *sending(chunks) {
        for await (const chunk of chunks) {
          await renew();
          yield count("bytesSent", chunk);
        }
      },
      async *receiving(chunks) {
        for await (const chunk of chunks) yield count("bytesReceived", chunk);
      },
    };
  }
}

/** Cuts between segments: half of a secret would no longer be recognised and hidden. */
function shorten(path: string): string {
  if (path.length <= MAX_RECORDED_PATH_LENGTH) return path;
  return `${path.slice(0, path.lastIndexOf("/", MAX_RECORDED_PATH_LENGTH))}/…`;
}

/** Completes the record, and gives the error to pass on. */
function neverMade(connection: Connection, error: unknown): Error {
  connection.isHarmless = true;
  if (error instanceof Refusal) {
    connection.refusal = error.message;
    if (error.missingRule !== undefined) connection.missingRule = error.missingRule;
    return error;
  }
  const { host, port } = connection;
  connection.failure = `${host}:${port} could not be reached: ${errorCode(error) ?? errorMessage(error)}.`;
  return new Error(connection.failure, { cause: error });
}
