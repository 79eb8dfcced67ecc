import { z } from "zod";
import type { Json } from "../../core/json.ts";

// What a worker and a tool process say to each other, as one JSON object a line.

export const CHANNEL_FD = 3;

/** Each is answered with one `answer` or one `failure`, before the next is sent. */
export type Request =
  /** Runs the top level of the task's file. */
  | { type: "load"; source: string; path: string; env: Record<string, string> }
  /** The answer is that export as a task's plain data, or null. */
  | { type: "describe"; export: string }
  /** Parses the arguments, and does nothing outside. The answer is what is wrong with them, or null. */
  | { type: "prepare"; export: string; tool: string; args: Json }
  /** Calls the prepared tool's `run`, or with `undo` its `compensate`. */
  | { type: "call"; seq: number; idempotencyKey: string; timeoutMs: number; undo?: { result?: Json } };

/** Aborts the signal of the call under way, with an error of this name. */
export interface Abort {
  type: "abort";
  name: "TimeoutError" | "AbortError";
  message: string;
}

export const Failure = z.object({
  message: z.string(),
  stack: z.string().optional(),
  code: z.string().optional(),
  /** It did not end by a decision of its own, so nobody knows how far it got. */
  isInDoubt: z.boolean(),
  /** The handler has said how it went, and is not to be tried again. */
  isFinal: z.boolean().optional(),
});
export type Failure = z.infer<typeof Failure>;

export const Report = z.discriminatedUnion("type", [
  z.object({ type: z.literal("ready") }),
  z.object({ type: z.literal("answer"), json: z.string() }),
  /** `isFatal`: nothing caught it, so the process is in an unknown state. */
  z.object({ type: z.literal("failure"), failure: Failure, isFatal: z.boolean() }),
  /** From something that was left running by a call that has been answered, or else by the file's top level. */
  z.object({ type: z.literal("late"), failure: Failure, seq: z.number().optional() }),
  /** The running children that lead a process group of their own. */
  z.object({ type: z.literal("groups"), pids: z.array(z.int().min(2)) }),
]);
export type Report = z.infer<typeof Report>;
