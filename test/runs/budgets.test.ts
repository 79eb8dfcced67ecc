import { join } from "node:path";
import { Slots } from "../../activities/fleet/slots.ts";
import { reserveTurn } from "../../activities/step/model-call.ts";
import { loadTask } from "../../client/index.ts";
import { choiceOf } from "../../core/run/run.ts";
import { costOf } from "../../store/prices.ts";
import { Draft } from "../../store/trace/draft.ts";
import { findRun } from "../../store/trace/runs.ts";
import { headPosition } from "../../store/trace/steps.ts";
import {
  bash,
  byTurn,
  cli,
  finish,
  giveUp,
  KEYS,
  read,
  stepsOf,
  useDrover,
  useModelServers,
} from "../support/drover.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";

const { drover, play, start } = useDrover(KEYS);
const serve = useModelServers();

/** Only output is charged for, and these turns are all of one length. */
const prices = { input: 0, output: 1000 };
const looking = () => ({ calls: [read("missing")] });
const priced = ({ task }) => ({ ...task, modelOptions: { ...task.modelOptions, prices } });
const costsOf = async (run) => (await stepsOf(run)).flatMap(({ outcome }) => outcome.usage?.cost ?? []);

test.concurrent("branches share what is left, and overshoot it by one turn between them", async () => {
  const server = await serve(looking);
  const { run, info } = await play({ ...priced(server), limits: { steps: 2, cost: 0.06 } });
  const [turn] = await costsOf(run);
  expect(turn).toBeCloseTo(info.usage.outputTokens / 1000);
  expect(info.usage.cost).toBe(turn);
  expect(server.requests[0].body).not.toHaveProperty("prices");

  const branches = await run.fork({ count: 6 });
  const ends = await Promise.all(branches.map((branch) => branch.result()));
  expect(server.requests).toHaveLength(Math.ceil(0.06 / turn));
  expect((await run.info()).budget.cost).toBeCloseTo(server.requests.length * turn);

  const starved = ends.find(({ usage }) => usage.turns === 0);
  expect(starved).toMatchObject({ status: "paused", summary: expect.stringContaining("limit on cost ($0.06)") });
  const shown = (await cli(["show", starved.id])).stdout;
  expect(shown).toMatch(/Budget .*\$0\.0\d+, with the runs that share it[^]*resume \w+ --limit cost=0\.1\d/);
  await expect((await (await drover()).get(starved.id)).resume()).rejects.toThrow("--limit cost=");
  expect((await cli(["resume", starved.id, "--limit", "cost=0.5"])).exitCode).toBe(0);
  expect((await (await (await drover()).get(starved.id)).result()).usage.turns).toBe(1);
});

test.concurrent("neither a revert nor a fork of an early step gets tokens back", async () => {
  const server = await serve(looking);
  const { run, info } = await play({ ...server.task, limits: { tokens: 10 } });
  await run.revert(1);
  await expect(run.resume()).rejects.toThrow("--limit tokens=");
  const [branch] = await run.fork({ at: 1 });
  expect(await branch.result()).toMatchObject({ status: "paused", budget: { tokens: info.budget.tokens } });
  expect(server.requests).toHaveLength(1);
});

test.concurrent("a turn whose step loses its commit is paid for all the same", async () => {
  const store = await openSharedStore();
  const name = "overtaken in mid-turn";
  const server = await serve(async () => {
    const { id } = (await (await drover()).list()).find((each) => each.name === name);
    const head = await headPosition(store, await findRun(store, id));
    await new Draft(store, head).commit(head.run, {
      kind: "ignored",
      intent: { signal: "x" },
      outcome: { reason: "" },
    });
    return looking();
  });
  const { info } = await play({ ...server.task, name, limits: { tokens: 10 } }).finally(() => store.database.close());
  expect(info).toMatchObject({ summary: expect.stringContaining("limit on tokens"), usage: { turns: 0 } });
  expect(server.requests).toHaveLength(1);
});

test.concurrent("a branch that waits for funds leaves its slot to the one that has reserved them", async () => {
  const { run } = await play({ turns: [read("missing"), giveUp], limits: { steps: 1, tokens: 30_000 } });
  const [branch] = await run.fork({ turns: 0 });
  await branch.result();
  const store = await openSharedStore();
  const gauge = { set() {} };
  const slots = new Slots(1, { slots: gauge, slotsUsed: gauge, stepsQueued: gauge });
  const { signal } = new AbortController();
  async function turnOf({ id }) {
    using _ = await slots.take(signal);
    const position = await headPosition(store, await findRun(store, id));
    await reserveTurn({ store, worker: { slots }, position, signal }, { model: "chat:x", options: {} }, []);
  }
  await turnOf(run);
  const waiting = turnOf(branch);
  // As after a crash, or an error of the provider's.
  await turnOf(run);
  expect(await Promise.race([waiting, Promise.resolve("waiting")])).toBe("waiting");
  await run.cancel();
  await waiting.finally(() => store.database.close());
  expect(slots.taken).toBe(0);
});

