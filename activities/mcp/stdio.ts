import { randomUUID } from "node:crypto";
import { constants, openSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import { type JSONRPCMessage, ReadBuffer, serializeMessage, type Transport } from "@modelcontextprotocol/client";
import { execa } from "execa";
import { errorMessage } from "../../core/errors.ts";
import { mapStrings } from "../../core/json.ts";
import { clipped } from "../../core/run/long-results.ts";
import { toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { MCP_SEPARATOR, type McpServer } from "../../core/task/mcp.ts";
import { clip } from "../../core/text.ts";
import { readTranscript } from "../../store/trace/steps.ts";
import type { StepContext } from "../step/context.ts";
import type { RunningService } from "../workspace/services.ts";
import type { Workspace } from "../workspace/workspace.ts";
import { MAX_MESSAGE_BYTES, type McpCall, McpClient, TOO_LARGE } from "./client.ts";

/** A server in a sandbox. It runs as a service does, so it is paused for snapshots and ends with its mount. */
export class StdioServer implements Transport {
  onclose?: () => void;
  onmessage?: (message: JSONRPCMessage) => void;
  readonly client: McpClient;
  isOver = false;
  #input: Socket | undefined;
  #fault: string | undefined;
  #running: RunningService | undefined;
  readonly #output = new ReadBuffer({ maxBufferSize: MAX_MESSAGE_BYTES });

  constructor(
    private readonly workspace: Workspace,
    private readonly name: string,
    private readonly server: McpServer,
  ) {
    this.client = new McpClient(server);
  }

  /** A command's standard input is given whole at its start, so the server reads from a named pipe instead. */
  async start(): Promise<void> {
    const pipe = `mcp-${randomUUID()}`;
    this.#input = await openPipe(join(this.workspace.tmpDirectory, pipe));
    const command = `exec <"$TMPDIR/${pipe}" && rm "$TMPDIR/${pipe}"\n${this.server.command}`;
    // No service of the agent's can have this name.
    this.#running = this.workspace.services.launch({ name: `mcp:${this.name}`, command }, (chunk) =>
      this.#receive(chunk),
    );
    void this.#running.ended.then(() => this.#end());
  }

  send(message: JSONRPCMessage): Promise<void> {
    this.#input?.write(serializeMessage(message));
    return Promise.resolve();
  }

  /** Kills it. What it printed stays, for `explain`. */
  async close(): Promise<void> {
    await this.#running?.stop();
    this.#end();
  }

  /** Stops a server that has failed, and says what happened. */
  async explain(error: unknown): Promise<string> {
    const end = this.#running?.end;
    await this.close();
    const problem = this.#fault ?? (end === undefined ? errorMessage(error) : `it ${end}`);
    const log = clip(this.workspace.clean(this.#running?.log.toString() ?? "").trim(), 2000);
    return `${problem}.${log && `\nstderr:\n${log}`}`;
  }

  #end(): void {
    if (this.isOver) return;
    this.isOver = true;
    this.#input?.destroy();
    this.onclose?.();
  }

  #receive(chunk: Buffer): void {
    try {
      this.#output.append(chunk);
    } catch {
      this.#fault = TOO_LARGE;
      return void this.close();
    }
    for (;;) {
      try {
        const message = this.#output.readMessage();
        if (message === null) return;
        this.onmessage?.(message);
      } catch {
        // Servers print their logs here too, some of them as JSON.
      }
    }
  }
}

/** The folder is the agent's, which could swap the pipe: a link is not followed, and a socket takes no plain file. */
async function openPipe(path: string): Promise<Socket> {
  // With `-m`, some would then set the mode by path.
  await execa("mkfifo", [path]);
  const fd = openSync(path, constants.O_RDWR | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  return new Socket({ fd, readable: false }).on("error", () => {});
}

/** The servers that each mount has running, by name. */
const started = new WeakMap<Workspace, Map<string, StdioServer>>();

/** A server that fails is stopped, so that a call which was given up cannot go on changing files. */
export async function callInSandbox(context: StepContext, workspace: Workspace, call: McpCall): Promise<ToolOutcome> {
  const { signal } = context;
  const servers = started.get(workspace) ?? new Map<string, StdioServer>();
  const known = servers.get(call.server);
  const server = known && !known.isOver ? known : new StdioServer(workspace, call.server, call.declared);
  started.set(workspace, servers.set(call.server, server));
  try {
    if (server !== known) {
      if (await wasCalledBefore(context, call.server))
        context.notes.push(`The MCP server ${call.server} was restarted on the current files, with empty memory.`);
      await server.client.connect(server, signal);
    }
    const args = mapStrings(call.args, (text) => workspace.verbatim.local(text));
    const { text, ...rest } = await server.client.call(call.tool, args, signal);
    return { ...rest, ...clipped(workspace.clean(text)) };
  } catch (error) {
    signal.throwIfAborted();
    return toolError(
      `The MCP server ${call.server} failed, and starts afresh at the next call: ${await server.explain(error)}`,
    );
  }
}

async function wasCalledBefore({ store, position }: StepContext, server: string): Promise<boolean> {
  const messages = await readTranscript(store, position.state.transcript);
  return messages.some((message) => message.role === "tool" && message.name.startsWith(server + MCP_SEPARATOR));
}
