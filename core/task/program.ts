import { z } from "zod";
import { Hash, Json } from "../json.ts";
import { ToolDefinition } from "../model/message.ts";
import { ModelName } from "../model/model.ts";
import { fields, MessageText } from "../parse.ts";
import { Duration } from "../units.ts";

export const Tier = z.enum(["reversible", "compensable", "irreversible"]);
export type Tier = z.infer<typeof Tier>;

export const DEFAULT_TOOL_TIMEOUT = "2m";
export const DEFAULT_RETRY_DELAY = "1s";

/** How a custom tool is called. */
export const ToolPolicy = z.object({
  timeout: Duration.optional(),
  retry: fields({ attempts: z.int().min(1).max(100), delay: Duration.optional() }).optional(),
});

/** A change to the sub-tasks of one name: another prompt, more of it, or another model. */
export const SubtaskEdit = fields({
  subtask: z.string().min(1),
  prompt: MessageText.optional(),
  append: MessageText.optional(),
  model: ModelName.optional(),
});
export type SubtaskEdit = z.infer<typeof SubtaskEdit>;

/** Where a task's code is, if it has a `run` function or tools of its own. */
export const Program = z.object({
  /** The task file and what it imports of the owner's, as one script. */
  code: Hash,
  /** The file that it came from. Packages that its tools import are found from there. */
  path: z.string(),
  export: z.string(),
  hasRun: z.boolean(),
  /** The `script:` models that the code or its input names. */
  scripts: z.record(z.string(), Hash),
  tools: z.array(ToolDefinition.extend({ tier: Tier, ...ToolPolicy.shape })),
  /** What a counterfactual fork has changed in the sub-tasks that the code starts. */
  edits: z.array(SubtaskEdit).optional(),
});
export type Program = z.infer<typeof Program>;

/** What a task's function calls, in the workflow, to learn whether it has gone on for too long. */
export const LOOP_GUARD = "__droverIsOver";

/** The tools that declare `until`, for the workflow and the machine, which cannot load the declarations. */
export const WAITING_TOOLS = new Set(["sleep", "join", "observe_runs", "await_runs", "state_wait"]);

/** One answer that a task's function has had. The first entry of a journal holds its input, and has no intent. */
export const JournalEntry = z.object({
  seq: z.number(),
  /** What `Date.now()` gives from here on, so that running the function again gives the same times. */
  atMs: z.number(),
  /** The intent's JSON, as the function made it. */
  intent: z.string().optional(),
  /** For a wait: how many calls that were made before it were still unanswered. */
  overtakes: z.number().optional(),
  value: Json.optional(),
  failure: z.object({ message: z.string(), reason: z.enum(["failed", "denied", "unknown"]) }).optional(),
  tokens: z.number().optional(),
  /** Runs that this step wrote to the store, and that need their child workflows. */
  starts: z.array(z.string()).optional(),
});
export type JournalEntry = z.infer<typeof JournalEntry>;
