import type { Command } from "@commander-js/extra-typings";
import { repeatable } from "./arguments.ts";
import { Terminal } from "./terminal.ts";

export function addWorkerCommand(program: Command): void {
  program
    .command("worker")
    .description("run a worker in the foreground, until SIGTERM or Ctrl-C drains it")
    .option(
      "--tasks <file>",
      "register the tasks that a code file exports, to be started by name (repeatable)",
      repeatable,
    )
    .action(async ({ tasks }) => {
      const terminal = new Terminal(false);
      await (await import("../sdk/serve.ts")).serve({ tasks, onProgress: (message) => terminal.notice(message) });
    });
}
