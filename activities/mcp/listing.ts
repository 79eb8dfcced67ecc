import type { Json } from "../../core/json.ts";
import { MCP_SEPARATOR, type McpServer } from "../../core/task/mcp.ts";
import type { Task } from "../../core/task/task.ts";
import { closest, oneLine } from "../../core/text.ts";
import { readTranscript } from "../../store/trace/links.ts";
import type { StepContext } from "../step/context.ts";
import { StepFailure } from "../step/effect.ts";
import { type ToolList, toolListOf } from "./definitions.ts";
import { remoteProblem, remoteRedactor, withRemote } from "./remote.ts";
import { StdioServer } from "./stdio.ts";

/** With the built-in ones, this stays within the 128 that OpenAI takes. */
const MAX_TOOLS = 100;

/**
 * Asks each server for its tools, and writes them into the system message. That happens once, after setup has
 * installed the servers and before the model's first turn, so whatever a server lists later, the prompt stays.
 */
export async function recordTools(context: StepContext): Promise<{ tools: string[]; notes: string[] }> {
  const { draft, store } = context;
  const task = await draft.task();
  const [system, ...rest] = await readTranscript(store, draft.state.transcript);
  if (system?.role !== "system") throw new Error("The transcript has no system message.");
  const taken = new Set(system.tools.map(({ name }) => name));
  const { tools, notes }: ToolList = { tools: [], notes: [] };
  for (const [name, server] of Object.entries(task.mcp ?? {})) {
    const listed = await listOf(context, name, server);
    const list = toolListOf(name, listed, { wanted: server.tools, taken });
    const all = toolListOf(name, listed, { taken: new Set() }).tools.map(({ tool }) => tool);
    requireKnown(
      `mcp.${name}`,
      [...(server.tools ?? []), ...(Array.isArray(server.readOnly) ? server.readOnly : [])],
      all,
    );
    tools.push(...list.tools);
    notes.push(...list.notes);
  }
  if (tools.length > MAX_TOOLS) {
    throw new StepFailure(
      "fail",
      `The MCP servers have ${tools.length} tools, and a run takes ${MAX_TOOLS}. Name those that it needs under each server's \`tools\`.`,
    );
  }
  requireKnown("approve", heldNames(task), [...taken]);

  const recorded = tools.map(({ name, server, tool }) => ({ name, server, tool }));
  draft.record({ mcpTools: await draft.batch.putJson(recorded) });
  const definitions = tools.map(({ name, description, parameters }) => ({ name, description, parameters }));
  await draft.replaceTranscript([{ ...system, tools: [...system.tools, ...definitions] }, ...rest]);
  return { tools: tools.map(({ name }) => name), notes: notes.slice(0, 20) };
}

async function listOf(context: StepContext, name: string, declared: McpServer): Promise<Json[]> {
  const { signal, draft } = context;
  const { url } = declared;
  if (url !== undefined) {
    const redactor = await remoteRedactor(context);
    try {
      return redactor.json(await withRemote(context, { ...declared, url }, (client) => client.list(signal)));
    } catch (error) {
      signal.throwIfAborted();
      const problem = oneLine(redactor.text(remoteProblem(error)), 500);
      throw new StepFailure(
        "pause",
        `The MCP server ${name} did not list its tools: ${problem}. Resuming asks it again.`,
      );
    }
  }
  return context.files.withScratchCopy({ tree: draft.tree, network: true }, async (copy) => {
    await copy.startServices((await draft.task()).services ?? [], signal);
    const server = new StdioServer(copy, name, declared);
    try {
      await server.client.connect(server, signal);
      return cleaned(await server.client.list(signal), (text) => copy.clean(text));
    } catch (error) {
      signal.throwIfAborted();
      const refusals = [...new Set(copy.connections.flatMap(({ refusal }) => refusal ?? []))].slice(0, 3);
      const cause = [await server.explain(error), ...refusals].join("\n");
      throw new StepFailure(
        "fail",
        `The MCP server ${name} does not start. Mend its command, or install it in setup: ${cause}`,
      );
    }
  });
}

function cleaned(tools: Json[], clean: (text: string) => string): Json[] {
  return JSON.parse(JSON.stringify(tools), (_, item: unknown) =>
    typeof item === "string" ? clean(item) : item,
  ) as Json[];
}

function heldNames({ approve = [], mcp = {} }: Task): string[] {
  return approve
    .flatMap((rule) => (typeof rule === "string" ? rule : (rule.tool ?? [])))
    .filter((name) => Object.keys(mcp).some((server) => name.startsWith(server + MCP_SEPARATOR)));
}

/** A misspelled name would offer or hold nothing, and nobody would notice. */
function requireKnown(field: string, names: string[], known: string[]): void {
  const unknown = names.find((name) => !known.includes(name));
  if (unknown === undefined) return;
  const meant = closest(unknown, known);
  const cure = meant ? `Did you mean "${oneLine(meant)}"?` : `The tools are ${oneLine(known.join(", "), 2000)}.`;
  throw new StepFailure("fail", `The task: ${field}: there is no tool "${oneLine(unknown)}". ${cure}`);
}