test.concurrent("time is counted for the whole tree", async () => {
  const { run } = await play({ turns: [bash("sleep 0.3"), giveUp] });
  const task = { prompt: "Do the task.", limits: { duration: "250ms" } };
  const [branch] = await run.fork({ at: 1, task });
  expect(await branch.result()).toMatchObject({
    summary: expect.stringContaining("--limit duration="),
    usage: { steps: 0 },
  });
});

test.concurrent("sub-tasks draw on their parent's budget, once", async () => {
  const server = await serve(byTurn([finish("Seen.")]));
  const { model, modelOptions } = server.task;
  const source = `import { defineTask } from "drover/workflow";
    export default defineTask({ ...${JSON.stringify({ model, modelOptions })}, limits: { tokens: 10 }, async run(task) {
      for (const prompt of ["One.", "Two."]) await task.join(await task.spawn({ prompt }));
    } });`;
  const definition = await loadTask(join(scratch({ "task.ts": source }), "task.ts"));
  const run = await (await drover()).start(definition, { workspace: scratch() });
  const spawned = [];
  for await (const { intent, outcome } of run.steps())
    if (intent.tool === "spawn" && spawned.push(outcome.value) === 2) break;
  const second = await (await drover()).get(spawned[1]);
  expect(await second.result()).toMatchObject({ status: "paused", summary: expect.stringContaining("tokens (10)") });
  const told = new AbortController();
  const onWaiting = ({ summary }) => summary.includes(`${second.id.slice(0, 8)} is paused: The limit`) && told.abort();
  await run.steps({ from: Infinity, onWaiting, signal: told.signal }).next();
  expect(told.signal.aborted).toBe(true);
  await second.resume({ limits: { tokens: 1_000_000 } });
  const { status, usage, budget } = await run.result();
  expect(status).toBe("unchanged");
  expect(budget.tokens).toBe(usage.inputTokens + usage.outputTokens);
  expect(server.requests).toHaveLength(2);
});

test.concurrent("a limit on cost needs a price: at the start, in a fork and on resume", async () => {
  const server = await serve(looking);
  const cure = /no price is known for anthropic:claude-.*modelOptions\.prices/;
  await expect(start({ ...server.task, limits: { cost: 1 } })).rejects.toThrow(cure);
  const [unpriced, { run }] = await Promise.all([
    play({ ...server.task, limits: { steps: 1 } }),
    play({ ...priced(server), limits: { steps: 1, cost: 1 } }),
  ]);
  expect(unpriced.info.usage).not.toHaveProperty("cost");
  await expect(unpriced.run.resume({ limits: { steps: 9, cost: 1 } })).rejects.toThrow(cure);
  await expect(run.fork({ model: "anthropic:claude-other" })).rejects.toThrow(cure);
});

describe("prices", () => {
  const usage = { inputTokens: 1000, outputTokens: 100, cacheReadTokens: 600, cacheWriteTokens: 300 };
  const cost = (model, options = {}, baseUrl?) => costOf(usage, { model, options, baseUrl });

  test("the task's own charge each kind of token once, and stay with their model", async () => {
    const own = { prices: { input: 10, output: 50, cacheRead: 1, cacheWrite: 20 } };
    expect(await cost("chat:x", own)).toBeCloseTo((100 * 10 + 100 * 50 + 600 + 300 * 20) / 1e6, 9);
    expect(choiceOf({ model: "chat:x", modelOptions: own }, "chat:y").modelOptions).toEqual({});
  });

  test("published ones cover the default models and a longer cache, but not a local server's namesake", async () => {
    const sonnet = await cost("anthropic:claude-sonnet-5-5");
    expect(sonnet).toBeGreaterThan(0);
    expect(await cost("anthropic:claude-sonnet-5-5", { cache_control: { ttl: "1h" } })).toBeGreaterThan(sonnet);
    expect(await cost("chat:gpt-5.6", {}, "https://api.openai.com/v1")).toBe(await cost("openai:gpt-5.6"));
    expect(await cost("openai:gpt-5.6")).toBeGreaterThan(0);
    expect(await cost("chat:gpt-5.6", {}, "http://127.0.0.1:8080/v1")).toBeUndefined();
  });
});
