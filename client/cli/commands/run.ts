import type { Command } from "@commander-js/extra-typings";
import { UsageError } from "../../../core/errors.ts";
import { jsonArgument, label, repeatable } from "../arguments.ts";
import { isAttended } from "../ask.ts";
import { follow, importing } from "../follow.ts";
import { grantsFrom, withGrantFlags } from "../grant-flags.ts";
import { connected, JSON_FLAG } from "../invocation.ts";
import { requireTask, taskFrom, withTaskFlags } from "../task-flags.ts";

/** Giving an agent work. */
export function addRunCommands(program: Command): void {
  withTaskFlags(
    program.command("run").description("run an agent on a copy of the workspace").argument("[prompt]", "what to do"),
  )
    .allowExcessArguments()
    .option("--id <id>", "the run's id; if it exists with the same task, no other is started")
    .option("--label <name=value>", "a label, for `list` to filter by (repeatable)", label)
    .option("--detach", "return once the run has started")
    .option(...JSON_FLAG)
    .action(async (prompt, options, command) => {
      if (command.args.length > 1)
        throw new UsageError(`Put the prompt in quotes: drover run "${command.args.join(" ")}"`);
      requireTask({ ...options, prompt });
      const input = jsonArgument(options.input, "--input");
      await connected(options, async ({ drover, terminal }) => {
        const task = await taskFrom({ drover, terminal }, { ...options, prompt });
        const request = {
          workspace: options.workspace,
          input,
          id: options.id,
          labels: options.label,
          attached: !options.detach && isAttended(),
        };
        const run = await importing(terminal, (controls) => drover.start(task, { ...controls, ...request }));
        return follow(terminal, [run], { from: 0, detach: options.detach });
      });
    });

  withGrantFlags(
    program
      .command("continue <run>")
      .description("give a run that has ended more to do")
      .argument("<text>", "the follow-up"),
  )
    .option("--check <command>", "one more command that must pass (repeatable)", repeatable)
    .option("--sync", "first take in your own edits since the run began")
    .option("--detach", "return once the follow-up has started")
    .option(...JSON_FLAG)
    .action((id, text, options) =>
      connected(options, async ({ drover, terminal }) => {
        const run = await drover.get(id);
        const grants = await grantsFrom(terminal, options, (await run.info()).workspace);
        const from = await importing(terminal, (controls) =>
          run.continue(text, { ...controls, checks: options.check, grants, sync: options.sync }),
        );
        return follow(terminal, [run], { from, detach: options.detach });
      }),
    );
}
