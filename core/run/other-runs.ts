import { z } from "zod";
import { Duration } from "../duration.ts";
import { type Hash, Json, JsonObject } from "../json.ts";
import { ModelName } from "../model/model.ts";
import { fields, MessageText, ProgramText } from "../parse.ts";
import type { Usage } from "../task/limits.ts";
import { SubtaskEdit } from "../task/program.ts";
import { HoldRule } from "../task/task.ts";
import type { Hold } from "./hold.ts";
import type { RunStatus } from "./state.ts";
import type { StepKind } from "./step.ts";
import type { ToolIntent } from "./tool-call.ts";

// What a meta-agent can ask about other runs, and do to them.

const run = z.string();
const at = z.int().nonnegative().optional();
const MAX_RUNS = 256;

export const RUN_ARGUMENTS = {
  observe_runs: fields({
    cursor: z
      .record(z.string(), z.int().nonnegative())
      .refine((cursor) => Object.keys(cursor).length <= MAX_RUNS, `names more than ${MAX_RUNS} runs`),
    wait: z.boolean(),
  }),
  await_runs: fields({ runs: z.array(run).min(1).max(MAX_RUNS) }),
  diff_run: fields({ run }),
  compare_runs: fields({ run, other: run }),
  exec_run: fields({ run, at, command: ProgramText, timeoutSeconds: z.number().positive().max(86_400).optional() }),
  hold_run: fields({ run, rules: z.array(HoldRule).max(100) }),
  approve_run: fields({ run, intent: z.string(), args: Json.optional() }),
  deny_run: fields({ run, intent: z.string(), reason: MessageText.optional() }),
  steer_run: fields({ run, text: MessageText, interrupt: z.boolean().optional() }),
  pause_run: fields({ run }),
  resume_run: fields({ run }),
  revert_run: fields({ run, to: z.int().nonnegative() }),
  discard_run: fields({ run }),
  fork_run: fields({
    run,
    at,
    count: z.int().min(1).max(MAX_RUNS).default(1),
    steer: MessageText.optional(),
    model: ModelName.optional(),
    edits: z.array(SubtaskEdit).max(100).optional(),
  }),
  hand_off_run: fields({ run, note: MessageText.optional(), onto: run.optional(), model: ModelName.optional() }),
  merge_runs: fields({ run, other: run, resolve: z.boolean().optional(), model: ModelName.optional() }),
};
export type RunToolName = keyof typeof RUN_ARGUMENTS;
export type RunArguments<Name extends RunToolName> = z.infer<(typeof RUN_ARGUMENTS)[Name]>;

/** For each run, the first step that has not been seen. */
export type Cursor = Record<string, number>;

export interface ObservedRun {
  id: string;
  name: string;
  status: RunStatus;
  ended: boolean;
  passed: boolean;
  head: number;
  /** Its last words, or why it is paused or failed. */
  summary?: string;
  /** `mayApprove` is false for what waits for someone else. */
  pending: (Pick<Hold, "id" | "reason" | "summary"> & { intent: ToolIntent; mayApprove: boolean }) | null;
  /** Whether it has done anything outside its files, which a fork could repeat. */
  actedOutside: boolean;
  usage: Usage;
}

/** A step, with its long texts cut short. */
export interface ObservedStep {
  run: string;
  seq: number;
  kind: StepKind;
  summary: string;
  /** For a tool call, held or run. */
  intent?: ToolIntent;
  /** What a tool answered, or what the model said. */
  text: string;
  isError: boolean;
  /** The files that it changed, but for ignored ones. At most 1,000. */
  files: string[];
  /** Two steps with one tree have the same files. */
  tree: Hash;
}

export interface Observation {
  /** Pass it to the next call. */
  cursor: Cursor;
  /** In the order in which they were committed. */
  steps: ObservedStep[];
  runs: ObservedRun[];
  /** Whether there are more steps already. */
  hasMore: boolean;
}

export interface Overlap {
  conflicts: { path: string; reason: string }[];
  /** Files that both runs changed, and that would merge cleanly. */
  combined: string[];
}

/** The effects that only code has. It also has the agent's tools and the task's own. */
export const CODE_ARGUMENTS = {
  ...RUN_ARGUMENTS,
  model: fields({
    prompt: z.string().min(1),
    system: z.string().optional(),
    schema: JsonObject.optional(),
    model: ModelName.optional(),
  }),
  read_text: fields({ path: z.string() }),
  sleep: fields({ duration: Duration }),
  messages: fields({}),
  spawn: fields({ task: JsonObject, input: Json.optional(), hold: z.array(HoldRule).max(100).optional() }),
  join: fields({ run: z.string(), takeFiles: z.boolean() }),
  /** What a throw in the function becomes. */
  fail: fields({ reason: z.string() }),
};

export type CodeToolName = keyof typeof CODE_ARGUMENTS;

export type CodeArguments<Name extends CodeToolName> = z.infer<(typeof CODE_ARGUMENTS)[Name]>;
