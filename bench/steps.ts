import { lstatSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { importWorkspace } from "../store/import/import.ts";
import { withEmptyActivities } from "./baselines/temporal.ts";
import {
  bash,
  type Bench,
  CHECKOUT,
  costPerCommand,
  GIVE_UP,
  MANY_TRUES,
  PLAN,
  STEPS_PER_SAMPLE,
  stepWhere,
  unwatched,
} from "./bench.ts";
import { newWorker } from "./footprint.ts";
import { atMost, type Result, sideBySide, timed, under } from "./measure.ts";
import { withStore } from "./mounts.ts";

/** One sample can be a third off the next, and the target is close. */
const STEP_ROUNDS = 21;

export async function benchSteps(bench: Bench): Promise<Result[]> {
  const [small, large] = [await bench.files(100), await bench.files(100_000)];
  const steps = (workspace: string) => async () =>
    costPerCommand(await unwatched(await bench.start(workspace, MANY_TRUES)));
  const cost = await withEmptyActivities(bench.env, (empty) =>
    sideBySide(STEP_ROUNDS, { empty: () => empty.msEach(STEPS_PER_SAMPLE), small: steps(small), large: steps(large) }),
  );
  return [
    atMost(2, "A sandboxed, snapshotted, committed `true`, against an empty Temporal activity", [
      cost.small,
      cost.empty,
    ]),
    atMost(1.5, "That step on 100,000 files, against 100", [cost.large, cost.small]),
  ];
}

export async function benchImport(bench: Bench): Promise<Result[]> {
  const directory = await bench.files(100_000);
  const walk = (folder: string): void => {
    for (const name of readdirSync(folder)) if (lstatSync(`${folder}/${name}`).isDirectory()) walk(`${folder}/${name}`);
  };
  const cost = await withStore(bench, (store) =>
    sideBySide(5, {
      again: () => timed(() => importWorkspace(store, { directory, home: bench.env.DROVER_HOME })),
      walk: () => timed(() => walk(directory)),
    }),
  );
  return [
    atMost(3, "Importing 100,000 unchanged files again, against a bare walk that stats each", [cost.again, cost.walk]),
  ];
}

export async function benchList(bench: Bench): Promise<Result[]> {
  const workspace = await bench.files(100);
  for (let runs = (await bench.drover.list()).length; runs < 50; runs++)
    await (await bench.start(workspace, [GIVE_UP])).result();
  const node = (...args: string[]) => timed(() => execa(process.execPath, args, { env: bench.env }));
  const cost = await sideBySide(9, {
    list: () => node(join(CHECKOUT, "dist/client/cli/main.js"), "list"),
    bare: () => node("-e", "0"),
  });
  return [atMost(10, "`drover list` of 50 runs, against `node -e 0`", [cost.list, cost.bare])];
}

export async function benchMemory(bench: Bench): Promise<Result[]> {
  const peakMegabytes = async (workspace: string, command: string) => {
    const memory = await newWorker(bench);
    const run = await bench.start(workspace, [PLAN, bash(command), GIVE_UP]);
    await stepWhere(run, 0, (step) => step.kind === "tool" && step.outcome.exitCode === 0);
    await run.result();
    return memory.peakMegabytes();
  };
  const withFile = bench.folder();
  await execa("dd", ["if=/dev/urandom", `of=${withFile}/large`, "bs=1M", "count=1024"]);
  return [
    under(
      500,
      "MB",
      "The worker's peak memory with a 1 GB file that a step changes",
      await peakMegabytes(withFile, "echo more >> large"),
    ),
    under(
      500,
      "MB",
      "The worker's peak memory with 1 GB of output",
      await peakMegabytes(bench.folder(), "yes | head -c 1G"),
    ),
  ];
}
