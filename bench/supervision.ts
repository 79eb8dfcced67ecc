import { setTimeout } from "node:timers/promises";
import { execa } from "execa";
import { bash, type Bench, costPerCommand, MANY_TRUES, unwatched } from "./bench.ts";
import { atMost, median, type Result, sideBySide, timed, under } from "./measure.ts";

export async function benchSupervision(bench: Bench): Promise<Result[]> {
  const workspace = await bench.files(100);
  const cost = await sideBySide(5, {
    step: async () => costPerCommand(await unwatched(await bench.start(workspace, MANY_TRUES))),
    supervised: async () => {
      // The sleep gives the supervisor time to start.
      const run = await bench.start(workspace, [bash("sleep 2"), ...MANY_TRUES]);
      const supervisor = await bench.drover.startMetaAgent("supervise", { runs: [run.id] });
      const cost = await costPerCommand(await unwatched(run));
      await supervisor.result();
      return cost;
    },
    delay: async () => {
      const delays: number[] = [];
      const run = await bench.start(workspace, MANY_TRUES);
      for await (const step of run.steps()) delays.push(Date.now() - Date.parse(step.committedAt));
      return median(delays);
    },
    cancel: () => timeCancel(bench, workspace),
  });
  return [
    atMost(1, "From a step's commit to an observer, against a step's cost", [cost.delay, cost.step]),
    atMost(2, "A step under the rule-based supervisor, against one alone", [cost.supervised, cost.step]),
    under(3000, "ms", "From `cancel` until the running command is gone", cost.cancel),
  ];
}

async function timeCancel(bench: Bench, workspace: string): Promise<number> {
  const command = `sleep 3000.${process.pid}`;
  const isRunning = async () => !(await execa("pgrep", ["-xf", command], { reject: false })).failed;
  const run = await bench.start(workspace, [bash(command)]);
  while (!(await isRunning())) await setTimeout(20);
  return timed(async () => {
    await run.cancel();
    while (await isRunning()) await setTimeout(5);
  });
}
