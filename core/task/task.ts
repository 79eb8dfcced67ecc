import { z } from "zod";
import { Check } from "../gate/check.ts";
import { DatabaseSource } from "../gate/checks/check-type.ts";
import { Hash, JsonObject } from "../json.ts";
import { ModelName, ModelOptions } from "../model/model.ts";
import { fields, ProgramText } from "../parse.ts";
import { Grants, Variable } from "../sandbox/grants.ts";
import { STATE_FIELDS } from "../shared-state.ts";
import { DEFAULT_LIMITS, LimitChanges, type Limits, withLimits } from "./limits.ts";
import { McpServers, mcpVariables } from "./mcp.ts";
import { Program } from "./program.ts";

export const MAX_TASK_BYTES = 1024 * 1024;

export const Service = fields({
  name: z.string().regex(/^[\p{L}\p{N}_.-]{1,40}$/u, "expected a short name with no spaces"),
  command: ProgramText.describe("Must stay in the foreground."),
  port: z.int().min(1).max(65535).optional().describe("Waited for."),
  ready: ProgramText.optional().describe("A command that succeeds once it is up."),
});
export type Service = z.infer<typeof Service>;

/**
 * What to hold for approval. A string is a tool's name or one of `RULE_WORDS`. An object narrows a tool, or any tool,
 * to calls with some text in an argument.
 */
export const HoldRule = z.union([z.string(), fields({ tool: z.string().optional(), contains: z.string().min(1) })], {
  error: "expected a tool's name, plan, irreversible, diff, or { tool, contains }",
});
export type HoldRule = z.infer<typeof HoldRule>;

/** `diff` holds a step that changed files after it ran, so that it can be dropped. `*` holds every call. */
export const RULE_WORDS = ["plan", "irreversible", "diff", "*"];

/** Hidden tests are stored as a tree with one entry, of this name. */
export const HIDDEN_ENTRY = "tests";

const Globs = z.array(ProgramText.max(1000)).max(1000);

/** In a task, a bare string stands for a command check, as with `--check`. */
const OwnerCheck = z.preprocess(
  (check: Check | string) => (typeof check === "string" ? { type: "command", run: check } : check),
  Check,
);

/** The work that a run of `drover check` judges: the workspace without it, and with it. */
const Change = z.object({ before: Hash, after: Hash });
export type Change = z.infer<typeof Change>;

export const Task = fields({
  name: z.string().max(200).optional(),
  prompt: z.string().regex(/\S/, "must not be empty"),
  /** Who the agent is, in place of a software engineer. The gate's rules follow it. */
  system: z.string().regex(/\S/, "must not be empty").optional(),
  model: ModelName.optional(),
  modelOptions: ModelOptions.optional(),
  /** Never imported. Default: untracked secret files. */
  exclude: z.array(ProgramText).optional(),
  /** Commands that run once, before the agent starts. */
  setup: z.array(ProgramText).optional(),
  /** Up for the agent and for the checks. */
  services: z
    .array(Service)
    .refine(
      (services) => new Set(services.map(({ name }) => name)).size === services.length,
      "each service needs a name of its own",
    )
    .optional(),
  /** Which of Drover's own tools the agent gets, besides those of the gate. Default: all that the task can use. */
  builtinTools: z.array(z.string()).max(100).optional(),
  /** Whether the agent may ask a question and wait. `attached`: only while a terminal follows the run. */
  askOwner: z.union([z.boolean(), z.literal("attached")], { error: "expected true, false or attached" }).optional(),
  /** Servers whose tools the agent gets, by name. */
  mcp: McpServers.optional(),
  /** The owner's checks: mandatory, and beyond the agent's reach. */
  checks: z.array(OwnerCheck).max(100).optional(),
  /** Globs of paths that the owner's checks see as they were at the start, besides tests and runners' settings. */
  protect: Globs.optional(),
  /** Globs of paths that lose that default protection. `protect` wins over it. */
  unprotect: Globs.optional(),
  /** Tests that need not pass: their names, or `failing` for those that fail at the start. */
  tolerate: z.union([z.literal("failing"), z.array(z.string().min(1))]).optional(),
  /** Some check must fail on the old source and pass on the new. */
  expectChange: z.boolean().optional(),
  /** Tests that only the verifier can read: each place in the workspace, and the file or folder that goes there. */
  hidden: z
    .record(
      z.string().refine(isInsideWorkspace, "expected a path inside the workspace, such as test/hidden"),
      z.union([ProgramText, z.object({ from: z.string(), stored: Hash })]),
    )
    .optional(),
  databases: z.record(z.string(), DatabaseSource).optional(),
  ...STATE_FIELDS,
  grants: Grants.optional(),
  /** Variables for the handlers of the task's own tools. No sandbox gets them. */
  secrets: z.array(Variable).max(200).optional(),
  /** What waits for a supervisor. */
  approve: z.array(HoldRule).optional(),
  limits: LimitChanges.optional(),
  /** JSON Schemas. */
  input: JsonObject.optional(),
  output: JsonObject.optional(),
  /** Set by `loadTask`, for a task in a code file. */
  program: Program.optional(),
  /** Only in a run of `drover check`, which has no agent and so makes no claim. No task of a user's may have it. */
  change: Change.optional(),
});
export type Task = z.infer<typeof Task>;

/** The variables that the worker needs for the task's checks, MCP servers and tools. They never enter the sandbox. */
export function secretVariables({
  databases = {},
  mcp,
  secrets = [],
}: Pick<Task, "databases" | "mcp" | "secrets">): string[] {
  const ofDatabases = Object.values(databases).flatMap((source) => ("env" in source ? [source.env] : []));
  return [...ofDatabases, ...mcpVariables(mcp), ...secrets];
}

function isInsideWorkspace(path: string): boolean {
  return !path.includes("\0") && path.split("/").every((name) => !["", ".", "..", ".git"].includes(name));
}

/** A function that has returned cannot try again. */
export function limitsOf(task: Task): Limits {
  return { ...withLimits(DEFAULT_LIMITS, task.limits), ...(task.program?.hasRun && { attempts: 1 }) };
}
