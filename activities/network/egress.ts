import {
  createServer,
  type IncomingMessage,
  request as send,
  type Server,
  type ServerResponse,
  STATUS_CODES,
} from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { pipeline } from "node:stream/promises";
import { errorMessage } from "../../core/errors.ts";
import { canonicalHost, type Destination, relayedPorts } from "../../core/sandbox/hosts.ts";
import { type ConnectionRequest, ignore, upstreamHeaders } from "./dialer.ts";
import { type ConnectionListener, Firewall, MAX_CONNECTIONS, type OpenConnection } from "./firewall.ts";
import { type EgressOptions, Refusal } from "./policy.ts";

/** Leaves room for idle sockets, and for telling a client that it has too many connections. */
const MAX_CLIENTS = 2 * MAX_CONNECTIONS;

/** They speak of one hop. Transfer-Encoding stays in a request: without it, Node sends a GET's body unframed. */
const HOP_HEADERS = ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer", "upgrade"];
const NOT_SENT = new Set([...HOP_HEADERS, "host", "expect"]);
const NOT_RETURNED = new Set([...HOP_HEADERS, "proxy-authenticate", "transfer-encoding"]);
const MAX_HEADER_BYTES = 64 * 1024;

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

class BadRequest extends Error {
  override message = "This is a proxy: send CONNECT HOST:PORT, or a request with a whole http:// URL.";
}

/** Answers a CONNECT. */
async function tunnel(firewall: Firewall, authority: string, client: Duplex): Promise<void> {
  const signal = untilClosed(client);
  try {
    const opened = await firewall.open({ ...parseAuthority(authority), protocol: "tunnel" }, signal);
    client.write("HTTP/1.1 200 Connection Established\r\n\r\n");
    await splice(client, opened);
  } catch (error) {
    const { status, headers, body } = explain(error);
    const lines = Object.entries({ ...headers, connection: "close" }).map(([name, value]) => `${name}: ${value}\r\n`);
    client.resume().end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${lines.join("")}\r\n${body}`, () => {
      client.destroy();
    });
  }
}

/** Joins a connection to a port of the sandbox's loopback with the same port of the host's. */
async function relay(firewall: Firewall, port: number, client: Duplex): Promise<void> {
  try {
    await splice(client, await firewall.open({ host: "localhost", port, protocol: "tcp" }, untilClosed(client)));
  } catch {
    // Plain TCP has no way to give a reason. The step's record has it.
    client.destroy();
  }
}

/** Answers a plain request, over a connection of its own. */
async function forward(firewall: Firewall, incoming: IncomingMessage, response: ServerResponse) {
  const signal = untilClosed(response, incoming.socket);
  try {
    const [, authority, rest = ""] = /^http:\/\/(?:[^/?#]*@)?([^/?#]+)([^#]*)/i.exec(incoming.url ?? "") ?? [];
    const target = rest.startsWith("/") ? rest : `/${rest}`;
    const request: ConnectionRequest = {
      ...parseAuthority(authority ?? "", 80),
      protocol: "http",
      method: incoming.method,
      path: target.replace(/\?.*/, ""),
    };
    const opened = await firewall.open(request, signal);
    const answer = await exchange(incoming, { request, target, opened });
    const status = answer.statusCode ?? 502;
    opened.connection.status = status;
    if (status === 407 && opened.upstream) throw new Error("The worker's own proxy refused its credentials.");
    response.writeHead(status, without(NOT_RETURNED, answer.rawHeaders)).flushHeaders();
    await pipeline(answer, opened.receiving, response);
  } catch (error) {
    const { status, headers, body } = explain(error);
    if (response.headersSent) response.destroy();
    else response.writeHead(status, STATUS_CODES[status], headers).end(body);
  }
}

function exchange(
  incoming: IncomingMessage,
  { request, target, opened }: { request: ConnectionRequest; target: string; opened: OpenConnection },
): Promise<IncomingMessage> {
  const { socket, upstream, sending } = opened;
  // The client's own Host could pick another site on the same server.
  const host = request.port === 80 ? request.host : `${request.host}:${request.port}`;
  const added = { Host: host, Connection: "close", ...(upstream && upstreamHeaders(upstream)) };
  return new Promise((resolve, reject) => {
    const outgoing = send({
      method: request.method,
      path: upstream ? `http://${host}${target}` : target,
      headers: [...Object.entries(added).flat(), ...without(NOT_SENT, incoming.rawHeaders)],
      maxHeaderSize: MAX_HEADER_BYTES,
      createConnection: () => socket,
    });
    outgoing.on("response", resolve).on("error", reject);
    outgoing.on("close", () => reject(new Error(`${host} closed the connection without an answer.`)));
    // A server may answer before it has read the body, and the client must stay to hear it.
    pipeline(sending(incoming.iterator({ destroyOnReturn: false })), outgoing).catch(() => incoming.resume());
  });
}

/** Each direction ends by itself, so a client that has finished sending still gets its answer. */
async function splice(client: Duplex, { socket, sending, receiving }: OpenConnection): Promise<void> {
  const chunksOf = (stream: Duplex) => stream.iterator({ destroyOnReturn: false });
  await Promise.all([pipeline(sending(chunksOf(client)), socket), pipeline(receiving(chunksOf(socket)), client)]).catch(
    ignore,
  );
  client.destroy();
}

function parseAuthority(authority: string, defaultPort?: number): Destination {
  const [, name = authority, digits = defaultPort] = /^(.*):(\d+)$/.exec(authority) ?? [];
  const host = canonicalHost(name);
  const port = Number(digits);
  if (host === undefined || !(port >= 1 && port <= 65_535)) throw new BadRequest();
  return { host, port };
}

function explain(error: unknown) {
  const body = `Drover: ${errorMessage(error)}\n`;
  return {
    status: error instanceof Refusal ? 403 : error instanceof BadRequest ? 400 : 502,
    headers: { "content-type": "text/plain; charset=utf-8", "content-length": Buffer.byteLength(body) },
    body,
  };
}

function without(names: Set<string>, rawHeaders: string[]): string[] {
  return rawHeaders.filter((_, index) => !names.has(rawHeaders[index - (index % 2)]?.toLowerCase() ?? ""));
}

function untilClosed(...streams: (Duplex | ServerResponse)[]): AbortSignal {
  const controller = new AbortController();
  const abort = () => {
    for (const stream of streams) stream.off("close", abort);
    controller.abort();
  };
  for (const stream of streams) stream.on("close", abort);
  return controller.signal;
}
