import type { Command } from "@commander-js/extra-typings";
import { repeatable } from "./arguments.ts";
import { connected } from "./invocation.ts";

export function addWorkerCommand(program: Command): void {
  program
    .command("worker")
    .description("run one more worker in the foreground, until it is stopped")
    .option(
      "--tasks <file>",
      "register the tasks that a code file exports, to be started by name (repeatable)",
      repeatable,
    )
    .action((options) =>
      connected({}, async ({ drover, terminal }) => {
        for (const file of options.tasks ?? []) {
          terminal.notice(`Registered from ${file}: ${(await drover.register(file)).join(", ") || "no task"}`);
        }
        return drover.serve();
      }),
    );
}
