import { readFileSync } from "node:fs";
import { z } from "zod";
import { JsonObject } from "../core/json.ts";
import { ToolDefinition } from "../core/model/message.ts";
import { FINISH } from "../core/run/tool-call.ts";
import type { Task } from "../core/task/task.ts";

/** `only`: the tool is for a task's code, or for a task that has `state`. */
const Catalogue = z.array(
  ToolDefinition.extend({ only: z.enum(["code", "state"]).optional(), needsPlan: z.boolean().optional() }),
);
export type Catalogue = z.infer<typeof Catalogue>;

/** The build writes it from the table of tools, so that a client can offer them without loading their handlers. */
export const CATALOGUE_FILE = new URL(
  import.meta.url.endsWith(".ts") ? "../dist/tools.json" : "../tools.json",
  import.meta.url,
);

let catalogue: Catalogue | undefined;

export function builtInTools(): Catalogue {
  return (catalogue ??= Catalogue.parse(JSON.parse(readFileSync(CATALOGUE_FILE, "utf8"))));
}

/** What a task's model is offered, but for the tools of its MCP servers. */
export function toolsFor(
  { state, output, program }: Pick<Task, "state" | "output" | "program">,
  builtIn = builtInTools(),
): ToolDefinition[] {
  const offered = builtIn.filter(({ only }) => only === undefined || (only === "state" && state));
  return [...offered, ...(program?.tools ?? [])].map(({ name, description, parameters }) => ({
    name,
    description,
    parameters: name === FINISH ? withOutput(parameters, output) : parameters,
  }));
}

/** `finish` takes an `output` only where the task has a schema for it. */
function withOutput(parameters: JsonObject, schema: JsonObject | undefined): JsonObject {
  const { output: _, ...properties } = JsonObject.parse(parameters.properties);
  if (schema === undefined) return { ...parameters, properties };
  const { $schema: __, ...own } = schema;
  // A schema's references start at its root, which moves when it becomes part of another.
  const output: unknown = JSON.parse(JSON.stringify(own), (key, value: unknown) =>
    key === "$ref" && typeof value === "string" ? value.replace(/^#/, "#/properties/output") : value,
  );
  return JsonObject.parse({ ...parameters, properties: { ...properties, output }, required: ["summary", "output"] });
}
