import { setTimeout as sleep } from "node:timers/promises";
import type { Drover, RunHandle } from "../../client/index.ts";
import { eventually, held } from "../support/drover.ts";
import type { listProcesses } from "../support/sandbox.ts";
import { scratch } from "../support/shared-stack.ts";
import type { Cluster, LiveRun } from "./cluster.ts";
import { loadPrograms, LONG_WAIT, STATE } from "./programs.ts";
import { seeded } from "./random.ts";

/** Sub-tasks come on top. */
const [LIVE_RUNS, LIVE_FORKS] = [5, 2];

export type Observed = Awaited<ReturnType<Awaited<ReturnType<typeof startWorkload>>["finish"]>> & {
  killed: Set<number>;
  processes: ReturnType<typeof listProcesses>;
};

/** Keeps runs going, steps into them as their owner, and writes to their shared state, until `finish`. */
export async function startWorkload(drover: Drover, { outside, liveRuns, note }: Cluster, seed: number) {
  const programs = await loadPrograms(outside.port, seeded(seed, "programs"));
  const { between, pick, shuffled } = seeded(seed, "meddling");
  const workspace = scratch({ journal: "" });
  const state = await drover.state(STATE.scope, { tenant: STATE.tenant });
  await state.define({ fields: { byAgents: { write: ["agent"] }, byOwner: {} } });

  /** All that Drover has told the test is done. */
  const acknowledged = {
    runs: [] as string[],
    steps: [] as { run: string; seq: number; hash: string }[],
    forkedAt: new Map<string, Date>(),
    /** Steers that were sent one after another. */
    bursts: [] as { run: string; texts: string[]; queued: number }[],
    reverts: [] as { run: string; seq: number; isComplete: boolean; effects: { run: string; seq: number }[] }[],
    increments: 0,
  };
  const cancelled = new Set<string>();
  /** From this step a run has its plan and a line in its journal, so it can pass whatever is done to it later. */
  const settledAt = new Map<string, number>();
  /** The owner's calls that have not returned. */
  const underWay = new Set<string>();
  let [isFinishing, isOver] = [false, false];
  let [started, effects] = [0, 0];

  /** One of each name at a time. A call that is refused, or fails in an outage, has promised nothing. */
  async function attempt(name: string, call: () => Promise<unknown>) {
    if (underWay.has(name)) return;
    underWay.add(name);
    await call().catch((error) => note(`${name}: ${error.name}: ${error.message}`));
    underWay.delete(name);
  }

  async function start({ task, input }: { task; input?: unknown }) {
    const run = await drover.start(task, { workspace, input });
    acknowledged.runs.push(run.id);
    return run;
  }

  async function revert(run: RunHandle, to: number) {
    const { seq, outcome } = await run.revert(to);
    acknowledged.reverts.push({ run: run.id, seq, ...outcome });
    if (!outcome.isComplete && between(0, 2) === 0) await revert(run, to);
  }

  async function steerInBurst(run: RunHandle) {
    const burst = { run: run.id, texts: [], queued: 0 };
    const number = acknowledged.bursts.push(burst);
    for (let left = between(2, 5); left > 0; left--) {
      const text = `Message ${number}.${burst.texts.length}.`;
      if ((await run.steer(text)).queued) burst.queued++;
      burst.texts.push(text);
    }
  }

  async function fork(run: RunHandle, at: number) {
    const askedAt = new Date();
    const [{ id }] = await run.fork({ at });
    acknowledged.runs.push(id);
    acknowledged.forkedAt.set(id, askedAt);
    settledAt.set(id, settledAt.get(run.id));
  }

  const cancel = (run: RunHandle) => cancelled.add(run.id) && run.cancel();
  const earlier = ({ id, head }: LiveRun) => between(Math.max(settledAt.get(id), head - 12), head);
  const count = (runs: LiveRun[], wanted: LiveRun["relation"]) =>
    runs.filter(({ relation }) => relation === wanted).length;
  const isInLongCommand = ({ intent }: LiveRun) => intent?.includes(LONG_WAIT);

  /** Each names the runs that it suits. */
  function movesOn(
    runs: LiveRun[],
  ): Record<string, [(run: LiveRun) => unknown, (run: RunHandle, row) => Promise<unknown>]> {
    const subtaskOf = ({ id }: LiveRun) =>
      runs.find(({ relation, parent, head }) => relation === "sub-task" && parent === id && head > 1);
    const hasRoom = () => count(runs, "fork") < LIVE_FORKS;
    return {
      fork: [hasRoom, (run, row) => fork(run, earlier(row))],
      revert: [() => true, (run, row) => revert(run, earlier(row))],
      pause: [() => true, (run) => run.pause()],
      steers: [isInLongCommand, steerInBurst],
      cancel: [({ head }) => head > 40, cancel],
      "cancel of a revert": [({ kind }) => kind === "compensate", cancel],
      "revert with a sub-task's": [
        subtaskOf,
        async (run, row) => {
          const subtask = await drover.get(subtaskOf(row).id);
          await Promise.all([
            attempt(`revert of ${subtask.id}`, () => revert(subtask, 1)),
            sleep(between(0, 400)).then(() => revert(run, settledAt.get(run.id))),
          ]);
        },
      ],
    };
  }

  let deck: string[] = [];
  let meddledAt = 0;
  /** Makes the next move for which there is a run. Moves that piled up in an outage would only undo each other. */
  async function meddle() {
    if (effects === meddledAt) return;
    const runs = await liveRuns();
    meddledAt = effects;
    const moves = movesOn(runs);
    if (deck.length === 0) deck = shuffled([...Object.keys(moves), "revert", "revert", "steers", "fork"]);
    const settled = runs.filter(({ id, head }) => head >= (settledAt.get(id) ?? Infinity));
    while (deck.length > 0) {
      const name = deck.pop();
      const [suits, move] = moves[name];
      const row = pick(settled.filter(suits));
      if (row) return void attempt(`${name} of ${row.id}`, async () => move(await drover.get(row.id), row));
    }
  }

  async function answer({ id, status }: LiveRun) {
    const run = await drover.get(id);
    if (status === "paused") return run.resume();
    const { pending } = await run.info();
    if (pending?.reason !== "repeat") return;
    await (between(0, 3) === 0
      ? run.deny("Once is enough.", { intent: pending.id })
      : run.approve({ intent: pending.id }));
  }

  /** Resumes what has paused and answers what is held, as an owner would. Returns the number of runs that have not ended. */
  async function tend() {
    const runs = await liveRuns();
    for (const run of runs) if (run.status !== "running") void attempt(`answer to ${run.id}`, () => answer(run));
    if (count(runs, null) < LIVE_RUNS && !isFinishing)
      void attempt("start", () => start(started++ % 2 === 0 ? programs.code() : programs.agent()));
    return runs.length;
  }

  /** One that fails is sent again under the same key, so the count must come out exact. */
  async function increment() {
    await state.increment("byOwner", 1, { idempotencyKey: `increment-${acknowledged.increments}` });
    acknowledged.increments++;
  }

  /** It goes on from its cursor when an outage has ended the feed. */
  let after = "start";
  const feed = new AbortController();
  async function watch() {
    for await (const { run, step, cursor } of drover.events({ after, signal: feed.signal })) {
      acknowledged.steps.push({ run, seq: step.seq, hash: step.hash });
      if (["model", "tool", "compensate"].includes(step.kind)) effects++;
      if (step.outcome.exitCode === 0 && !settledAt.has(run)) settledAt.set(run, step.seq);
      after = cursor;
    }
  }

  async function repeat(action: () => Promise<unknown>, pauseMs: number, isDone = () => isFinishing) {
    for (; !isDone(); await sleep(pauseMs)) await attempt(action.name, action);
  }

  /** A steer, a compensation and an approved repeat, before any fault can get in their way. */
  async function open() {
    const run = await start(programs.opening());
    await eventually(async () => (await liveRuns()).some((row) => row.id === run.id && isInLongCommand(row)));
    await steerInBurst(run);
    await revert(run, await eventually(() => settledAt.get(run.id)));
    // The post is held too, and then the mail.
    const post = await held(run);
    await run.approve({ intent: post.id });
    await run.approve({ intent: (await held(run, post)).id });
    await eventually(() => outside.requests.filter(({ action }) => action === "book").length === 2);
  }

  void repeat(watch, 300, () => isOver);
  await open();
  outside.becomeUnreliable();
  void Promise.all([repeat(tend, 300), repeat(meddle, 1000), repeat(increment, 500)]);

  return {
    /** How many model turns, calls and compensations have been committed. */
    effects: () => effects,
    /** Starts nothing more, and waits for every run to end and every call to return. */
    async finish(timeoutMs: number) {
      isFinishing = true;
      const unanswered = () => [...underWay].filter((name) => name !== watch.name);
      // A call may start a run or set one going, so they must have returned before the runs are counted.
      const isQuiet = async () => unanswered().length + (await tend().catch(() => 1)) === 0;
      await eventually(async () => (await isQuiet()) || sleep(300), timeoutMs).catch(() => {});
      await attempt("increment", increment);
      isOver = true;
      feed.abort();
      return { acknowledged, cancelled, unanswered: unanswered(), requests: outside.requests };
    },
  };
}
