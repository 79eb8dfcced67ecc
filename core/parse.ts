import { z } from "zod";
import { UsageError } from "./errors.ts";
import { closest, oneLine } from "./text.ts";

/** An object that refuses unknown fields, and names the one that was probably meant. */
export function fields<Shape extends z.ZodRawShape>(shape: Shape) {
  const known = Object.keys(shape);
  const describe = (key: string) => {
    const meant = closest(key, known);
    return `unknown field "${oneLine(key, 40)}" (${meant ? `did you mean "${meant}"?` : `the fields are ${known.join(", ")}`})`;
  };
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === "unrecognized_keys" ? issue.keys.slice(0, 5).map(describe).join("; ") : undefined,
  });
}

export type Parsed<Value> = { ok: true; value: Value } | { ok: false; problem: string };

/** The problem names each field, in words for whoever wrote the input: a person or a model. */
export function tryParse<Value>(schema: z.ZodType<Value>, input: unknown): Parsed<Value> {
  const result = schema.safeParse(input, {
    error: (issue) => (issue.code === "invalid_type" && issue.input === undefined ? "is missing" : undefined),
  });
  if (result.success) return { ok: true, value: result.data };
  const lines = result.error.issues.slice(0, 8).map(({ path, message }) => {
    const text = message.replace(/^Invalid input: /, "");
    return path.length === 0 ? text : `${z.core.toDotPath(path)}: ${text}`;
  });
  return { ok: false, problem: lines.join("\n") };
}

/** `source` names what the user wrote, such as a file. */
export function parseInput<Value>(schema: z.ZodType<Value>, input: unknown, source: string): Value {
  const result = tryParse(schema, input);
  if (result.ok) return result.value;
  const separator = result.problem.includes("\n") ? "\n  " : " ";
  throw new UsageError(`${source}:${separator}${result.problem.replaceAll("\n", "\n  ")}`);
}

/** Text that goes to a program, which cannot be given a NUL. */
export const ProgramText = z
  .string()
  .regex(/\S/, "must not be empty")
  .refine((text) => !text.includes("\0"), "must not hold a NUL character (in a command, write printf '\\0')");

export const WorkspacePath = ProgramText.refine(
  (path) => !path.startsWith("/") && !path.split("/").includes(".."),
  "must be a path inside the workspace, relative to it",
);

/** What someone says to a model. */
export const MessageText = z.string().regex(/\S/, "must not be empty").max(100_000);
