import { fstatSync, writeFileSync } from "node:fs";
import { DroverError, errorCode, errorMessage } from "../../core/errors.ts";

/** Standard output or standard error could not be written. */
export class OutputError extends DroverError {
  override name = "OutputError";
  /** A reader such as `head` has left, and wants no more. */
  readonly isClosed: boolean;

  constructor(cause: unknown) {
    super(`The output could not be written (${errorMessage(cause)}).`, { cause });
    this.isClosed = errorCode(cause) === "EPIPE";
  }
}

const lost = new AbortController();

/** Aborted, with an `OutputError`, once something is missing from standard output. */
export const outputLost: AbortSignal = lost.signal;

/** Waits for a slow reader, and throws `OutputError`. */
export async function write(stream: NodeJS.WriteStream & { fd?: number }, content: Buffer | string): Promise<void> {
  try {
    // Node's own stream says nothing when the disk takes only a part.
    if (stream.fd !== undefined && fstatSync(stream.fd).isFile()) return writeFileSync(stream.fd, content);
    await new Promise<void>((resolve, reject) => stream.write(content, (error) => (error ? reject(error) : resolve())));
  } catch (cause) {
    const error = new OutputError(cause);
    if (stream === process.stdout) lost.abort(error);
    throw error;
  }
}

/** A line that cannot be shown stops no work. */
export function print(stream: NodeJS.WriteStream, text: string): void {
  write(stream, text).catch(() => {});
}
