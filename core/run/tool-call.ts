import { z } from "zod";
import { errorMessage } from "../errors.ts";
import { Json } from "../json.ts";
import { type AssistantMessage, assistantText, Image, type ToolCall, toolCalls } from "../model/message.ts";
import { Connection } from "../sandbox/hosts.ts";
import { Needs } from "../sandbox/obstacles.ts";
import { oneLine } from "../text.ts";

export const COMMIT_PLAN = "commit_plan";

/** The tool by which a run claims to be done. */
export const FINISH = "finish";

/** A turn of a conversation that a task's code holds. */
export const MODEL_TURN = "model_turn";

/** Of one result in the prompt: about 8,000 tokens. */
export const MAX_RESULT_LENGTH = 30_000;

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

/** Call number `index` of a turn. A turn with no call is a claim to be done. */
export function intentAt(message: AssistantMessage, index: number): ToolIntent | undefined {
  const calls = toolCalls(message);
  const call = calls[index];
  if (call) return intentOf(call);
  return calls.length === 0 && index === 0 ? { tool: FINISH, args: { summary: assistantText(message) } } : undefined;
}

/** Such as `bash: npm test`. */
export function describeIntent({ tool, args }: ToolIntent): string {
  const { command, path, name, reason, method, url, prompt, key, run, question } = Object(args) as Record<
    string,
    unknown
  >;
  const request = typeof url === "string" && (typeof method === "string" ? `${method} ${url}` : url);
  const subject = [name, command, path, reason, request, prompt, key, run, question].find(
    (value) => typeof value === "string",
  );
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
  /** Of a custom tool's error, for the owner. The model is not shown it. */
  stack: z.string().optional(),
  /** What the model is shown besides the text. */
  images: z.array(Image).optional(),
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
export type ToolOutcome = z.infer<typeof ToolOutcome> & {
  /** All of a `text` that was cut. A tool gives it, and the step stores it apart. */
  uncut?: string;
  /** The same for `images`. */
  pictures?: Uint8Array[];
};

export function toolAnswer(text: string, value?: Json): ToolOutcome {
  return { text, isError: false, value };
}

export function toolError(text: string): ToolOutcome {
  return { text, isError: true };
}

export function wrongArguments(tool: string, problem: string): ToolOutcome {
  return toolError(`Wrong arguments for ${tool}:\n${problem}`);
}
