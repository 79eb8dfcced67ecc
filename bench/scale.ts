import { setTimeout } from "node:timers/promises";
import type { RunHandle } from "../client/index.ts";
import { withEmptyActivities } from "./baselines/temporal.ts";
import { bash, type Bench, type Call, GIVE_UP, isCommand, PLAN, stepWhere, unwatched } from "./bench.ts";
import { kilobytesAddedBy, newWorker } from "./footprint.ts";
import { atLeast, atMost, median, ratePerSecond, reported, type Result, sideBySide, under } from "./measure.ts";
import { serveModel } from "./model-server.ts";

const LONG_RUN_STEPS = 10_000;
const THOUSAND = 1000;
/** Small enough that every thousand steps hold several compactions, and so are alike. */
const CONTEXT_TOKENS = 16_000;

/** Half of its steps are a model's turns. The others are commands, each of which changes a file. */
export async function benchLongRun(bench: Bench): Promise<Result[]> {
  const memory = await newWorker(bench);
  const workspace = await bench.files(100);
  const callAt = (turn: number) => (turn === 0 ? PLAN : bash(`echo ${turn} > file-${turn % 50}`));
  const play = async (steps: number, onProgress?: (head: number) => void) => {
    using model = await serveModel(callAt);
    const modelOptions = { baseUrl: model.baseUrl, contextTokens: CONTEXT_TOKENS };
    const task = { prompt: "Be measured.", model: "chat:bench", modelOptions, limits: { steps } };
    const run = await bench.drover.start(task, { workspace });
    for (let info = await run.info(); info.status === "running"; info = await run.info()) {
      onProgress?.(info.head);
      await setTimeout(500);
    }
    await run.cancel();
    return run;
  };
  // A cold worker would make the first thousand slow, and the ratio flattering.
  await play(THOUSAND);

  const samples: { head: number; megabytes: number }[] = [];
  let times: number[] = [];
  const kilobytes = await kilobytesAddedBy(bench, async () => {
    const run = await play(LONG_RUN_STEPS, (head) => samples.push({ head, megabytes: memory.nowMegabytes() }));
    times = await commitTimes(run);
  });
  if (times.length < LONG_RUN_STEPS) throw new Error(`The long run stopped after ${times.length} steps.`);
  const thousands = [1, LONG_RUN_STEPS - THOUSAND].map((from) => ({
    msPerStep: ((times[from + THOUSAND] ?? NaN) - (times[from] ?? NaN)) / THOUSAND,
    megabytes: median(samples.filter(({ head }) => head >= from && head < from + THOUSAND).map((at) => at.megabytes)),
  }));
  const lastAndFirst = (key: "msPerStep" | "megabytes"): [number, number] => [
    thousands[1]?.[key] ?? NaN,
    thousands[0]?.[key] ?? NaN,
  ];
  return [
    atMost(1.2, "A step of the last thousand of 10,000, against one of the first", lastAndFirst("msPerStep")),
    { ...atMost(1.2, "The worker's memory in those thousands", lastAndFirst("megabytes")), unit: "MB" },
    { ...reported("Disk for one of those steps", kilobytes / LONG_RUN_STEPS), unit: "KB" },
  ];
}

async function commitTimes(run: RunHandle): Promise<number[]> {
  const times: number[] = [];
  for await (const { committedAt } of run.steps()) times.push(Date.parse(committedAt));
  return times;
}

const RUNS_AT_ONCE = 100;
const WINDOW_MS = 10_000;
/** More than a run gets through before its window has closed. */
const COMMANDS_PER_RUN = 100;

/** Both rates are counted over a window that opens once all hundred are under way. */
export async function benchManyRuns(bench: Bench): Promise<Result[]> {
  const memory = await newWorker(bench);
  const workspace = await bench.files(100);
  const turns = [[PLAN, ...Array.from({ length: COMMANDS_PER_RUN }, () => bash("true")), GIVE_UP]];
  const ours = async () => {
    const runs = await Promise.all(Array.from({ length: RUNS_AT_ONCE }, () => bench.start(workspace, turns)));
    for (const run of runs) await stepWhere(run, 0, (step) => isCommand(step, "true"));
    const steps = async () =>
      (await bench.drover.list({ limit: RUNS_AT_ONCE })).reduce((sum, run) => sum + run.head, 0);
    const rate = await ratePerSecond(WINDOW_MS, steps);
    // A run that had ended early would refuse this, and so fail the measure.
    await Promise.all(runs.map((run) => run.cancel()));
    // Their histories are archived meanwhile.
    await setTimeout(WINDOW_MS);
    return rate;
  };
  const rate = await withEmptyActivities(bench.env, (empty) =>
    sideBySide(3, { empty: () => empty.perSecond(RUNS_AT_ONCE, WINDOW_MS), ours }),
  );
  return [
    atLeast(0.5, "Steps of 100 runs at once, against empty activities of 100 workflows", [rate.ours, rate.empty]),
    under(1500, "MB", "The worker's peak memory with 100 runs at once", memory.peakMegabytes()),
  ];
}

const DISK_STEPS = 100;

export async function benchDisk(bench: Bench): Promise<Result[]> {
  const kilobytesPerStep = async (files: number, bytes: number) => {
    const workspace = await bench.files(files);
    const command = `head -c ${bytes} /dev/urandom > 0/0/0.js`;
    const play = async (calls: Call[]) => unwatched(await bench.start(workspace, [[PLAN, ...calls, GIVE_UP]]));
    // The first run on a folder stores it, and builds its layer.
    await play([bash(command)]);
    let writes = 0;
    const kilobytes = await kilobytesAddedBy(bench, async () => {
      const run = await play(Array.from({ length: DISK_STEPS }, () => bash(command)));
      for await (const step of run.steps()) if (isCommand(step, command)) writes++;
    });
    return kilobytes / writes;
  };
  const small = await kilobytesPerStep(100, 1024);
  const inLarge = await kilobytesPerStep(100_000, 1024);
  const megabyte = await kilobytesPerStep(100, 1024 * 1024);
  return [
    atMost(2, "Disk for a step that writes 1 KB, on 100,000 files against 100", [inLarge, small]),
    reported("Disk for a step that writes 1 MB, against that megabyte", megabyte, 1024),
  ].map((result) => ({ ...result, unit: "KB" }));
}
