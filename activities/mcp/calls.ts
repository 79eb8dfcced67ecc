import type { JsonObject } from "../../core/json.ts";
import { MAX_RESULT_LENGTH, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { destinationOf, isReadOnly, MCP_SEPARATOR, type McpServer, type McpTool } from "../../core/task/mcp.ts";
import { clip, oneLine } from "../../core/text.ts";
import { readTranscript } from "../../store/trace/links.ts";
import type { StepContext } from "../step/context.ts";
import type { Workspace } from "../workspace/workspace.ts";
import { remoteProblem, remoteRedactor, wasTurnedDown, withRemote } from "./remote.ts";
import { serverIn } from "./stdio.ts";

export interface McpCall extends McpTool {
  declared: McpServer;
  args: JsonObject;
}

/** A server that fails is stopped, so that a call which was given up cannot go on changing files. */
export async function callInSandbox(context: StepContext, workspace: Workspace, call: McpCall): Promise<ToolOutcome> {
  const { signal } = context;
  const { server, isNew } = serverIn(workspace, call.server, call.declared);
  try {
    if (isNew) {
      if (await wasCalledBefore(context, call.server))
        context.notes.push(`The MCP server ${call.server} was restarted on the current files, with empty memory.`);
      await server.client.connect(server, signal);
    }
    const local = (_: string, item: unknown) => (typeof item === "string" ? workspace.verbatim.local(item) : item);
    const args = JSON.parse(JSON.stringify(call.args), local) as JsonObject;
    const { text, isError } = await server.client.call(call.tool, args, signal);
    return { text: clip(workspace.clean(text), MAX_RESULT_LENGTH), isError };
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

/** The action goes on record after the handshake, so a server that cannot be reached leaves nothing in doubt. */
export async function callRemote(context: StepContext, url: string, call: McpCall): Promise<ToolOutcome> {
  const { signal } = context;
  const { server, tool, declared, args } = call;
  const redactor = await remoteRedactor(context);
  const acts = !isReadOnly(declared, tool);
  const { host, port } = destinationOf(url);
  let stage = "connecting" as "connecting" | "recording" | "sent";
  try {
    const { text, isError } = await withRemote(context, { ...declared, url }, async (client) => {
      stage = "recording";
      if (acts) await context.outside.announce({ target: `${host}:${port}`, tier: "irreversible" });
      stage = "sent";
      return client.call(tool, args, signal);
    });
    return { text: clip(redactor.text(text), MAX_RESULT_LENGTH), isError, refusals: [] };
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
