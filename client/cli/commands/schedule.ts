import { type Command, Option } from "@commander-js/extra-typings";
import { Overlap } from "../../../core/schedule.ts";
import type { Terminal } from "../../display/terminal.ts";
import type { ScheduleInfo } from "../../sdk/schedules.ts";
import { jsonArgument } from "../arguments.ts";
import { connected, JSON_FLAG, reading, subcommand } from "../invocation.ts";
import { requireTask, taskFrom, withTaskFlags } from "../task-flags.ts";

const ACTIONS = {
  pause: ["stop a schedule's firings", "is paused"],
  resume: ["let a paused schedule fire again", "is active"],
  trigger: ["fire a schedule now", "was triggered. `drover list` shows its run"],
  delete: ["delete a schedule; its runs stay", "is deleted"],
} as const;

export function addScheduleCommands(program: Command): void {
  const schedule = program.command("schedule").description("start runs by the clock");

  withTaskFlags(schedule.command("create <name>").description("schedule a task").argument("[prompt]", "what to do"))
    .option("--cron <expression>", 'when to fire, such as "0 3 * * 1-5"')
    .option("--every <duration>", "or how often, such as 6h")
    .option("--time-zone <zone>", "for --cron (default: this machine's)")
    .addOption(
      new Option("--overlap <policy>", "if the last run has not ended (default: skip)").choices(Overlap.options),
    )
    .option("--git <url>", "fetch this repository at each firing, in place of reading the workspace")
    .option("--ref <ref>", "its branch, tag or commit (default: HEAD)")
    .option(...JSON_FLAG)
    .action((name, prompt, options) => {
      requireTask({ ...options, prompt });
      const input = jsonArgument(options.input, "--input");
      return connected(options, async ({ drover, terminal }) => {
        const task = await taskFrom({ drover, terminal }, { ...options, prompt });
        const info = await (await drover.schedules()).create(name, task, { ...options, input });
        await terminal.result(info, () => showSchedule(terminal, info));
      });
    });

  subcommand(schedule, "list", "list the schedules").action((options) =>
    reading(options, async ({ drover, terminal }) => {
      const all = await (await drover.schedules()).list();
      await terminal.result(all, () => {
        if (all.length === 0) terminal.line("There are no schedules.");
        for (const info of all) showSchedule(terminal, info);
      });
    }),
  );

  for (const action of ["pause", "resume", "trigger", "delete"] as const) {
    const [description, done] = ACTIONS[action];
    subcommand(schedule, `${action} <name>`, description).action((name, options) =>
      connected(options, async ({ drover, terminal }) => {
        await (await drover.schedules())[action](name);
        await terminal.result({ name }, () => terminal.line(`Schedule ${name} ${done}.`));
      }),
    );
  }
}

function showSchedule(terminal: Terminal, info: ScheduleInfo): void {
  const { name, cron, every, timeZone, source, next, lastRun, lastProblem } = info;
  terminal.line(["bold", name], `  ${cron === undefined ? `every ${every}` : `${cron} (${timeZone})`}, on ${source}`);
  const when = next === undefined ? "paused" : `next at ${new Date(next).toLocaleString("sv", { timeZone })}`;
  terminal.line(["dim", `  ${when}${lastRun === undefined ? "" : `; last run ${lastRun}`}`]);
  if (lastProblem !== undefined) terminal.line(["red", `  ${lastProblem}`]);
}
