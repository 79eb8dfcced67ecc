import { z } from "zod";
import { errorMessage } from "../errors.ts";
import { PlanSteps } from "../gate/plan.ts";
import { Json, JsonObject } from "../json.ts";
import type { ToolCall, ToolDefinition } from "../model/message.ts";
import { fields, ProgramText } from "../parse.ts";
import { Connection } from "../sandbox/hosts.ts";
import { HttpArguments } from "../sandbox/http.ts";
import { Needs } from "../sandbox/obstacles.ts";
import { Service } from "../task/task.ts";
import { oneLine } from "../text.ts";

export const DEFAULT_TIMEOUT_SECONDS = 600;

const path = ProgramText.max(4096).describe("Relative to where commands start, or absolute.");
const serviceName = fields({ name: Service.shape.name });

/** The built-in tools: their arguments, and what the model is told of them. */
export const TOOL_ARGUMENTS = {
  bash: fields({
    command: ProgramText,
    timeoutSeconds: z.number().positive().max(86_400).optional().describe(`Default: ${DEFAULT_TIMEOUT_SECONDS}.`),
  }).describe(
    "Run a bash command, and get its exit code and output. Each call is a new shell with no " +
      "input: `cd` and variables do not carry over, and background processes end with the command (use start_service " +
      "for servers). Long output is cut in the middle, so narrow it with grep, head or tail.",
  ),
  read_file: fields({
    path,
    offset: z.int().positive().optional().describe("The first line to read, counting from 1."),
    limit: z.int().positive().optional().describe("How many lines to read."),
  }).describe("Read a text file. A long file is cut short, with a note on how to read on."),
  write_file: fields({ path, content: z.string() }).describe(
    "Create a file, or replace all of it. Missing folders are made. For a change to an existing file, use edit_file.",
  ),
  edit_file: fields({
    path,
    old: z.string().min(1).describe("The exact text to replace, with enough around it to occur only once."),
    new: z.string().describe("The text to put in its place."),
  }).describe("Replace one piece of text in a file. Everything else, line endings included, stays as it is."),
  http: HttpArguments,
  start_service: Service.describe(
    "Start a long-running process, such as a dev server or a database, that later commands and your plan's checks can " +
      "reach on localhost. It sees your edits live. It may be restarted at any time, so it keeps only what is in files. " +
      "Starting a name again restarts it.",
  ),
  stop_service: serviceName.describe("Stop a service that you started."),
  service_logs: serviceName.describe("Read the latest output of a service, and whether it is still running."),
  commit_plan: fields({ steps: PlanSteps }).describe(
    "Commit to what you will do, before you change anything. Each step names a check that the runtime can run. A good " +
      "check fails now and passes once the step is done, such as a test of the new behaviour. Call it again, with all " +
      "the steps, to amend the plan; the owner sees what you withdrew.",
  ),
  prove: fields({ steps: z.array(z.string()).optional().describe("The ids of the steps. Default: all.") }).describe(
    "Have the runtime run your plan's checks on a clean copy of the files, and record the results. Only this counts as " +
      "proof: running the same command with bash does not.",
  ),
  finish: fields({
    summary: z.string().describe("What you did and what is left, or the answer if the task was a question."),
    output: Json.optional(),
  }).describe(
    "Hand in the work. The runtime verifies the owner's checks and your plan's on the final files. If it rejects the " +
      "work, you are told why and can go on, a limited number of times.",
  ),
  give_up: fields({ reason: z.string().describe("What you tried, and what stands in the way.") }).describe(
    "End without claiming success, when the task cannot be done. Your changes are kept for the owner to look at.",
  ),
};

export type ToolName = keyof typeof TOOL_ARGUMENTS;
export type ToolArguments<Name extends ToolName> = z.infer<(typeof TOOL_ARGUMENTS)[Name]>;

/** `finish` takes an `output` only where the task has a schema for it. */
export function toolDefinitions(outputSchema: JsonObject | undefined): ToolDefinition[] {
  const { finish } = TOOL_ARGUMENTS;
  const plainFinish = finish.omit({ output: true }).describe(finish.description ?? "");
  return Object.entries({ ...TOOL_ARGUMENTS, finish: plainFinish }).map(([name, schema]) => {
    const definition = toolDefinition(name, schema);
    if (name !== "finish" || !outputSchema) return definition;
    const { parameters } = definition;
    const properties = {
      ...JsonObject.parse(parameters.properties),
      output: nested(outputSchema, "#/properties/output"),
    };
    return {
      ...definition,
      parameters: JsonObject.parse({ ...parameters, properties, required: ["summary", "output"] }),
    };
  });
}

/** The schema's description is the tool's. */
export function toolDefinition(name: string, schema: z.ZodType): ToolDefinition {
  const { $schema: _, description = "", ...parameters } = z.toJSONSchema(schema, { io: "input" });
  return { name, description, parameters: JsonObject.parse(parameters) };
}

/** A schema's references start at its root, which moves when it becomes part of another. */
function nested({ $schema: _, ...schema }: JsonObject, root: string): unknown {
  return JSON.parse(JSON.stringify(schema), (key, value: unknown) =>
    key === "$ref" && typeof value === "string" ? value.replace(/^#/, root) : value,
  );
}

export const ToolIntent = z.object({
  tool: z.string(),
  args: Json,
  /** Why the model's arguments are not JSON. `args` is then their text. */
  malformed: z.string().optional(),
});
export type ToolIntent = z.infer<typeof ToolIntent>;

export function intentOf(call: ToolCall): ToolIntent {
  try {
    return { tool: call.name, args: Json.parse(JSON.parse(call.arguments.trim() || "{}")) };
  } catch (error) {
    return { tool: call.name, args: call.arguments, malformed: oneLine(errorMessage(error), 200) };
  }
}

/** Such as `bash: npm test`. */
export function describeIntent({ tool, args }: ToolIntent): string {
  const { command, path, name, reason, method, url, prompt, key, run } = Object(args) as Record<string, unknown>;
  const request = typeof url === "string" && (typeof method === "string" ? `${method} ${url}` : url);
  const subject = [name, command, path, reason, request, prompt, key, run].find((value) => typeof value === "string");
  return oneLine(subject === undefined ? tool : `${tool}: ${subject}`);
}

/** `text` is what the model reads. A command also keeps its streams, at greater length. */
export const ToolOutcome = z.object({
  text: z.string(),
  isError: z.boolean(),
  exitCode: z.number().optional(),
  timedOut: z.boolean().optional(),
  stdout: z.string().optional(),
  stderr: z.string().optional(),
  /** The limit for which a command was killed. */
  exceeded: z.string().optional(),
  /** The result as data, for a task written as code. */
  value: Json.optional(),
  connections: z.array(Connection).optional(),
  /** What the sandbox refused, each with the grant or the limit that would allow it. */
  refusals: z.array(z.string()).optional(),
  /** Those grants. */
  needs: Needs.optional(),
  /** `denied`: it never ran. `unknown`: it reached outside and was cut short, so it may or may not have taken effect. */
  fate: z.enum(["denied", "unknown"]).optional(),
});
export type ToolOutcome = z.infer<typeof ToolOutcome>;

export function toolAnswer(text: string, value?: Json): ToolOutcome {
  return { text, isError: false, value };
}

export function toolError(text: string): ToolOutcome {
  return { text, isError: true };
}
