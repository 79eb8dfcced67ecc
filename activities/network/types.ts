import type { Socket } from "node:net";
import type { Connection } from "../../core/sandbox/hosts.ts";

export interface EgressOptions {
  /** Rules that have been through `HostRule`. */
  network: string[];
  /** These are granted too. */
  fetchOnly: string[];
  /** Drover's own servers, which are refused under any name or address. */
  forbidden: { host: string; port: number }[];
  /** Where HTTPS_PROXY, HTTP_PROXY and NO_PROXY are read. Default: the worker's environment. */
  env?: NodeJS.ProcessEnv;
  /** Default: the machine's own. */
  dialer?: Dialer;
}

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

/** All that the proxy asks of the machine's network. */
export interface Dialer {
  resolve(name: string): Promise<string[]>;
  /** Connects to one of these addresses, and resolves nothing. The signal destroys the socket, also once connected. */
  dial(addresses: string[], port: number, signal: AbortSignal): Promise<Socket>;
}

/** What a sandbox asked for. */
export type ConnectionRequest = Pick<Connection, "host" | "port" | "protocol" | "method" | "path">;

/** Drover will not make a connection. Any other error means that it could not. */
export class Refusal extends Error {
  override name = "Refusal";
  /** The rule that would allow it. */
  readonly missingRule: string | undefined;

  constructor(message: string, options: ErrorOptions & { missingRule?: string } = {}) {
    super(message, options);
    this.missingRule = options.missingRule;
  }
}
