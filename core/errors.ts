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

/** The `code` of a system or Postgres error. Not `instanceof`: errors from another realm fail that test. */
export function errorCode(error: unknown): string | undefined {
  return typeof error === "object" && error !== null && "code" in error && typeof error.code === "string"
    ? error.code
    : undefined;
}

export function errorMessage(error: unknown): string {
  return typeof error === "object" && error !== null && "message" in error ? String(error.message) : String(error);
}
