import "./navigator.ts";
import { report } from "./exit.ts";
import { createRequire } from "node:module";
import { Command, CommanderError } from "@commander-js/extra-typings";
import { z } from "zod";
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
import { connected, subcommand } from "./invocation.ts";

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

export async function runCommand([...words]: string[]): Promise<void> {
  // So that `drover --json list` means the same as `drover list --json`.
  if (words[0] === "--json" && words[1] !== undefined) {
    const hasSubcommands = program.commands.some((each) => each.name() === words[1] && each.commands.length > 0);
    words.splice(hasSubcommands ? 2 : 1, 0, ...words.splice(0, 1));
  }
  await program.parseAsync(words, { from: "user" }).catch((error: unknown) => {
    // Commander has printed its own.
    process.exitCode = error instanceof CommanderError ? error.exitCode && 2 : report(error);
  });
}
