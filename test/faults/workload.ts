import { setTimeout as sleep } from "node:timers/promises";
import type { Drover } from "../../client/index.ts";
import { hasEnded } from "../../core/run/status.ts";
import { bash, counter, eventually, finish, plan, prove, script } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import { seeded } from "./random.ts";

export const STATE = { tenant: "faults", scope: "tally" };
const LIVE_RUNS = 5;

/** All that Drover has told the test is done. */
export interface Acknowledged {
  runs: string[];
  steps: { run: string; seq: number; hash: string }[];
  steers: { run: string; text: string }[];
  increments: number;
}

/** Keeps runs going, forks, reverts and signals them, and writes to their shared state, until `finish`. */
export async function startWorkload(drover: Drover, seed: number) {
  const outside = await counter();
  const workspace = scratch({ journal: "" });
  const state = await drover.state(STATE.scope, { tenant: STATE.tenant });
  await state.define({ fields: { byAgents: { write: ["agent"] }, byOwner: {} } });
  const acknowledged: Acknowledged = { runs: [], steps: [], steers: [], increments: 0 };
  const cancelled = new Set<string>();
  /** From this step a run has its plan and a line in its journal, so it can pass whatever is done to it later. */
  const settledAt = new Map<string, number>();
  const [scripts, meddling] = [seeded(seed, "scripts"), seeded(seed, "meddling")];
  let isFinishing = false;
  let [serial, meddled] = [0, 0];

  function call() {
    const token = `t${serial++}`;
    const line = `echo ${token} >> journal && sleep 0.1`;
    return scripts.pick([
      bash(line),
      bash(`${line} && head -c 200000 /dev/urandom > large`),
      bash(`${outside.post(token)} && ${line}`),
      { tool: "state_update", args: { changes: [{ key: "byAgents", op: "increment", value: 1 }] } },
    ]);
  }

  async function startRun() {
    const work = Array.from({ length: scripts.between(4, 10) }, () => [call(), call()]);
    // A steer drops the calls that are due, so there are spare endings.
    const endings = Array.from({ length: 20 }, () => [prove, finish()]);
    const model = script([[plan("test -s journal"), bash(`echo t${serial++} >> journal`)], ...work, ...endings]);
    const task = { prompt: "Bear up.", model, checks: ["test -s journal"], grants: outside.grants, state: STATE };
    acknowledged.runs.push((await drover.start(task, { workspace })).id);
  }

  const live = async () => (await drover.list({ limit: 100_000 })).filter(({ status }) => !hasEnded(status));

  /** Resumes whatever has paused, as its owner would. Returns the number of runs that have not ended. */
  async function tend() {
    const runs = await live();
    for (const { id, status } of runs) if (status === "paused") await (await drover.get(id)).resume();
    if (runs.length < LIVE_RUNS && !isFinishing) await startRun();
    return runs.length;
  }

  async function meddle() {
    const runs = await live();
    const info = meddling.pick(runs.filter(({ id, head }) => head >= (settledAt.get(id) ?? Infinity)));
    if (info === undefined) return;
    const run = await drover.get(info.id);
    const earlier = meddling.between(Math.max(settledAt.get(run.id), info.head - 6), info.head);
    const steer = async () => {
      const text = `Message ${serial++}.`;
      await run.steer(text);
      acknowledged.steers.push({ run: run.id, text });
    };
    const fork = async () => {
      if (runs.length > LIVE_RUNS + 1) return;
      const [{ id }] = await run.fork({ at: earlier });
      acknowledged.runs.push(id);
      settledAt.set(id, settledAt.get(run.id));
    };
    const cancel = () => cancelled.add(run.id) && run.cancel();
    const moves = [fork, steer, () => run.revert(earlier), () => run.pause(), steer, fork, cancel];
    await moves[meddled++ % moves.length]();
  }

  /** One that fails is sent again under the same key, so the count must come out exact. */
  async function increment() {
    await state.increment("byOwner", 1, { idempotencyKey: `increment-${acknowledged.increments}` });
    acknowledged.increments++;
  }

  /** A call that fails in an outage has promised nothing. */
  async function repeat(action: () => Promise<unknown>, pauseMs: number) {
    for (; ; await sleep(pauseMs)) {
      if (isFinishing) return;
      await action().catch(() => {});
    }
  }

  /** It goes on from its cursor when an outage has ended the feed. */
  let after = "start";
  const feed = new AbortController();
  async function watch() {
    for await (const { run, step, cursor } of drover.events({ after, signal: feed.signal })) {
      acknowledged.steps.push({ run, seq: step.seq, hash: step.hash });
      if (step.outcome.exitCode === 0 && !settledAt.has(run)) settledAt.set(run, step.seq);
      after = cursor;
    }
  }

  const loops = [repeat(tend, 300), repeat(meddle, 1000), repeat(meddle, 1500), repeat(increment, 300)];
  const watching = repeat(watch, 300);

  return {
    acknowledged,
    cancelled,
    posts: outside.posts,
    /** Whether every way of stepping in has been tried. */
    isInFullSwing: () => cancelled.size > 0,
    /** Starts nothing more, and waits for every run to end. */
    async finish(timeoutMs: number) {
      isFinishing = true;
      await Promise.all(loops);
      await increment();
      await eventually(async () => (await tend().catch(() => 1)) === 0 || sleep(300), timeoutMs).catch(() => {});
      feed.abort();
      await watching;
      outside.stop();
    },
  };
}
