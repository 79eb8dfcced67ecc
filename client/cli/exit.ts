// How a command ends: with one message and an exit code, whatever has gone wrong. Imported before all that can fail.
import { DroverError, isNamed, UsageError } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import { OutputError, outputLost, print } from "../display/output.ts";
import { explain } from "../errors.ts";

export const INTERRUPTED = 130;
/** As a shell reports a program that wrote to a closed pipe. */
const PIPE_CLOSED = 141;

/** One for the process, so that a Ctrl-C that is too late for one phase of a command ends the next. */
const interrupted = new AbortController();

/** While it is held, the first Ctrl-C aborts `signal` in place of ending the process. */
export function interruption(): { signal: AbortSignal } & Disposable {
  // Not `once`: while a child process runs, execa ends this one if it finds no other listener.
  const abort = () => (interrupted.signal.aborted ? process.exit(INTERRUPTED) : interrupted.abort());
  process.on("SIGINT", abort);
  return { signal: interrupted.signal, [Symbol.dispose]: () => process.off("SIGINT", abort) };
}

export function wasInterrupted(): boolean {
  return interrupted.signal.aborted;
}

let isOutputTheWork = true;

/** For a command whose output only tells of its work. Its exit code stands if that is lost. */
export function outputIsOnlyAReport(): void {
  isOutputTheWork = false;
}

/** Writes the one message that the user gets, and returns the exit code. */
export function report(error: unknown): number {
  if (error instanceof OutputError) return error.isClosed ? PIPE_CLOSED : 1;
  const isAbort = isNamed(error, "AbortError");
  // Ctrl-C reaches child processes too, and the death of one may be the first thing that a command sees.
  const isInterrupt = isAbort || wasInterrupted();
  const message = isInterrupt && !(isAbort && error instanceof DroverError) ? "Interrupted." : explain(error);
  print(process.stderr, `drover: ${printable(message)}\n`);
  if (process.env.DROVER_LOG_LEVEL === "debug") console.error(error);
  const flags = process.argv.slice(0, process.argv.includes("--") ? process.argv.indexOf("--") : undefined);
  if (flags.includes("--json")) print(process.stdout, `${printable(JSON.stringify({ error: message }))}\n`);
  return isInterrupt ? INTERRUPTED : error instanceof UsageError ? 2 : 1;
}

// Each write hears of its own failure.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
process.on("SIGXFSZ", () => {});

// Unhandled rejections come here too. A worker may have a listener of its own, and then that decides.
process.on("uncaughtException", (error) => {
  if (process.listenerCount("uncaughtException") === 1) process.exit(report(error));
});

process.on("exit", (code) => {
  const lost: unknown = outputLost.reason;
  if (!(lost instanceof OutputError) || lost.isClosed) return;
  print(process.stderr, `drover: ${lost.message}\n`);
  if (isOutputTheWork && code === 0) process.exitCode = 1;
});
