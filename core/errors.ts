import { oneLine } from "./text.ts";

/** A situation that the user can mend. The message gives the cause and the cure, and is printed with no stack. */
export class DroverError extends Error {
  override name = "DroverError";
}

/** Wrong usage or settings: a bad flag, task file, path, model name or missing key. The CLI exits with 2. */
export class UsageError extends DroverError {
  override name = "UsageError";
}

/** A valid request that Drover will not carry out as things stand, such as an `apply` that conflicts. Exit code 1. */
export class RefusedError extends DroverError {
  override name = "RefusedError";
}

/** An abort that has left something to finish. It is named as other aborts are, and the CLI exits with 130. */
export class InterruptedError extends DroverError {
  override name = "AbortError";
}

/** The `code` of a system or Postgres error. Not `instanceof`: errors from another realm fail that test. */
export function errorCode(error: unknown): string | undefined {
  const { code } = Object(error) as { code?: unknown };
  return typeof code === "string" ? code : undefined;
}

export function errorMessage(error: unknown): string {
  return typeof error === "object" && error !== null && "message" in error ? String(error.message) : String(error);
}

/** Where `instanceof` would need a class from a package that is slow to load. */
export function isNamed(error: unknown, name: string): boolean {
  return error instanceof Error && error.name === name;
}

/** For `catch`: an error of this class becomes undefined, and any other is thrown again. */
export function unless(expected: new (...args: never[]) => Error): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof expected)) throw error;
  };
}

/** Undefined if `work` fails with one of these codes. */
export function unlessCode<Result>(codes: string[], work: () => Result): Result | undefined {
  try {
    return work();
  } catch (error) {
    if (codes.includes(errorCode(error) ?? "")) return undefined;
    throw error;
  }
}

/** Undefined if `work` fails in any way. */
export function orUndefined<Value>(work: () => Value): Value | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** For a file that the user named. */
export function cannotRead(path: string, cause: unknown): UsageError {
  const problems: Record<string, string> = { ENOENT: "there is no such file", EISDIR: "it is a folder" };
  return new UsageError(`Cannot read ${path}: ${problems[errorCode(cause) ?? ""] ?? errorMessage(cause)}.`, { cause });
}

type Conflicts = { path: string; reason: string }[];

export class MergeConflictError extends RefusedError {
  constructor(readonly conflicts: Conflicts) {
    super(
      `The runs conflict, so nothing was merged. --resolve hands the conflicts to an agent.\n${listConflicts(conflicts)}`,
    );
  }
}

export function listConflicts(conflicts: Conflicts): string {
  const lines = conflicts.slice(0, 50).map(({ path, reason }) => `  ${oneLine(path, 400)}: ${reason}`);
  return [...lines, ...(conflicts.length > 50 ? [`  and ${conflicts.length - 50} more`] : [])].join("\n");
}
