import { readFileSync } from "node:fs";
import { z } from "zod";
import { checkTypesBeyond } from "../core/gate/check.ts";
import { JsonObject } from "../core/json.ts";
import { ToolDefinition } from "../core/model/message.ts";
import { mapSchemas } from "../core/model/portable-schema.ts";
import { COMMIT_PLAN, FINISH } from "../core/run/tool-call.ts";
import { changesFiles } from "../core/task/rules.ts";
import type { Task } from "../core/task/task.ts";
import { isOffered, Offer } from "../core/offered-tools.ts";

const Catalogue = z.array(ToolDefinition.extend({ ...Offer.shape, needsPlan: z.boolean().optional() }));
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
export function toolsFor(task: Omit<Task, "prompt">, builtIn = builtInTools()): ToolDefinition[] {
  const own = builtIn
    .filter((tool) => isOffered(tool, task))
    .map((tool) => ({ ...tool, parameters: parametersIn(task, tool) }))
    .map((tool) => (changesFiles(task) ? tool : withoutFiles(tool)));
  return [...own, ...(task.program?.tools ?? [])].map(({ name, description, parameters }) => ({
    name,
    description,
    parameters,
  }));
}

/** The gate's tools, for an agent that cannot change files: what each is said to do, and the arguments that it lacks. */
const GATE_TOOLS_WITHOUT_FILES: Record<string, { description?: string; without?: string }> = {
  [COMMIT_PLAN]: { without: "changesBehaviour" },
  prove: { description: "Run your plan's checks now. finish does too, except those that change something outside." },
  [FINISH]: { without: "stillFailing" },
};

function withoutFiles(tool: ToolDefinition): ToolDefinition {
  const { description = tool.description, without = "" } = GATE_TOOLS_WITHOUT_FILES[tool.name] ?? {};
  const { [without]: _, ...properties } = JsonObject.parse(tool.parameters.properties);
  return { ...tool, description, parameters: { ...tool.parameters, properties } };
}

/** The schema of one of Drover's own tools, as this task has it. */
export function parametersIn(
  task: Omit<Task, "prompt">,
  { name, parameters }: Pick<ToolDefinition, "name" | "parameters">,
): JsonObject {
  if (name === FINISH) return withOutput(parameters, task.output);
  return name === COMMIT_PLAN ? withoutCheckTypes(parameters, checkTypesBeyond(task)) : parameters;
}

function withoutCheckTypes(parameters: JsonObject, types: string[]): JsonObject {
  const Unwanted = z.object({ properties: z.object({ type: z.object({ const: z.enum(types) }) }) });
  return mapSchemas(parameters, (schema) =>
    Array.isArray(schema.oneOf)
      ? { ...schema, oneOf: schema.oneOf.filter((each) => !Unwanted.safeParse(each).success) }
      : schema,
  );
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
