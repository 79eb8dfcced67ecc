import { ReadableStream } from "node:stream/web";
import { Agent, request as send } from "undici";
import { z } from "zod";
import { sendableJson } from "./sendable-json.ts";
import type { ModelRequest } from "./types.ts";

/** Node's own fetch gives up after five minutes, less than a CPU may need for a long prompt. */
const STALL_TIMEOUT_MS = 10 * 60_000;

const Body = z.record(z.string(), z.unknown());
const dispatcher = new Agent();

/** The `fetch` for a provider's package. It adds `fields` to the body, and follows no redirect: the key would too. */
export function createFetch(
  { signal, stallTimeoutMs = STALL_TIMEOUT_MS }: ModelRequest,
  fields: Record<string, unknown>,
): typeof fetch {
  return async (url, init) => {
    const body = Body.parse(JSON.parse(z.string().parse(init?.body)));
    const response = await send(z.string().parse(url), {
      method: "POST",
      headers: Object.fromEntries(new Headers(init?.headers)),
      body: sendableJson({ ...body, ...fields }),
      headersTimeout: stallTimeoutMs,
      bodyTimeout: stallTimeoutMs,
      signal,
      dispatcher,
    });
    const headers = Object.entries(response.headers).map(([name, value]): [string, string] => [name, String(value)]);
    // Given the body itself, Response throws an uncaught error when it is cancelled in mid-read.
    return new Response(ReadableStream.from(response.body), { status: response.statusCode, headers });
  };
}
