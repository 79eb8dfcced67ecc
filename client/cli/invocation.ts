import type { Command } from "@commander-js/extra-typings";
import { Terminal } from "../display/terminal.ts";
import { connect, type Drover } from "../sdk/drover.ts";

/** What a command works with. */
export interface Invocation {
  drover: Drover;
  terminal: Terminal;
}

export const JSON_FLAG = ["--json", "print one JSON document"] as const;

/** A command that takes `--json`. `usage` is its name, and may go on with arguments that need no description. */
export function subcommand<Usage extends string>(parent: Command, usage: Usage, description: string) {
  return parent
    .command(usage)
    .description(description)
    .option(...JSON_FLAG);
}

/** Connects, and makes what `work` returns the exit code. */
export async function connected(
  options: { json?: true },
  work: (invocation: Invocation) => Promise<number | void>,
): Promise<void> {
  const terminal = new Terminal(options.json);
  await using drover = await connect({ onProgress: terminal.progress });
  try {
    process.exitCode = (await work({ drover, terminal })) ?? 0;
  } finally {
    terminal.status(undefined);
  }
}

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

export const INTERRUPTED = 130;
