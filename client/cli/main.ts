#!/usr/bin/env node
import "./navigator.ts";
import { createRequire } from "node:module";
import { Command, CommanderError } from "@commander-js/extra-typings";
import { z } from "zod";
import { DroverError, errorMessage, UsageError } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import { isBatchExpired, isDatabaseUnavailable, isDiskFull } from "../../store/database.ts";
import { BlobStoreError } from "../../store/objects/objects.ts";
import { addCheckCommand } from "./commands/check.ts";
import { addControlCommands } from "./commands/control.ts";
import { addApplyCommands, addFileCommands } from "./commands/files.ts";
import { addForkCommands } from "./commands/fork.ts";
import { addGateCommands } from "./commands/gate.ts";
import { addInitCommand } from "./commands/init.ts";
import { addMcpCommand } from "./commands/mcp.ts";
import { addMetaCommands } from "./commands/meta-agents.ts";
import { addReceiptCommands } from "./commands/receipts.ts";
import { addRunCommands } from "./commands/run.ts";
import { addScheduleCommands } from "./commands/schedule.ts";
import { addShowCommands } from "./commands/show.ts";
import { addStackCommands, addWorkerCommand } from "./commands/stack.ts";
import { addStateCommands } from "./commands/state.ts";
import { addStorageCommands } from "./commands/storage.ts";
import { connected, INTERRUPTED, subcommand, wasInterrupted } from "./invocation.ts";

const { version } = z.object({ version: z.string() }).parse(createRequire(import.meta.url)("../../../package.json"));

const program = new Command("drover")
  .description("Durable, sandboxed, verified agent runs. RUN is an id, a unique prefix or `last`.")
  .version(version)
  .exitOverride();
addRunCommands(program);
addCheckCommand(program);
addInitCommand(program);
addShowCommands(program);
addControlCommands(program);
addFileCommands(program);
addApplyCommands(program);
addForkCommands(program);
addMetaCommands(program);
addMcpCommand(program);
addGateCommands(program);
addReceiptCommands(program);
addStateCommands(program);
addScheduleCommands(program);
addStackCommands(program);
addStorageCommands(program);
addWorkerCommand(program);
subcommand(program, "demo", "watch the gate turn back a scripted agent that lies; needs no key").action(
  async (options) => connected(options, (await import("./commands/demo.ts")).demo),
);

/** Writes the one message that the user gets, and returns the exit code. */
function report(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  const isAbort = error instanceof Error && error.name === "AbortError";
  // Ctrl-C reaches child processes too, and the death of one may be the first thing that a command sees.
  const isInterrupt = isAbort || wasInterrupted();
  const message = isInterrupt && !(isAbort && error instanceof DroverError) ? "Interrupted." : explain(error);
  process.stderr.write(`drover: ${printable(message)}\n`);
  const flags = process.argv.slice(0, process.argv.includes("--") ? process.argv.indexOf("--") : undefined);
  if (flags.includes("--json")) process.stdout.write(`${printable(JSON.stringify({ error: message }))}\n`);
  return isInterrupt ? INTERRUPTED : error instanceof UsageError ? 2 : 1;
}

function explain(error: unknown): string {
  if (error instanceof DroverError || error instanceof BlobStoreError || isBatchExpired(error))
    return errorMessage(error);
  if (isDiskFull(error)) return `The disk is full (${errorMessage(error)}). Free some space and try again.`;
  if (isDatabaseUnavailable(error))
    return `Postgres cannot be reached (${errorMessage(error)}). See \`drover status\`.`;
  return error instanceof Error ? (error.stack ?? error.message) : String(error);
}

// A reader such as `head` may leave early.
process.stdout.on("error", () => process.exit(process.exitCode));
// So that `drover --json list` means the same as `drover list --json`.
const words = process.argv.slice(2);
if (words[0] === "--json" && words[1] !== undefined) {
  const hasSubcommands = program.commands.some((each) => each.name() === words[1] && each.commands.length > 0);
  words.splice(hasSubcommands ? 2 : 1, 0, ...words.splice(0, 1));
}
await program.parseAsync(words, { from: "user" }).catch((error: unknown) => (process.exitCode = report(error)));
