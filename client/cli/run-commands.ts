import type { Command } from "@commander-js/extra-typings";
import type { Step } from "../../core/step.ts";
import type { RunHandle } from "../sdk/run-handle.ts";
import { parseJson, parseLimits, repeatable, wholeNumber } from "./arguments.ts";
import { follow, importing, reportWaiting } from "./follow.ts";
import { connected, INTERRUPTED, interruption, JSON_FLAG } from "./invocation.ts";
import { shortId, showRun } from "./show-run.ts";
import { showStep } from "./show-step.ts";
import { showTree } from "./show-tree.ts";
import { requireTask, taskFrom, withTaskFlags } from "./task-flags.ts";

/** Starting runs, watching them and stopping them. */
export function addRunCommands(program: Command): void {
  withTaskFlags(
    program.command("run").description("run an agent on a copy of the workspace").argument("[prompt]", "what to do"),
  )
    .option("--detach", "return once the run has started")
    .option(...JSON_FLAG)
    .action(async (prompt, options) => {
      requireTask({ ...options, prompt });
      const input = options.input === undefined ? undefined : parseJson(options.input, "--input");
      await connected(options, async ({ drover, terminal }) => {
        const task = await taskFrom({ drover, terminal }, { ...options, prompt });
        const run = await importing(terminal, (controls) =>
          drover.start(task, { ...controls, workspace: options.workspace, input }),
        );
        return follow(terminal, [run], { from: 0, detach: options.detach });
      });
    });

  program
    .command("continue")
    .description("give a run that has ended more to do")
    .argument("<run>")
    .argument("<text>", "the follow-up")
    .option("--check <command>", "one more command that must pass (repeatable)", repeatable)
    .option("--sync", "first take in your own edits since the run began")
    .option("--detach", "return once the follow-up has started")
    .option(...JSON_FLAG)
    .action((id, text, options) =>
      connected(options, async ({ drover, terminal }) => {
        const run = await drover.get(id);
        const from = await importing(terminal, (controls) =>
          run.continue(text, { ...controls, checks: options.check, sync: options.sync }),
        );
        return follow(terminal, [run], { from, detach: options.detach });
      }),
    );

  addReadingCommands(program);
  addControlCommands(program);
}

function addReadingCommands(program: Command): void {
  program
    .command("list")
    .description("list runs, with their forks")
    .option("--limit <count>", "how many of the newest (default: 50, or all with --json)", wholeNumber)
    .option(...JSON_FLAG)
    .action((options) =>
      connected(options, async ({ drover, terminal }) => {
        const limit = options.limit ?? (options.json ? undefined : 50);
        const runs = await drover.list({ limit });
        await terminal.result(runs, () => {
          if (runs.length === 0) return terminal.line("There are no runs yet. Try `drover demo`.");
          showTree(terminal, runs);
          if (runs.length === limit) terminal.notice(["dim", `These are the newest ${limit}. --limit shows more.`]);
        });
      }),
    );

  program
    .command("show")
    .description("show a run's verdict, changed files and usage")
    .argument("<run>")
    .option(...JSON_FLAG)
    .action((id, options) =>
      connected(options, async ({ drover, terminal }) => {
        const run = await drover.get(id);
        const info = await run.info();
        await terminal.result(info, () => showRun(terminal, run, info));
      }),
    );

  program
    .command("wait")
    .description("watch a run until it ends or pauses")
    .argument("<run>")
    .option(...JSON_FLAG)
    .action((id, options) =>
      connected(options, async ({ drover, terminal }) => follow(terminal, [await drover.get(id)])),
    );

  program
    .command("log")
    .description("list a run's steps")
    .argument("<run>")
    .option("--follow", "go on until the run ends or pauses")
    .option("--full", "add what the model said and what it was told")
    .option(...JSON_FLAG)
    .action((id, options) =>
      connected(options, async ({ drover, terminal }) => {
        const run = await drover.get(id);
        using interrupt = interruption();
        const steps: Step[] = [];
        const until = options.follow ? "stopped" : "now";
        for await (const step of run.steps({ until, signal: interrupt.signal, onWaiting: reportWaiting(terminal) })) {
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
      }),
    );
}

function addControlCommands(program: Command): void {
  const control = (name: string, description: string) =>
    program
      .command(name)
      .description(description)
      .argument("<run>")
      .option(...JSON_FLAG);
  const act = (id: string, options: { json?: true }, change: (run: RunHandle) => Promise<string>) =>
    connected(options, async ({ drover, terminal }) => {
      const run = await drover.get(id);
      const message = await change(run);
      await terminal.result(await run.info(), () => terminal.line(message.replaceAll("RUN", shortId(run.id))));
    });

  control("pause", "pause a run once its current step is done").action((id, options) =>
    act(id, options, (run) => run.pause().then(() => "Paused. `drover resume RUN` goes on.")),
  );
  control("resume", "let a paused run go on")
    .option("--limit <name=value>", "raise a limit: steps, tokens, duration or attempts (repeatable)", repeatable)
    .action((id, options) => {
      const limits = parseLimits(options.limit);
      return act(id, options, (run) => run.resume({ limits }).then(() => "Resumed. Watch it with `drover wait RUN`."));
    });
  control("cancel", "stop a run now, keeping its steps and files").action((id, options) =>
    act(id, options, (run) => run.cancel().then(() => "Cancelled. `drover diff RUN` shows how far it got.")),
  );
}
