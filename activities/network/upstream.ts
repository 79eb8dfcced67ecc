import { request } from "node:http";
import { isIP, type Socket } from "node:net";
import { unescape } from "node:querystring";
import { connect as secure } from "node:tls";
import ipaddr from "ipaddr.js";
import { type Destination, isAddress, isLoopback, withoutBrackets } from "../../core/sandbox/hosts.ts";
import type { ConnectionRequest, Dialer } from "./types.ts";
import { ignore } from "./wires.ts";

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
export function tunnelThrough(socket: Socket, proxy: URL, { host, port }: Destination): Promise<void> {
  const path = `${host}:${port}`;
  const headers = { host: path, ...upstreamHeaders(proxy) };
  return new Promise((resolve, reject) => {
    request({ method: "CONNECT", path, headers, createConnection: () => socket })
      .on("error", reject)
      .on("connect", ({ statusCode }, _socket, head) => {
        socket.unshift(head);
        if (statusCode === 200) resolve();
        else reject(new Error(`the worker's own proxy answered ${statusCode}`));
      })
      .end();
  });
}
