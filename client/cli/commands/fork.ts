import type { Command } from "@commander-js/extra-typings";
import { UsageError } from "../../../core/errors.ts";
import type { RunInfo } from "../../../core/run/run.ts";
import { plural, shortId } from "../../../core/text.ts";
import { showStep } from "../../display/step.ts";
import { resolveRef, wholeNumber } from "../arguments.ts";
import { follow, reportWaiting } from "../follow.ts";
import { grantsFrom, withGrantFlags } from "../grant-flags.ts";
import { connected, JSON_FLAG, reading, showDone, subcommand } from "../invocation.ts";
import { namedTask } from "../task-flags.ts";

/** Fork, revert and replay. */
export function addForkCommands(program: Command): void {
  withGrantFlags(
    program
      .command("fork")
      .description("branch a run at any step")
      .argument("<ref>", "RUN, or RUN@N to branch after step N"),
  )
    .option("--steer <text>", "a message for the model")
    .option("--model <model>", "another model")
    .option("--task <file>", "another task")
    .option("-n, --count <count>", "how many branches", wholeNumber)
    .option("--turns <count>", "pause each branch after this many model turns", wholeNumber)
    .option("--detach", "return once the branches have started")
    .option(...JSON_FLAG)
    .action(async (ref, options) => {
      const { steer, model, count, turns, detach } = options;
      await connected(options, async ({ drover, terminal }) => {
        const task = options.task === undefined ? undefined : await namedTask({ drover, terminal }, options.task);
        const { run, at = (await run.info()).head } = await resolveRef(drover, ref);
        const grants = await grantsFrom(terminal, options, (await run.info()).workspace);
        const branches = await run.fork({ at, count, steer, model, task, grants, turns });
        return follow(terminal, branches, { from: at + 1, detach, asList: true });
      });
    });

  subcommand(program, "revert", "take a run back to one of its steps")
    .argument("<ref>", "RUN@N")
    .action((ref, options) =>
      connected(options, async ({ drover, terminal }) => {
        const { run, at } = await resolveRef(drover, ref);
        const id = shortId(run.id);
        if (at === undefined)
          throw new UsageError(`Name the step to go back to, as ${id}@N. \`drover log ${id}\` shows them.`);
        const step = await run.revert(at, { onWaiting: reportWaiting(terminal) });
        showStep(terminal, step);
        const { isComplete } = step.outcome;
        const describe = (info: RunInfo) => {
          if (!isComplete) terminal.line(["red", "Not all is undone."], ` \`drover revert ${id}@${at}\` tries again.`);
          terminal.line(`The run is ${info.status}. \`drover revert ${id}@${step.seq - 1}\` takes this back.`);
          if (info.status === "paused") terminal.line(`\`drover resume ${id}\` goes on from here.`);
        };
        await showDone(terminal, run, describe, { revert: { seq: step.seq, to: at, ...step.outcome } });
        return isComplete ? 0 : 1;
      }),
    );

  subcommand(program, "replay <run>", "replay a run's history with no effect, and check its hash chain").action(
    (id, options) =>
      reading(options, async ({ drover, terminal }) => {
        const report = await (await drover.get(id)).replay();
        await terminal.result(report, () => {
          for (const problem of report.problems) terminal.line(["red", problem]);
          if (!report.passed) return;
          terminal.line(
            ["green", "Replayed"],
            ` ${plural(report.replayed.length, "step")} to the same hashes, with no model call and no effect.`,
          );
          terminal.line(`The hash chain of ${plural(report.steps, "step")} is intact.`);
        });
        return report.passed ? 0 : 1;
      }),
  );
}
