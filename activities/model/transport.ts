import { ReadableStream } from "node:stream/web";
import { LRUCache } from "lru-cache";
import { Agent, type Dispatcher, ProxyAgent, request as send } from "undici";
import { z } from "zod";
import { destinationOf } from "../../core/task/mcp.ts";
import { upstreamFor, upstreamHeaders } from "../network/dialer.ts";
import { sendableJson } from "./prompt.ts";
import type { ModelRequest } from "./request.ts";

/** Node's own fetch gives up after five minutes, less than a CPU may need for a long prompt. */
const STALL_TIMEOUT_MS = 10 * 60_000;

const Body = z.record(z.string(), z.unknown());
const direct = new Agent();
const proxies = new LRUCache<string, Dispatcher>({ max: 16 });

export function proxyFor(url: string, { access }: Pick<ModelRequest, "access">): URL | undefined {
  const protocol = url.startsWith("http:") ? "http" : "tunnel";
  return upstreamFor({ ...destinationOf(url), protocol }, access.proxy ?? {});
}

function dispatcherFor(proxy: URL | undefined): Dispatcher {
  if (proxy === undefined) return direct;
  const dispatcher =
    proxies.get(proxy.href) ??
    // Most proxies open a tunnel only for HTTPS.
    new ProxyAgent({ uri: proxy.origin, token: upstreamHeaders(proxy)["proxy-authorization"], proxyTunnel: false });
  proxies.set(proxy.href, dispatcher);
  return dispatcher;
}

/** The `fetch` for a provider's package. It sets `fields` in the body, and follows no redirect: the key would too. */
export function createFetch(
  request: Pick<ModelRequest, "access" | "signal" | "stallTimeoutMs">,
  fields?: Record<string, unknown>,
): typeof fetch {
  const { signal, stallTimeoutMs = STALL_TIMEOUT_MS } = request;
  return async (address, init) => {
    const url = z.string().parse(address);
    const body = z.string().optional().parse(init?.body);
    const response = await send(url, {
      method: body === undefined ? "GET" : "POST",
      headers: Object.fromEntries(new Headers(init?.headers)),
      body: body && fields ? sendableJson({ ...Body.parse(JSON.parse(body)), ...fields }) : body,
      headersTimeout: stallTimeoutMs,
      bodyTimeout: stallTimeoutMs,
      signal,
      dispatcher: dispatcherFor(proxyFor(url, request)),
    });
    const headers = Object.entries(response.headers).map(([name, value]): [string, string] => [name, String(value)]);
    // Given the body itself, Response throws an uncaught error when it is cancelled in mid-read.
    return new Response(ReadableStream.from(response.body), { status: response.statusCode, headers });
  };
}
