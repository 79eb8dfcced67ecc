import { DroverError, errorCode, errorMessage, orUndefined } from "../core/errors.ts";
import { isBatchExpired, isDatabaseUnavailable, isDiskFull } from "../store/database.ts";
import { BlobStoreError } from "../store/objects/objects.ts";

/** In gRPC. */
const UNAVAILABLE = 14;

/** The gRPC status that Temporal's client has wrapped in errors of its own. */
function grpcStatusIn(error: unknown): { code: number; details: string } | undefined {
  if (typeof error !== "object" || error === null || error instanceof DroverError) return undefined;
  const { code, details, cause } = error as { code?: unknown; details?: unknown; cause?: unknown };
  return typeof code === "number" && typeof details === "string" ? { code, details } : grpcStatusIn(cause);
}

export function isTemporalUnavailable(error: unknown): boolean {
  return grpcStatusIn(error)?.code === UNAVAILABLE;
}

/** Any error as a message for the user, with no stack. */
export function explain(error: unknown): string {
  // What went wrong first counts, and not the failure to tidy up after it.
  if (error instanceof Error && "suppressed" in error) return explain(error.suppressed);
  const message = errorMessage(error) || errorCode(error) || "no reason given";
  if (error instanceof DroverError || error instanceof BlobStoreError || isBatchExpired(error)) return message;
  if (isDiskFull(error)) return `The disk is full (${message}). Free some space and try again.`;
  const status = grpcStatusIn(error);
  if (status) return `A call to Temporal failed (${status.details.trim()}). See \`drover status\`.`;
  if (isDatabaseUnavailable(error)) return `Postgres cannot be reached (${message}). See \`drover status\`.`;
  const { syscall, path } = Object(error) as { syscall?: string; path?: string };
  if (syscall === "uv_cwd" || (errorCode(error) === "ENOENT" && orUndefined(() => process.cwd()) === undefined))
    return "The folder that you are in has been deleted. Change to another, and try again.";
  if (path !== undefined) return `${message}. Check that path, and who may use it.`;
  return `${message.replace(/\.$/, "")}. DROVER_LOG_LEVEL=debug shows where this happened.`;
}
