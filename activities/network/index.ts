import { createServer, type Server } from "node:http";
import type { Socket } from "node:net";
import { relayedPorts } from "../../core/sandbox/hosts.ts";
import { Firewall, MAX_CONNECTIONS } from "./checkpoint.ts";
import { forward, MAX_HEADER_BYTES, relay, tunnel } from "./forward.ts";
import type { ConnectionListener, EgressOptions } from "./types.ts";
import { ignore } from "./wires.ts";

export type { ConnectionListener, EgressOptions } from "./types.ts";

/** Leaves room for idle sockets, and for telling a client that it has too many connections. */
const MAX_CLIENTS = 2 * MAX_CONNECTIONS;

/** A sandbox's only way out: an HTTP proxy and a relay of ports. It is handed sockets, and listens nowhere. */
export class Egress {
  readonly relayedPorts: number[];
  readonly hasGrantedHosts: boolean;
  private readonly firewall: Firewall;
  private readonly clients = new Set<Socket>();
  private proxy?: Server;
  private isClosed = false;

  constructor(options: EgressOptions) {
    const rules = [...options.network, ...options.fetchOnly];
    this.relayedPorts = relayedPorts(rules);
    this.hasGrantedHosts = rules.length > 0;
    this.firewall = new Firewall(options);
  }

  /** Who is told of connections from now on. With none, as at first, `closedReason` is the refusal. */
  setListener(listener: ConnectionListener | { closedReason: string }): void {
    this.firewall.setListener(listener);
  }

  accept(socket: Socket, via: { type: "proxy" } | { type: "relay"; port: number }): void {
    socket.on("error", ignore);
    if (this.isClosed || socket.destroyed || this.clients.size >= MAX_CLIENTS) {
      socket.destroy();
      return;
    }
    this.clients.add(socket);
    socket.on("close", () => this.clients.delete(socket));
    socket.allowHalfOpen = true;
    // Each pipelined request listens for the close.
    socket.setMaxListeners(0);
    if (via.type === "relay") {
      void relay(this.firewall, via.port, socket);
    } else {
      (this.proxy ??= this.createProxy()).emit("connection", socket);
      socket.resume();
    }
  }

  /** Ends the open connections, and accepts no more. */
  close(): void {
    this.isClosed = true;
    for (const socket of this.clients) socket.destroy();
  }

  private createProxy(): Server {
    // A client that reuses a socket just as it times out sees a reset, so idle sockets are left to the client.
    return createServer({ maxHeaderSize: MAX_HEADER_BYTES, keepAliveTimeout: 0, requireHostHeader: false })
      .on("request", (request, response) => void forward(this.firewall, request, response))
      .on("connect", (request, socket, head) => {
        socket.unshift(head);
        void tunnel(this.firewall, request.url ?? "", socket);
      });
  }
}
