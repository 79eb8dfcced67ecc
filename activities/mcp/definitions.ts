import { Ajv2020 } from "ajv/dist/2020.js";
import { z } from "zod";
import { Json, JsonObject } from "../../core/json.ts";
import type { ToolDefinition } from "../../core/model/message.ts";
import { MCP_SEPARATOR, type McpTool } from "../../core/task/mcp.ts";
import { clip, oneLine } from "../../core/text.ts";
import { sha256 } from "../../store/blobs/hash.ts";

// A provider rejects the whole request over one name or schema that it does not like, so each is made fit here.

const MAX_NAME_LENGTH = 64;
const MAX_DESCRIPTION_LENGTH = 4000;
const MAX_SCHEMA_LENGTH = 32_000;

const Listed = z.object({ name: z.string().min(1), description: z.string().catch(""), inputSchema: Json.optional() });

export interface ToolList {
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
