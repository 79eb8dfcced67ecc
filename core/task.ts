import { z } from "zod";
import { Check, CHECK_FIELDS } from "./check.ts";
import { GATE_FIELDS } from "./gate-fields.ts";
import { Grants } from "./grants.ts";
import { HoldRule } from "./hold.ts";
import { JsonObject } from "./json.ts";
import { LimitChanges } from "./limits.ts";
import { McpServers } from "./mcp.ts";
import { ModelName, ModelOptions } from "./model.ts";
import { fields, ProgramText } from "./parse.ts";
import { Program } from "./program.ts";
import { STATE_FIELDS } from "./shared-state.ts";

export const MAX_TASK_BYTES = 1024 * 1024;

export const Service = fields({
  name: z.string().regex(/^[\p{L}\p{N}_.-]{1,40}$/u, "expected a short name with no spaces"),
  command: ProgramText.describe("A bash command that stays in the foreground."),
  port: z
    .int()
    .min(1)
    .max(65535)
    .optional()
    .describe("The service counts as ready once this port accepts connections."),
  ready: ProgramText.optional().describe(
    "A command, such as pg_isready, that must also succeed before it counts as ready.",
  ),
});
export type Service = z.infer<typeof Service>;

/** In a task, a bare string stands for a command check, as with `--check`. */
const OwnerCheck = z.preprocess(
  (check: Check | string) => (typeof check === "string" ? { type: "command", run: check } : check),
  Check,
);

export const Task = fields({
  name: z.string().max(200).optional(),
  prompt: z.string().regex(/\S/, "must not be empty"),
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
  /** Servers whose tools the agent gets, by name. */
  mcp: McpServers.optional(),
  /** The owner's checks: mandatory, and beyond the agent's reach. */
  checks: z.array(OwnerCheck).max(100).optional(),
  ...GATE_FIELDS,
  ...CHECK_FIELDS,
  ...STATE_FIELDS,
  grants: Grants.optional(),
  /** What waits for a supervisor. */
  approve: z.array(HoldRule).optional(),
  limits: LimitChanges.optional(),
  /** JSON Schemas. */
  input: JsonObject.optional(),
  output: JsonObject.optional(),
  /** Set by `loadTask`, for a task in a code file. */
  program: Program.optional(),
});
export type Task = z.infer<typeof Task>;
