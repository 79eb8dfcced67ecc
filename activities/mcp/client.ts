import { Client, ProtocolError, type Transport } from "@modelcontextprotocol/client";
import { z } from "zod";
import { ActiveClock } from "../../core/active-clock.ts";
import { Json, type JsonObject } from "../../core/json.ts";
import { toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { DEFAULT_MCP_TIMEOUT, type McpServer, type McpTool } from "../../core/task/mcp.ts";
import { plural } from "../../core/text.ts";
import { durationMs, formatDuration } from "../../core/units.ts";

export const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;
export const TOO_LARGE = `it sent a message of more than ${MAX_MESSAGE_BYTES / 2 ** 20} MiB`;
const MAX_PAGES = 100;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** A short timeout for calls must leave a server the time to start. */
const SHORTEST_START_MS = 60_000;

// These ask for less than the protocol does, so that one odd tool or block does not spoil the rest.
const ToolPage = z.object({ tools: z.array(Json), nextCursor: z.string().nullish() });
const Block = z.object({
  type: z.string(),
  text: z.string().optional(),
  uri: z.string().optional(),
  mimeType: z.string().optional(),
  data: z.string().optional(),
  resource: z
    .object({
      uri: z.string(),
      text: z.string().optional(),
      mimeType: z.string().optional(),
      blob: z.string().optional(),
    })
    .optional(),
});
const CallResult = z.object({
  content: z.array(Block.catch({ type: "unreadable" })).default([]),
  structuredContent: Json.optional(),
  isError: z.boolean().optional(),
});

/** A connection to one server. It offers the server nothing: no sampling, no roots and no questions for a user. */
export class McpClient {
  readonly #client = new Client({ name: "drover", version: "1" });
  readonly #timeoutMs: number;
  readonly #startTimeoutMs: number;

  constructor({ timeout = DEFAULT_MCP_TIMEOUT }: McpServer) {
    this.#timeoutMs = durationMs(timeout);
    this.#startTimeoutMs = Math.max(this.#timeoutMs, SHORTEST_START_MS);
  }

  connect(transport: Transport, signal: AbortSignal): Promise<void> {
    return within(this.#startTimeoutMs, signal, (options) => this.#client.connect(transport, options));
  }

  async list(signal: AbortSignal): Promise<Json[]> {
    const tools: Json[] = [];
    let cursor: string | undefined;
    for (let pages = 0; pages < MAX_PAGES; pages++) {
      const page = await within(this.#startTimeoutMs, signal, (options) =>
        this.#client.request({ method: "tools/list", params: { cursor } }, ToolPage, options),
      );
      tools.push(...page.tools);
      if (!page.nextCursor) return tools;
      cursor = page.nextCursor;
    }
    throw new Error(`its list of tools goes on past ${MAX_PAGES} pages`);
  }

  /** Throws if there is no answer. An error that the server itself reports is an answer. */
  async call(name: string, args: JsonObject, signal: AbortSignal): Promise<ToolOutcome> {
    try {
      const { content, structuredContent, isError } = await within(this.#timeoutMs, signal, (options) =>
        this.#client.request({ method: "tools/call", params: { name, arguments: args } }, CallResult, options),
      );
      const hasText = content.some(({ type }) => type === "text");
      const data = hasText || structuredContent === undefined ? [] : [JSON.stringify(structuredContent)];
      const text = [...data, ...content.map(blockText)].join("\n") || "(no output)";
      const pictures = content.flatMap((block) => pictureIn(block) ?? []);
      return { text, isError: isError === true, pictures };
    } catch (error) {
      if (error instanceof ProtocolError) return toolError(`The server answered with an error: ${error.message}`);
      throw error;
    }
  }

  close(): Promise<void> {
    return this.#client.close();
  }
}

/** The library's own timeout counts a sleeping machine, and misses a handshake that hangs in its notification. */
async function within<Result>(
  timeoutMs: number,
  signal: AbortSignal,
  work: (options: { timeout: number; signal: AbortSignal }) => Promise<Result>,
): Promise<Result> {
  const stop = new AbortController();
  const late = new Error(`it did not answer within ${formatDuration(timeoutMs)}`);
  using _clock = new ActiveClock({ afterMs: timeoutMs, onReached: () => stop.abort(late) });
  const either = AbortSignal.any([signal, stop.signal]);
  either.throwIfAborted();
  return await new Promise((resolve, reject) => {
    either.addEventListener("abort", () => reject(either.reason));
    work({ timeout: LONGEST_TIMER_MS, signal: either }).then(resolve, reject);
  });
}

function pictureIn({ type, data, resource }: z.infer<typeof Block>): Buffer | undefined {
  const base64 = type === "image" ? data : resource?.mimeType?.startsWith("image/") ? resource.blob : undefined;
  return base64 === undefined ? undefined : Buffer.from(base64, "base64");
}

function blockText({ type, text, uri, mimeType, data, resource }: z.infer<typeof Block>): string {
  if (type === "text") return text ?? "";
  if (type === "image" && data !== undefined) return "[image]";
  if (resource) return `[resource ${resource.uri}]${resource.text === undefined ? "" : `\n${resource.text}`}`;
  if (uri !== undefined) return `[link to ${uri}]`;
  return `[${mimeType ?? type} content${data ? `, ${plural(Buffer.byteLength(data, "base64"), "byte")}` : ""}, not shown]`;
}

export interface McpCall extends McpTool {
  declared: McpServer;
  args: JsonObject;
}
