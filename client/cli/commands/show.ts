import type { Command } from "@commander-js/extra-typings";
import { UsageError } from "../../../core/errors.ts";
import type { Step } from "../../../core/run/step.ts";
import { outputLost } from "../../display/output.ts";
import { showStep } from "../../display/step.ts";
import { label, wholeNumber } from "../arguments.ts";
import { follow, reportWaiting } from "../follow.ts";
import { INTERRUPTED, interruption } from "../exit.ts";
import { connected, reading, subcommand } from "../invocation.ts";
import { showRun, showTree } from "../show-run.ts";

/** Listing runs and watching them. */
export function addShowCommands(program: Command): void {
  subcommand(program, "list", "list runs, with their forks")
    .option("--limit <count>", "how many of the newest (default: 50, or all with --json)", wholeNumber)
    .option("--label <name=value>", "only the runs with this label (repeatable)", label)
    .action((options) =>
      reading(options, async ({ drover, terminal }) => {
        if (options.limit === 0) throw new UsageError("--limit must be 1 or more.");
        const limit = options.limit ?? (options.json ? undefined : 50);
        const runs = await drover.list({ limit, labels: options.label });
        await terminal.result(runs, () => {
          if (runs.length === 0 && options.label) return terminal.line("No run has those labels.");
          if (runs.length === 0) return terminal.line("There are no runs yet. Try `drover demo`.");
          showTree(terminal, runs);
          if (runs.length === limit) terminal.notice(["dim", `These are the newest ${limit}. --limit shows more.`]);
        });
      }),
    );

  subcommand(program, "show <run>", "show a run's verdict, changed files and usage").action((id, options) =>
    reading(options, async ({ drover, terminal }) => {
      const run = await drover.get(id);
      const info = await run.info();
      await terminal.result(info, () => showRun(terminal, run, info));
    }),
  );

  subcommand(program, "wait <run>", "watch a run until it ends or pauses").action((id, options) =>
    connected(options, async ({ drover, terminal }) => follow(terminal, [await drover.get(id)])),
  );

  subcommand(program, "log <run>", "list a run's steps")
    .option("--follow", "go on until the run ends or pauses")
    .option("--full", "add what the model said and what it was told")
    .action((id, options) =>
      reading(
        options,
        async ({ drover, terminal }) => {
          const run = await drover.get(id);
          using interrupt = interruption();
          const steps: Step[] = [];
          const until = options.follow ? "stopped" : "now";
          const signal = AbortSignal.any([interrupt.signal, outputLost]);
          for await (const step of run.steps({ until, signal, onWaiting: reportWaiting(terminal) })) {
            if (options.json) steps.push(step);
            else showStep(terminal, step, options);
          }
          await terminal.result(steps, async () => {
            const family = await run.family();
            if (family.length === 1) return;
            terminal.line();
            showTree(terminal, family, run.id);
          });
          return interrupt.signal.aborted ? INTERRUPTED : 0;
        },
        { startWorker: options.follow },
      ),
    );
}
