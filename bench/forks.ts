import type { RunHandle } from "../client/index.ts";
import { containerOf, NO_DOCKER } from "./baselines/docker.ts";
import { baselineScript } from "./baselines/packages.ts";
import {
  bash,
  type Bench,
  type Call,
  costPerCommand,
  GIVE_UP,
  isCommand,
  MANY_TRUES,
  PLAN,
  stepWhere,
  unwatched,
  write,
} from "./bench.ts";
import { kilobytesAddedBy } from "./footprint.ts";
import { atMost, faster, reported, type Result, sideBySide, timed, under } from "./measure.ts";
import { mounterOf, timeFork, withStore } from "./mounts.ts";

const ROUNDS = 15;
const FIRST = "true first";
const FOREVER = bash("sleep 3600");

interface ForkPoint {
  run: RunHandle;
  /** The model's turn whose one call is the command `FIRST`. */
  at: number;
}

async function forkPoint(
  bench: Bench,
  workspace: string,
  script: { before?: Call[]; after: Call },
): Promise<ForkPoint> {
  const run = await bench.start(workspace, [
    [PLAN, ...(script.before ?? []), write("changed", "")],
    bash(FIRST),
    script.after,
  ]);
  const { seq } = await stepWhere(run, 0, (step) => isCommand(step, FIRST));
  if (script.after === GIVE_UP) await run.result();
  return { run, at: seq - 1 };
}

/** From the SDK's call until every branch's first command has been committed and seen. Each then pauses. */
async function timeBranches({ run, at }: ForkPoint, count = 1): Promise<number> {
  let branches: RunHandle[] = [];
  const elapsedMs = await timed(async () => {
    branches = await run.fork({ at, count, turns: 0 });
    await Promise.all(branches.map((branch) => stepWhere(branch, at + 2, (step) => isCommand(step, FIRST))));
  });
  await Promise.all(branches.map((branch) => branch.result()));
  return elapsedMs;
}

function timeRevert({ run, at }: ForkPoint): Promise<number> {
  return timed(async () => stepWhere(run, (await run.revert(at)).seq + 1, (step) => isCommand(step, FIRST)));
}

export async function benchForks(bench: Bench): Promise<Result[]> {
  const project = await bench.realProject();
  const [live, closed, reverted] = [
    await forkPoint(bench, project, { after: FOREVER }),
    await forkPoint(bench, project, { after: GIVE_UP }),
    await forkPoint(bench, project, { after: FOREVER }),
  ];
  await using container = await containerOf(bench, project);
  const cost = await withStore(bench, async (store) => {
    const mount = await mounterOf(bench, store, { backend: "overlay", directory: project });
    return sideBySide(ROUNDS, {
      docker: () => container?.fork() ?? Promise.resolve(NaN),
      live: () => timeBranches(live),
      closed: () => timeBranches(closed),
      revert: () => timeRevert(reverted),
      workspace: () => timeFork(mount),
    });
  });
  const { many } = await sideBySide(3, { many: () => timeBranches(live, 16) });
  const results = [
    atMost(1, "Revert of a live run, to the next command's result, against a fork", [cost.revert, cost.live]),
    reported("16 forks at once, to the last one's first result", many),
    under(64, "KB", "Disk for a fork that wrote nothing", await kilobytesPerFork(bench, live)),
  ];
  await Promise.all([live.run.cancel(), reverted.run.cancel()]);
  if (container === undefined) {
    console.error(`Not compared with Docker: ${NO_DOCKER}.`);
    return [
      reported("Fork of a live run", cost.live),
      reported("Fork of a closed run", cost.closed),
      reported("The workspace fork alone", cost.workspace),
      ...results,
    ];
  }
  const url = await withStore(bench, (store) => Promise.resolve(store.database.url));
  const step = await sideBySide(3, {
    langGraph: await baselineScript("langgraph.mjs", [url, container.id]),
    ours: async () => costPerCommand(await unwatched(await bench.start(project, MANY_TRUES))),
  });
  return [
    faster(5, "Fork of a live run, to the first command's result, against Docker", [cost.live, cost.docker]),
    faster(4, "Fork of a closed run, against Docker", [cost.closed, cost.docker]),
    faster(30, "The workspace fork alone, against Docker", [cost.workspace, cost.docker]),
    ...results,
    reported("A step, against LangGraph with its Postgres checkpointer and `docker exec`", step.ours, step.langGraph),
  ];
}

async function kilobytesPerFork(bench: Bench, point: ForkPoint): Promise<number> {
  const count = 64;
  const kilobytes = await kilobytesAddedBy(bench, async () => {
    for (let made = 0; made < count; made += 16) await timeBranches(point, 16);
  });
  return kilobytes / count;
}

export async function benchForkScale(bench: Bench): Promise<Result[]> {
  const [small, large] = [await bench.files(100), await bench.files(100_000)];
  const history = (steps: number) =>
    Array.from({ length: steps - 5 }, (_, index) => write(`file-${index % 50}`, `${index}`));
  const points = {
    early: await forkPoint(bench, small, { before: history(10), after: FOREVER }),
    late: await forkPoint(bench, small, { before: history(1000), after: FOREVER }),
    large: await forkPoint(bench, large, { before: history(10), after: FOREVER }),
  };
  const cost = await sideBySide(ROUNDS, {
    early: () => timeBranches(points.early),
    late: () => timeBranches(points.late),
    large: () => timeBranches(points.large),
  });
  await Promise.all(Object.values(points).map(({ run }) => run.cancel()));
  return [
    atMost(1.5, "Fork at 100,000 files, against 100", [cost.large, cost.early]),
    atMost(1.5, "Fork at step 1,000, against step 10", [cost.late, cost.early]),
  ];
}
