import { once } from "node:events";
import { createServer, type IncomingHttpHeaders } from "node:http";
import { text as readText } from "node:stream/consumers";
import { anthropic } from "./anthropic.ts";
import { chat } from "./chat.ts";
import { openai } from "./openai.ts";
import { PromptCache } from "./prompt-cache.ts";
import { demand, Rejection, strings } from "./rules.ts";

export const API_KEY = "sk-test-0123456789abcdef";

export interface Turn {
  text?: string;
  /** "" is an empty block that still has its signature. */
  reasoning?: string;
  /** A redacted thinking block, on Anthropic's format. */
  redacted?: boolean;
  calls?: { tool: string; args?: unknown; rawArgs?: string; id?: string }[];
  /** The stop reason as the format spells it. Default: the normal one for this content. */
  stop?: string;
  /** Sends the content but not the end of the stream, and then closes it, resets it or says nothing more. */
  fault?: "cut" | "reset" | "hang";
  /** Sends this error event in place of the end of the stream. */
  error?: { type: string; message: string };
}

export type Reply = Turn | { status: number; headers?: Record<string, string>; body?: unknown };

interface ReceivedRequest {
  format: "anthropic" | "openai" | "chat";
  headers: IncomingHttpHeaders;
  raw: string;
  body: Record<string, unknown>;
  /** The conversation, the same on every format. An assistant's calls are left out. */
  messages: { role: "system" | "user" | "assistant" | "tool"; text: string }[];
  /** How many turns the model has had. A script that goes by this gives a repeated request the same reply. */
  turn: number;
  /** The prompt as a cache sees it, one JSON text for each block, without cache markers. */
  blocks: string[];
}

const ROUTES = { "/v1/messages": anthropic, "/v1/responses": openai, "/v1/chat/completions": chat };

/**
 * A loopback server for all three wire formats that answers with a 4xx whatever the real services would. A list of
 * replies is used up in order, one for each valid request.
 */
export async function startModelServer(
  replies: Reply[] | ((request: ReceivedRequest) => Reply | Promise<Reply>),
  routes = ROUTES,
) {
  const requests: ReceivedRequest[] = [];
  const rejections: string[] = [];
  const cache = new PromptCache();

  async function answer(incoming, response) {
    const { request, wire, breakpoints } = await receive(incoming, routes);
    requests.push(request);
    const reply = Array.isArray(replies) ? replies[requests.length - 1] : await replies(request);
    demand(reply, `the test has no reply for request ${requests.length}`);
    if ("status" in reply) return sendDocument(response, reply);

    const calls = (reply.calls ?? []).map(({ tool, args = {}, rawArgs = JSON.stringify(args), id }, index) => ({
      tool,
      rawArgs,
      id: id ?? `${request.format}_${request.turn}_${index}`,
    }));
    const usage = { ...cache.use(request, breakpoints), output: Math.ceil(JSON.stringify(reply).length / 4) };
    sendStream(response, reply, wire.respond({ ...reply, calls }, request, usage));
  }

  const server = createServer((incoming, response) => {
    answer(incoming, response).catch((error) => {
      rejections.push(error.message);
      const body = { type: "error", error: { type: "invalid_request_error", message: error.message } };
      sendDocument(response, { status: error instanceof Rejection ? error.status : 400, body });
    });
  });
  // Codex asks for a WebSocket first.
  server.on("upgrade", (_, socket) => socket.on("error", () => {}).end("HTTP/1.1 426 Upgrade Required\r\n\r\n"));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}`;

  return {
    /** The variables that point every provider at this server. */
    env: { ANTHROPIC_API_KEY: API_KEY, ANTHROPIC_BASE_URL: url, OPENAI_API_KEY: API_KEY, OPENAI_BASE_URL: `${url}/v1` },
    /** The valid requests, in order. */
    requests,
    /** Why each other request was turned down. */
    rejections,
    async stop() {
      const closed = new Promise((resolve) => server.close(resolve));
      server.closeAllConnections();
      await closed;
    },
  };
}

async function receive(incoming, routes) {
  const raw = await readText(incoming);
  const { headers, method, url } = incoming;
  const wire = routes[url];
  demand(wire && method === "POST", `no route for ${method} ${url}`, 404);
  demand(wire.isAuthorized(headers, API_KEY), "invalid API key", 401);
  const body = JSON.parse(raw);
  demand(
    strings(body).every((text) => text.isWellFormed()),
    "the body is not valid JSON: lone surrogate",
  );
  demand(body.model && body.stream === true, "model and stream are required");
  const { breakpoints, ...prompt } = wire.read(body);
  return { request: { format: wire.format, headers, raw, body, ...prompt }, wire, breakpoints };
}

function sendDocument(response, { status, headers = {}, body = { error: { message: `scripted ${status}` } } }) {
  response.writeHead(status, { "content-type": "application/json", ...headers });
  response.end(typeof body === "string" ? body : JSON.stringify(body));
}

function sendStream(response, { fault, error }, { content, ending }) {
  const frames = (events) =>
    events
      .map((event) => {
        const data = typeof event === "string" ? event : JSON.stringify(event);
        return `${event.type ? `event: ${event.type}\n` : ""}data: ${data}\n\n`;
      })
      .join("");
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.write(frames(content), () => fault === "reset" && response.destroy());
  if (error) response.end(frames([{ type: "error", sequence_number: 0, error: { ...error, code: error.type } }]));
  else if (fault === "cut") response.end();
  else if (!fault) response.end(frames(ending));
}
