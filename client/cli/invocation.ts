import type { Command } from "@commander-js/extra-typings";
import type { RunInfo } from "../../core/run/run.ts";
import { Terminal } from "../display/terminal.ts";
import { explain } from "../errors.ts";
import { connect, type Drover } from "../sdk/drover.ts";
import type { RunHandle } from "../sdk/run-handle.ts";
import { outputIsOnlyAReport } from "./exit.ts";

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

type Work = (invocation: Invocation) => Promise<number | void>;

/** Connects, for a command that changes something, and makes what `work` returns the exit code. */
export function connected(options: { json?: true }, work: Work, { startWorker = true } = {}): Promise<void> {
  outputIsOnlyAReport();
  return reading(options, work, { startWorker });
}

/** The same for a command whose output is all its work. It starts no worker, unless it asks one for something. */
export async function reading(options: { json?: true }, work: Work, { startWorker = false } = {}): Promise<void> {
  const terminal = new Terminal(options.json);
  await using drover = await connect({ onProgress: terminal.progress, startWorker });
  try {
    process.exitCode = (await work({ drover, terminal })) ?? 0;
  } finally {
    terminal.status(undefined);
  }
}

/** For a command that changes something, and leaves runs as they are. */
export const NO_WORKER_NEEDED = { startWorker: false };

/** Gives a run as the result of work that is done. If it cannot be read, the command has not failed for that. */
export async function showDone(
  terminal: Terminal,
  run: RunHandle,
  describe: (info: RunInfo) => void | Promise<void>,
  moreJson: object = {},
): Promise<void> {
  try {
    const info = await run.info();
    await terminal.result({ ...info, ...moreJson }, () => describe(info));
  } catch (error) {
    terminal.notice(["yellow", `That is done, but run ${run.id} cannot be shown. ${explain(error)}`]);
    await terminal.result({ id: run.id, ...moreJson }, () => {});
  }
}
