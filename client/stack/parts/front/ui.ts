import { once } from "node:events";
import { createServer, type IncomingMessage, request, type RequestOptions, type ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import { errorMessage } from "../../../../core/errors.ts";
import { openSite, ownPagesOnly, type Site } from "./origin.ts";
import { ownerOnly } from "./peer.ts";

/** The guard lets it into the ports that it keeps browsers from. macOS has neither the guard nor the address. */
const FRONT_ADDRESS = process.platform === "linux" ? "127.0.0.2" : undefined;

const HEADERS = { "x-frame-options": "SAMEORIGIN", "cross-origin-opener-policy": "same-origin" };

/** Answers a request of the UI's pages. `forward` hands it to Temporal's own server. */
export type UiHandler = (
  request: IncomingMessage,
  response: ServerResponse,
  forward: () => Promise<IncomingMessage>,
) => Promise<void>;

export const passOn: UiHandler = async (_, response, forward) => {
  const answer = await forward();
  await pipeline(answer, response.writeHead(answer.statusCode ?? 502, answer.headers));
};

/** Temporal's UI, for the owner alone. `target` gives the port of the real one while that is up. */
export async function openUi(
  port: number,
  target: () => number | undefined,
  handle: UiHandler,
): Promise<Site & Disposable> {
  const server = createServer();
  const site = await openSite(
    port,
    ownerOnly((socket) => {
      server.emit("connection", socket);
      socket.resume();
    }),
  );
  const serve = (asked: IncomingMessage, response: ServerResponse) => {
    const left = new AbortController();
    response.once("close", () => left.abort());
    for (const [name, value] of Object.entries(HEADERS)) response.setHeader(name, value);
    const forward = async () => {
      const { method, url: path, headers } = asked;
      const uiPort = target();
      if (uiPort === undefined) throw new Error("Temporal is starting.");
      return askUi({ port: uiPort, method, path, headers, signal: left.signal }, asked);
    };
    handle(asked, response, forward).catch((error: unknown) => {
      if (response.headersSent) response.destroy();
      else response.writeHead(502, { "content-type": "application/json" }).end(problemOf(error));
    });
  };
  server.on("request", ownPagesOnly(site, serve));
  return site;
}

function problemOf(error: unknown): string {
  return JSON.stringify({ message: errorMessage(error) });
}

export async function askUi(options: RequestOptions, body?: IncomingMessage): Promise<IncomingMessage> {
  const sent = request({ ...options, host: "127.0.0.1", localAddress: FRONT_ADDRESS }).on("error", () => {});
  if (body) body.pipe(sent);
  else sent.end();
  return ((await once(sent, "response")) as [IncomingMessage])[0];
}
