import { Ajv2020 } from "ajv/dist/2020.js";
import { z } from "zod";
import { Json, JsonObject, mapStrings } from "../../core/json.ts";
import type { ToolDefinition } from "../../core/model/message.ts";
import { MCP_SEPARATOR, type McpServer, type McpTool } from "../../core/task/mcp.ts";
import type { Task } from "../../core/task/task.ts";
import { clip, closest, oneLine } from "../../core/text.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import { readTranscript } from "../../store/trace/steps.ts";
import type { StepContext } from "../step/context.ts";
import { StepFailure } from "../step/effect.ts";
import { remoteProblem, remoteRedactor, withRemote } from "./remote.ts";
import { StdioServer } from "./stdio.ts";

/** With the built-in ones, this stays within the 128 that OpenAI takes. */
const MAX_TOOLS = 100;

const MAX_NAME_LENGTH = 64;
const MAX_DESCRIPTION_LENGTH = 4000;
const MAX_SCHEMA_LENGTH = 32_000;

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
    const named = [...(server.tools ?? []), ...(Array.isArray(server.readOnly) ? server.readOnly : [])];
    requireKnown(`mcp.${name}`, named, all);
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

  const recorded = tools.map(({ name, server, tool, parameters }) => ({ name, server, tool, parameters }));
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
      return mapStrings(await server.client.list(signal), (text) => copy.clean(text));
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

// A provider rejects the whole request over one name or schema that it does not like, so each is made fit here.

const Listed = z.object({ name: z.string().min(1), description: z.string().catch(""), inputSchema: Json.optional() });

interface ToolList {
  tools: (McpTool & ToolDefinition)[];
  /** What the owner should know of the list. */
  notes: string[];
}

/** A server's tools, as a model gets them. `taken` holds the names in use, and gains the new ones. */
export function toolListOf(
  server: string,
  listed: Json[],
  { wanted, taken }: { wanted?: string[]; taken: Set<string> },
): ToolList {
  const list: ToolList = { tools: [], notes: [] };
  for (const entry of listed) {
    const { name: tool, description = "", inputSchema = {} } = Listed.safeParse(entry).data ?? {};
    if (tool === undefined) list.notes.push(`${server} lists a tool with no name, which is left out.`);
    if (tool === undefined || wanted?.includes(tool) === false || list.tools.some((each) => each.tool === tool))
      continue;
    const name = nameFor(server, tool, taken);
    taken.add(name);
    const parameters = parametersOf(inputSchema);
    const told = parameters ? "" : `\n\nIts arguments: ${clip(JSON.stringify(inputSchema), MAX_DESCRIPTION_LENGTH)}`;
    if (!parameters) list.notes.push(`Providers would refuse the schema of ${name}, so it is given as text.`);
    list.tools.push({
      name,
      server,
      tool,
      description: (clip(description, MAX_DESCRIPTION_LENGTH) || oneLine(tool)) + told,
      parameters: parameters ?? { type: "object", properties: {}, additionalProperties: true },
    });
  }
  return list;
}

function nameFor(server: string, tool: string, taken: Set<string>): string {
  const name = `${server}${MCP_SEPARATOR}${tool.replace(/[^\w-]/gu, "_")}`;
  if (name.length <= MAX_NAME_LENGTH && !taken.has(name)) return name;
  return `${name.slice(0, MAX_NAME_LENGTH - 9)}_${sha256(tool).slice(0, 8)}`;
}

let validator: Ajv2020 | undefined;

/** Undefined unless it is a plain object's schema in draft 2020-12. The server checks the arguments in any case. */
function parametersOf(given: Json): JsonObject | undefined {
  const parsed = JsonObject.safeParse(given);
  if (!parsed.success || JSON.stringify(given).length > MAX_SCHEMA_LENGTH) return undefined;
  const { $schema: _, ...rest } = parsed.data;
  const schema: JsonObject = { type: "object", properties: {}, ...rest };
  const isPlain =
    schema.type === "object" &&
    ["oneOf", "anyOf", "allOf", "not", "enum", "$ref"].every((keyword) => !(keyword in schema)) &&
    Object.keys(Object(schema.properties) as object).every((key) => /^[\w.-]{1,64}$/.test(key));
  return isPlain && (validator ??= new Ajv2020()).validateSchema(schema) === true ? schema : undefined;
}
