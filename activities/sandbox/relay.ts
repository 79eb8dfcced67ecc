import { createServer, type Server, type Socket } from "node:net";
import { UsageError } from "../../core/errors.ts";
import type { EgressHandler } from "./sandbox.ts";

/** Above the ports that the kernel hands out, and unlikely to be one that a project serves on. */
const PROXY_PORT = 61080;

/** The ports of a sandbox's loopback that lead out, the proxy's first. */
export function egressPorts(egress: EgressHandler | undefined): number[] {
  if (egress === undefined) return [];
  const relayed = new Set(egress.relayedPorts);
  for (const port of relayed) {
    if (!Number.isInteger(port) || port < 1 || port > 65535)
      throw new UsageError(`${port} is not a port: use 1 to 65535.`);
  }
  let proxyPort = PROXY_PORT;
  while (relayed.has(proxyPort)) proxyPort++;
  return [proxyPort, ...relayed];
}

/** Takes the connections of native/relay.c. One socket serves all sandboxes, so adding one costs nothing. */
export class RelayServer {
  readonly #server: Server;
  readonly #open = new Map<string, { egress: EgressHandler; sockets: Set<Socket> }>();

  constructor(path: string) {
    this.#server = createServer({ allowHalfOpen: true }, (socket) => {
      socket.on("error", () => socket.destroy());
      // The relay writes its line at once, and nothing more until it is answered.
      socket.once("readable", () => this.#route(socket, String(socket.read())));
    });
    this.#server.listen({ path, backlog: 4096 });
  }

  add(sandboxName: string, egress: EgressHandler): void {
    this.#open.set(sandboxName, { egress, sockets: new Set() });
  }

  remove(sandboxName: string): void {
    for (const socket of this.#open.get(sandboxName)?.sockets ?? []) socket.destroy();
    this.#open.delete(sandboxName);
  }

  close(): Promise<unknown> {
    return new Promise((resolve) => this.#server.close(resolve));
  }

  #route(socket: Socket, line: string): void {
    const [name = "", portText] = line.trim().split(" ");
    const port = Number(portText);
    const found = this.#open.get(name);
    if (found === undefined) return void socket.destroy();
    const { egress, sockets } = found;
    sockets.add(socket);
    socket.once("close", () => sockets.delete(socket));
    socket.write("\n");
    // By then the stream has forgotten this reader, and is as a server would hand it over.
    setImmediate(() => {
      if (socket.destroyed) return;
      egress.accept(socket, egress.relayedPorts.includes(port) ? { type: "relay", port } : { type: "proxy" });
    });
  }
}
