import { randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { createMcpHandler, type ImageContent, Server } from "@modelcontextprotocol/server";
import type { ToolDefinition } from "../../core/model/message.ts";
import { withPatternsAsText } from "../../core/model/portable-schema.ts";
import { TOOL_SERVER } from "./program.ts";

/** A call that the program waits on. Nothing here runs it: it becomes a turn of the run. */
export interface IncomingCall {
  name: string;
  args: Record<string, unknown>;
  meta: Record<string, unknown>;
  answer(result: { texts: string[]; images?: ImageContent[]; isError: boolean }): void;
}

export interface ToolServer {
  url: string;
  token: string;
  close(): void;
}

/** Keeps a call's connection from counting as idle. */
const PROGRESS_INTERVAL_MS = 15_000;

/** An MCP server for one program. It speaks HTTP, since a Codex with no environment cannot start a process. */
export async function serveTools(tools: ToolDefinition[], onCall: (call: IncomingCall) => void): Promise<ToolServer> {
  const token = randomBytes(32).toString("hex");
  const closed = new AbortController();
  const handler = createMcpHandler(() => mcpServer(tools, onCall, closed.signal));
  const listener = getRequestListener(
    (request) => (carries(request, token) ? handler.fetch(request) : new Response(null, { status: 403 })),
    { overrideGlobalObjects: false },
  );
  const http = createServer((request, response) => void listener(request, response));
  await once(http.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(http.address() as AddressInfo).port}/mcp`,
    token,
    close() {
      closed.abort();
      http.close().closeAllConnections();
    },
  };
}

function carries(request: Request, token: string): boolean {
  const [given, wanted] = [Buffer.from(request.headers.get("authorization") ?? ""), Buffer.from(`Bearer ${token}`)];
  return given.length === wanted.length && timingSafeEqual(given, wanted);
}

function mcpServer(tools: ToolDefinition[], onCall: (call: IncomingCall) => void, closed: AbortSignal): Server {
  const server = new Server({ name: TOOL_SERVER, version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", () => ({
    tools: tools.map(({ parameters, ...tool }) => ({
      ...tool,
      inputSchema: { ...withPatternsAsText(parameters), type: "object" },
    })),
  }));
  server.setRequestHandler("tools/call", async ({ params }, { mcpReq }) => {
    const { progressToken, ...meta } = mcpReq._meta ?? {};
    let progress = 0;
    const ticker = setInterval(() => {
      if (closed.aborted || progressToken === undefined) return clearInterval(ticker);
      mcpReq
        .notify({ method: "notifications/progress", params: { progressToken, progress: ++progress } })
        .catch(() => {});
    }, PROGRESS_INTERVAL_MS);
    const {
      texts,
      images = [],
      isError,
    } = await new Promise<Parameters<IncomingCall["answer"]>[0]>((answer) =>
      onCall({ name: params.name, args: params.arguments ?? {}, meta, answer }),
    );
    clearInterval(ticker);
    return { content: [...texts.map((text) => ({ type: "text" as const, text })), ...images], isError };
  });
  return server;
}
