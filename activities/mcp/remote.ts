import { type FetchLike, SdkHttpError, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Agent, buildConnector, fetch, type RequestInit } from "undici";
import { errorCode, errorMessage } from "../../core/errors.ts";
import { clipped } from "../../core/run/long-results.ts";
import { toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { destinationOf, headersOf, isReadOnly, type McpServer } from "../../core/task/mcp.ts";
import { oneLine } from "../../core/text.ts";
import { Firewall } from "../network/firewall.ts";
import type { StepContext } from "../step/context.ts";
import { Redactor } from "../workspace/redactor.ts";
import { MAX_MESSAGE_BYTES, type McpCall, McpClient, TOO_LARGE } from "./client.ts";

const GOODBYE_MS = 2000;

/**
 * Runs `use` in a session of its own, so that nothing a server remembers can differ between a run, its forks and its
 * retries. Connections pass the same firewall as a sandbox's. It is for the caller to record an action.
 */
export async function withRemote<Result>(
  context: StepContext,
  server: McpServer & { url: string },
  use: (client: McpClient) => Promise<Result>,
): Promise<Result> {
  const over = new AbortController();
  const dispatcher = await dispatcherFor(context, server.url, over.signal);
  // A redirect would take the credentials along.
  const send = (url: string | URL, init?: RequestInit) => fetch(url, { ...init, dispatcher, redirect: "error" });
  const transport = new StreamableHTTPClientTransport(new URL(server.url), {
    requestInit: { headers: headersOf(server, await context.secrets.workerOnly()) },
    fetch: send as FetchLike,
  });
  const client = new McpClient(server);
  try {
    await client.connect(transport, context.signal);
    return await use(client);
  } finally {
    const impatience = setTimeout(() => void client.close(), GOODBYE_MS);
    await transport.terminateSession().catch(() => {});
    clearTimeout(impatience);
    await client.close();
    over.abort();
    await dispatcher.destroy();
  }
}

async function dispatcherFor({ files, draft }: StepContext, url: string, signal: AbortSignal): Promise<Agent> {
  const { network = [] } = (await draft.task()).grants ?? {};
  const firewall = new Firewall({ network, fetchOnly: [], forbidden: files.forbidden() });
  firewall.setListener({ admit: () => Promise.resolve(undefined), refused: () => {} });
  const secure = buildConnector({});
  return new Agent({
    maxResponseSize: MAX_MESSAGE_BYTES,
    headersTimeout: 0,
    bodyTimeout: 0,
    connect(options, done) {
      firewall.open({ ...destinationOf(url), protocol: "tunnel" }, signal).then(
        ({ socket }) =>
          options.protocol === "https:" ? secure({ ...options, httpSocket: socket }, done) : done(null, socket),
        (error: Error) => done(error, null),
      );
    },
  });
}

/** A server may repeat its credentials, as the headers had them. */
export async function remoteRedactor(context: StepContext): Promise<Redactor> {
  const values = Object.entries({ ...(await context.secrets.granted()), ...(await context.secrets.workerOnly()) });
  return new Redactor(Object.fromEntries(values.map(([name, value]) => [name, value.trim()])));
}

/** The server turned the request down before it looked at it. */
function wasTurnedDown(error: unknown): boolean {
  return error instanceof SdkHttpError && [401, 403, 404, 429].includes(error.status);
}

export function remoteProblem(error: unknown): string {
  // `fetch` says only that it failed, and keeps the reason in its cause.
  const { cause = error } = Object(error) as { cause?: unknown };
  if (errorCode(cause) === "UND_ERR_RES_EXCEEDED_MAX_SIZE") return TOO_LARGE;
  if (!(error instanceof SdkHttpError)) return errorMessage(cause).replace(/\.$/, "");
  const cure = error.status === 401 || error.status === 403 ? ", so check the credentials in its headers" : "";
  return `it answered HTTP ${error.status}${cure}`;
}

/** The action goes on record after the handshake, so a server that cannot be reached leaves nothing in doubt. */
export async function callRemote(context: StepContext, url: string, call: McpCall): Promise<ToolOutcome> {
  const { signal } = context;
  const { server, tool, declared, args } = call;
  const redactor = await remoteRedactor(context);
  const acts = !isReadOnly(declared, tool);
  const { host, port } = destinationOf(url);
  let stage = "connecting" as "connecting" | "recording" | "sent";
  try {
    const { text, ...rest } = await withRemote(context, { ...declared, url }, async (client) => {
      stage = "recording";
      if (acts) await context.outside.announce({ target: `${host}:${port}`, tier: "irreversible" });
      stage = "sent";
      return client.call(tool, args, signal);
    });
    return { ...rest, ...clipped(redactor.text(text)), refusals: [] };
  } catch (error) {
    signal.throwIfAborted();
    if (stage === "recording") throw error;
    const failure = `The MCP server ${server} failed: ${oneLine(redactor.text(remoteProblem(error)), 500)}.`;
    if (!acts || stage === "connecting" || wasTurnedDown(error))
      return { ...toolError(`${failure} Nothing was done.`), refusals: [] };
    const doubt = "The call had been sent, so it may or may not have taken effect. Find out before you repeat it.";
    return { ...toolError(`The outcome is unknown. ${failure} ${doubt}`), fate: "unknown" };
  }
}
