import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer, type IncomingHttpHeaders } from "node:http";
import { join } from "node:path";
import { text as readText } from "node:stream/consumers";
import { anthropic } from "./anthropic.ts";
import { bedrock } from "./bedrock.ts";
import { chat } from "./chat.ts";
import { gemini } from "./gemini.ts";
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
  /** In place of the true count. */
  inputTokens?: number;
  /** Sends this error event in place of the end of the stream. */
  error?: { type: string; message: string };
}

export type Reply = Turn | { status: number; headers?: Record<string, string>; body?: unknown };

interface ReceivedRequest {
  format: "anthropic" | "openai" | "chat" | "gemini" | "bedrock";
  url: string;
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

const isBearer = (headers, key) => headers.authorization === `Bearer ${key}`;
const ON_VERTEX = "/v1/projects/my-project/locations/global/publishers";

/** `*` is the model's name. A route that is no wire format is a document, for GET. */
export const ROUTES = {
  "/v1/messages": anthropic,
  "/v1/responses": openai,
  "/v1/chat/completions": chat,
  "/openai/v1/responses": { ...openai, isAuthorized: (headers, key) => headers["api-key"] === key },
  "/model/*/converse-stream": bedrock,
  "/v1beta/models/*:streamGenerateContent?alt=sse": gemini,
  "/v1/publishers/google/models/*:streamGenerateContent?alt=sse": gemini,
  [`${ON_VERTEX}/google/models/*:streamGenerateContent?alt=sse`]: { ...gemini, isAuthorized: isBearer },
  [`${ON_VERTEX}/anthropic/models/*:streamRawPredict`]: {
    ...anthropic,
    isAuthorized: isBearer,
    read({ anthropic_version, ...body }) {
      demand(anthropic_version === "vertex-2023-10-16" && !body.model, "Vertex takes a version, and no model");
      return anthropic.read(body);
    },
  },
};

/**
 * A loopback server for every wire format that answers with a 4xx whatever the real services would. A list of
 * replies is used up in order, one for each valid request.
 */
export async function startModelServer(
  replies: Reply[] | ((request: ReceivedRequest) => Reply | Promise<Reply>),
  routes = ROUTES,
) {
  const requests: ReceivedRequest[] = [];
  const rejections: string[] = [];
  const asked: string[] = [];
  const cache = new PromptCache();

  async function answer(incoming, response) {
    if (incoming.method === "GET") {
      asked.push(incoming.url);
      return sendDocument(response, { status: routes[incoming.url] ? 200 : 404, body: routes[incoming.url] });
    }
    // Google's token service, for the credentials of `vertexLogin`.
    if (incoming.url === "/token")
      return sendDocument(
        response,
        routes["/token"] ?? { status: 200, body: { access_token: API_KEY, expires_in: 3600 } },
      );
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
    usage.input = reply.inputTokens ?? usage.input;
    sendStream(response, reply, wire, wire.respond({ ...reply, calls }, request, usage));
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
    /** The variables that point the built-in providers at this server. */
    env: { ANTHROPIC_API_KEY: API_KEY, ANTHROPIC_BASE_URL: url, OPENAI_API_KEY: API_KEY, OPENAI_BASE_URL: `${url}/v1` },
    /** The same for the providers whose packages are optional. */
    cloudEnv: {
      AZURE_OPENAI_API_KEY: API_KEY,
      AZURE_OPENAI_ENDPOINT: url,
      AWS_ACCESS_KEY_ID: "AKIDTEST",
      AWS_SECRET_ACCESS_KEY: API_KEY,
      AWS_REGION: "eu-west-1",
      AWS_ENDPOINT_URL_BEDROCK_RUNTIME: url,
      GEMINI_API_KEY: API_KEY,
      GOOGLE_GEMINI_BASE_URL: url,
      GOOGLE_VERTEX_API_KEY: API_KEY,
      GOOGLE_VERTEX_BASE_URL: url,
    },
    /** The variables for Vertex with no API key. They name a file, written in `folder`, that logs in at this server. */
    vertexLogin(folder: string) {
      const [file, credentials] = [join(folder, "subject"), join(folder, "credentials.json")];
      writeFileSync(file, "subject");
      const subject_token_type = "urn:ietf:params:oauth:token-type:jwt";
      const source = { audience: "test", subject_token_type, token_url: `${url}/token`, credential_source: { file } };
      writeFileSync(credentials, JSON.stringify({ type: "external_account", ...source }));
      return {
        GOOGLE_VERTEX_API_KEY: "",
        GOOGLE_APPLICATION_CREDENTIALS: credentials,
        GOOGLE_CLOUD_PROJECT: "my-project",
      };
    },
    /** The paths that were asked for with GET. */
    asked,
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
  const [, model] = /\/models?\/([^/:]+)/.exec(url) ?? [];
  const wire = routes[model ? url.replace(model, "*") : url];
  demand(wire && method === "POST", `no route for ${method} ${url}`, 404);
  demand(wire.isAuthorized(headers, API_KEY, { url, raw }), "invalid API key", 401);
  const body = JSON.parse(raw);
  demand(
    strings(body).every((text) => text.isWellFormed()),
    "the body is not valid JSON: lone surrogate",
  );
  demand(model || (body.model && body.stream === true), "model and stream are required");
  const { breakpoints, ...prompt } = wire.read(body, model);
  return { request: { format: wire.format, url, headers, raw, body, ...prompt }, wire, breakpoints };
}

function sendDocument(response, { status, headers = {}, body = { error: { message: `scripted ${status}` } } }) {
  response.writeHead(status, { "content-type": "application/json", ...headers });
  response.end(typeof body === "string" ? body : JSON.stringify(body));
}

function sendStream(response, { fault, error }, wire, { content, ending }) {
  const { frame = serverSentEvent, contentType = "text/event-stream", errorEvent = usualErrorEvent } = wire;
  const frames = (events) => Buffer.concat(events.map((event) => Buffer.from(frame(event))));
  response.writeHead(200, { "content-type": contentType });
  response.write(frames(content), () => fault === "reset" && response.destroy());
  if (error) response.end(frames([errorEvent(error)]));
  else if (fault === "cut") response.end();
  else if (!fault) response.end(frames(ending));
}

function serverSentEvent(event) {
  const data = typeof event === "string" ? event : JSON.stringify(event);
  return `${event.type ? `event: ${event.type}\n` : ""}data: ${data}\n\n`;
}

function usualErrorEvent(error) {
  return { type: "error", sequence_number: 0, error: { ...error, code: error.type } };
}
