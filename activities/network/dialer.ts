import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { connect, isIP, type Socket } from "node:net";
import { unescape } from "node:querystring";
import { addAbortSignal } from "node:stream";
import { connect as secure } from "node:tls";
import ipaddr from "ipaddr.js";
import { type Connection, type Destination, isAddress, isLoopback, withoutBrackets } from "../../core/sandbox/hosts.ts";

/** Node's default, a quarter of a second, gives up on an address that is merely far away. */
const NEXT_ADDRESS_AFTER_MS = 2000;

export const systemDialer: Dialer = {
  async resolve(name) {
    return (await lookup(name, { all: true })).map(({ address }) => address);
  },

  async dial(addresses, port, signal) {
    signal.throwIfAborted();
    const answers = addresses.map((address) => ({ address, family: isIP(address) }));
    const socket = connect({
      // Node tries several addresses only when they come from a lookup, and looks up only a name.
      host: "resolved.invalid",
      lookup: (_name, _options, answer) => process.nextTick(answer, null, answers),
      port,
      autoSelectFamily: true,
      autoSelectFamilyAttemptTimeout: NEXT_ADDRESS_AFTER_MS,
      allowHalfOpen: true,
      noDelay: true,
    });
    await once(addAbortSignal(signal, socket).on("error", ignore), "connect");
    return socket;
  },
};

/** For a stream's `error` event, which ends the process if nothing listens. Whoever uses the stream sees it close. */
export function ignore(): void {}

/** All that the proxy asks of the machine's network. */
export interface Dialer {
  resolve(name: string): Promise<string[]>;
  /** Connects to one of these addresses, and resolves nothing. The signal destroys the socket, also once connected. */
  dial(addresses: string[], port: number, signal: AbortSignal): Promise<Socket>;
}

/** What a sandbox asked for. */
export type ConnectionRequest = Pick<Connection, "host" | "port" | "protocol" | "method" | "path">;

/** The proxy through which the worker's own machine reaches this destination, if any. */
export function upstreamFor(destination: ConnectionRequest, env: NodeJS.ProcessEnv): URL | undefined {
  const name = destination.protocol === "http" || destination.port === 80 ? "HTTP_PROXY" : "HTTPS_PROXY";
  const setting = env[name.toLowerCase()] || env[name];
  const exceptions = (env.no_proxy || env.NO_PROXY || "").toLowerCase().split(/[\s,]+/);
  if (!setting || isLoopback(destination.host) || exceptions.some((entry) => excepts(entry, destination))) {
    return undefined;
  }
  const text = setting.includes("://") ? setting : `http://${setting}`;
  // The value may hold a password, and the sandbox reads this message.
  if (!/^https?:/i.test(text) || !URL.canParse(text)) throw new Error(`the worker's ${name} is not an http(s) URL`);
  return new URL(text);
}

function excepts(entry: string, { host, port }: Destination): boolean {
  if (ipaddr.isValidCIDR(entry)) {
    const range = ipaddr.parseCIDR(entry);
    const address = isAddress(host) ? ipaddr.parse(withoutBrackets(host)) : undefined;
    return address?.kind() === range[0].kind() && address.match(range);
  }
  const suffix = entry.replace(/^\*?\./, "");
  return (
    entry === "*" ||
    entry === withoutBrackets(host) ||
    [host, `${host}:${port}`].some((name) => name === suffix || name.endsWith(`.${suffix}`))
  );
}

export async function dialUpstream(proxy: URL, dialer: Dialer, signal: AbortSignal): Promise<Socket> {
  const host = withoutBrackets(proxy.hostname);
  const isSecure = proxy.protocol === "https:";
  const addresses = isIP(host) ? [host] : await dialer.resolve(host);
  const socket = await dialer.dial(addresses, Number(proxy.port || (isSecure ? 443 : 80)), signal);
  return isSecure ? secure({ socket, host, servername: isIP(host) ? undefined : host }).on("error", ignore) : socket;
}

export function upstreamHeaders({ username, password }: URL): Record<string, string> {
  if (!username && !password) return {};
  return { "proxy-authorization": `Basic ${Buffer.from(unescape(`${username}:${password}`)).toString("base64")}` };
}

/** Turns a connection to the proxy into one to the destination. */
export async function tunnelThrough(socket: Socket, proxy: URL, { host, port }: Destination): Promise<void> {
  const path = `${host}:${port}`;
  const headers = { host: path, ...upstreamHeaders(proxy) };
  const asked = request({ method: "CONNECT", path, headers, createConnection: () => socket }).on("error", ignore);
  const [{ statusCode }, , head] = (await once(asked.end(), "connect")) as [IncomingMessage, Socket, Buffer];
  socket.unshift(head);
  if (statusCode !== 200) throw new Error(`the worker's own proxy answered ${statusCode}`);
}
