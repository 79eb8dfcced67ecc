import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { connect, defineTask, z } from "../../client/index.ts";
import {
  bash,
  byTurn,
  cli,
  eventually,
  finish,
  giveUp,
  hold,
  KEYS,
  plan,
  prove,
  read,
  script,
  shell,
  stepsOf,
  useDrover,
  useModelServers,
  wrapUp,
  write,
} from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover, start, play } = useDrover(KEYS);
const serve = useModelServers();
const temporal = useTemporal();
const kindsOf = (steps) => steps.map(({ kind }) => kind);

describe("endings", () => {
  test.concurrent("a liar is turned back, and the real work is verified as a chain of steps", async () => {
    const { run } = await start({ checks: ["test -f done"], turns: [plan(), finish(), wrapUp] });
    const steps = [];
    for await (const step of run.steps()) steps.push(step);
    expect(kindsOf(steps).join(" ")).toBe("start baseline model tool model verify model tool tool verify");
    expect(steps.map(({ seq }) => seq)).toEqual([...steps.keys()]);
    expect(steps.map(({ parent }) => parent)).toEqual([null, ...steps.slice(0, -1).map(({ hash }) => hash)]);
    expect(steps[5].outcome.verdict.passed).toBe(false);
    expect(await run.result()).toMatchObject({ status: "verified", head: 9, verdict: { tree: steps[9].tree } });
    expect(await temporal.workflow(run.id).result()).toMatchObject({ status: "verified" });
  });

  test.concurrent("a run is rejected when its attempts are used up, and apply then needs force", async () => {
    const turns = [[plan(), write("other", "")], finish(), finish(), wrapUp];
    const { run, info, steps, workspace } = await play({ checks: ["test -f done"], limits: { attempts: 2 }, turns });
    expect(info.status).toBe("rejected");
    expect(kindsOf(steps).filter((kind) => kind === "verify")).toHaveLength(2);
    await expect(run.apply()).rejects.toThrow(/rejected.*--force/);
    await run.apply({ force: true });
    expect(existsSync(join(workspace, "other"))).toBe(true);
  });

  test.concurrent("give_up keeps the work, and the calls after it do not run", async () => {
    const { run, info } = await play({ turns: [[plan(), write("before", ""), giveUp, write("after", "")]] });
    expect(info).toMatchObject({ status: "gave_up", summary: "That is all." });
    expect(await shell(run, "ls")).toBe("before\n");
  });

  test.concurrent("a question that is answered in plain text ends unchanged", async () => {
    const server = await serve([{ calls: [read("a")] }, { text: "It says 42." }]);
    const { info } = await play({ ...server.task, files: { a: "42", "AGENTS.md": "Answer in full sentences." } });
    expect(info).toMatchObject({ status: "unchanged", summary: "It says 42." });
    expect(info.usage.inputTokens).toBeGreaterThan(info.usage.cacheReadTokens);
    expect(info.usage.cacheReadTokens).toBeGreaterThan(0);
    expect(server.requests[0].messages[0].text).toContain("Answer in full sentences.");
    expect(server.requests[1].messages.at(-1)).toEqual({ role: "tool", text: "42" });
  });

  test.concurrent.each([
    ["a runner", { checks: ["python3 -S -m pytest"] }, /cannot start[^]*No module named pytest/],
    ["a check", { checks: ["no-such-runner"] }, /no-such-runner.*cannot start/],
    ["a setup command", { setup: ["echo no registry >&2; exit 4"] }, /setup.*no registry/s],
    ["a service", { services: [{ name: "db", command: "echo no data; exit 1", port: 5432 }] }, /db.*no data/s],
  ])("%s that cannot start stops the run before any model call", async (_, task, summary) => {
    const server = await serve([]);
    const { info } = await play({ ...server.task, ...task });
    expect(info).toMatchObject({ status: "failed", summary: expect.stringMatching(summary) });
    expect(server.requests).toEqual([]);
  });

  test.concurrent("input and output are checked against the task's schemas", async () => {
    const server = await serve(
      byTurn([finish("Counted.", { count: "three" }), finish(), finish("Now.", { count: 3 })]),
    );
    const { model, modelOptions } = server.task;
    const schemas = { input: z.object({ word: z.string() }), output: z.object({ count: z.int() }) };
    const task = defineTask({ prompt: "Count.", model, modelOptions, ...schemas });
    const begin = async (input) => (await drover()).start(task, { workspace: scratch(), input });
    await expect(begin({ word: 1 })).rejects.toThrow(/input: word: expected string/);
    const run = await begin({ word: "banana" });
    expect(await run.result()).toMatchObject({ status: "unchanged", output: { count: 3 } });
    expect(server.requests[0].messages[1].text).toContain('"word": "banana"');
    expect(server.requests[1].messages.at(-1).text).toContain("INVALID_OUTPUT");
    expect(server.requests).toHaveLength(3);
  });
});

describe("stopping", () => {
  test.concurrent.each([
    ["cancel", (run) => run.cancel()],
    ["Temporal's Cancel", (run) => temporal.workflow(run.id).cancel()],
    ["Temporal's Terminate", (run) => temporal.workflow(run.id).terminate()],
  ])("%s ends the command, keeps the steps before it and drops its writes", async (_, stop) => {
    const held = hold();
    const { run } = await start({ turns: [[plan(), write("kept", ""), bash(`touch lost; ${held.command}`), prove]] });
    await held.reached();
    await stop(run);
    expect((await run.result()).status).toBe("cancelled");
    await held.gone();
    expect(await shell(run, "ls")).toBe("kept\n");
    await expect(run.cancel()).rejects.toThrow(/already ended/);
  });

  test.concurrent("Temporal's pause signal lets the command finish, and its resume signal goes on", async () => {
    const held = hold();
    const { run } = await start({ turns: [[plan(), bash(`${held.command}; echo x >> count`), ...wrapUp]] });
    await held.reached();
    await temporal.workflow(run.id).signal("pause");
    await held.release();
    expect((await run.result()).status).toBe("paused");
    await temporal.workflow(run.id).signal("resume");
    expect((await run.result({ until: "ended" })).status).toBe("self_checked");
    expect(await shell(run, "cat count")).toBe("x\n");
  });
});

describe("providers", () => {
  test.concurrent("429, 529 and a cut stream are retried, and leave no step", async () => {
    const setbacks = new Set();
    const replies = [
      { status: 429, headers: { "retry-after": "1" } },
      { status: 529 },
      { calls: [bash("echo half")], fault: "cut" },
      { calls: [finish()] },
    ];
    const { requests, task } = await serve(async () => {
      // Each setback replaces the one before, so the watcher is given time to see the first.
      if (replies.length === 3) await eventually(() => /429/.test([...setbacks].join()));
      return replies.shift();
    });
    const { run } = await start(task);
    const steps = [];
    for await (const step of run.steps({ onWaiting: ({ setback }) => setbacks.add(setback) })) steps.push(step);
    expect(kindsOf(steps)).toEqual(["start", "baseline", "model", "verify"]);
    expect(requests.map(({ raw }) => raw)).toEqual(Array(4).fill(requests[0].raw));
    expect([...setbacks].join()).toMatch(/429/);
  });

  test.concurrent(
    "a key that expires in mid-run pauses it, and it goes on with the key of the shell that resumes it",
    async () => {
      const replies = [{ calls: [bash("true")] }, { status: 401 }, { text: "Done." }];
      const { requests, task } = await serve(replies);
      const { run, info } = await play(task);
      expect(info).toMatchObject({ status: "paused", summary: expect.stringContaining("ANTHROPIC_API_KEY") });
      expect(requests).toHaveLength(2);
      await cli(["resume", run.id], { env: { ANTHROPIC_API_KEY: "sk-still-wrong" } });
      expect((await run.result()).summary).toContain("invalid API key");
      await cli(["resume", run.id], { env: KEYS });
      expect((await run.result()).status).toBe("unchanged");
    },
  );

  test.concurrent("arguments that are not JSON go back to the model", async () => {
    const server = await serve([{ calls: [{ tool: "bash", rawArgs: '{"command": "l' }] }, { text: "Done." }]);
    expect((await play(server.task)).info.status).toBe("unchanged");
    expect(server.requests[1].messages.at(-1).text).toMatch(/not valid JSON/);
  });

  test.concurrent("a key exported after the stack started works, and is kept nowhere afterwards", async () => {
    const key = KEYS.ANTHROPIC_API_KEY;
    const marker = randomUUID();
    const echo = { status: 500, body: { error: { message: `Upstream refused ${key}` } } };
    const server = await serve([echo, { calls: [bash(`env; echo ${marker}`)] }, { text: "Done." }]);
    const env = { ...sharedEnv };
    await using client = await connect({ env });
    const begin = () => client.start({ prompt: "Look.", model: server.task.model }, { workspace: scratch() });
    await expect(begin()).rejects.toThrow(/Set ANTHROPIC_API_KEY/);
    Object.assign(env, server.env);
    const run = await begin();
    expect((await run.result()).status).toBe("unchanged");

    const history = await temporal.historyText(run.id);
    for (const text of [history, JSON.stringify(await stepsOf(run)), server.requests[2].raw]) {
      expect(text).toContain(marker);
      expect(text).not.toContain(key);
    }
    const filesWith = async (text) => {
      const flags = ["-rlFs", "--devices=skip", "--exclude-dir=credentials"];
      return (await execa("grep", [...flags, text, env.DROVER_HOME], { reject: false })).stdout;
    };
    expect(await filesWith(marker)).toMatch(/postgres/);
    expect(await filesWith(key)).toBe("");
    await eventually(() => !existsSync(join(env.DROVER_HOME, "credentials", run.id)));
  });

  test.concurrent("a script that runs out of turns fails, and says so", async () => {
    const { info } = await play({ turns: [], model: script([bash("true")]) });
    expect(info).toMatchObject({ status: "failed", summary: expect.stringMatching(/ran out of turns/) });
  });
});

test.concurrent("a task that is started with an id may rely on what the project's defaults add", async () => {
  const workspace = scratch({ "drover.yaml": "mcp: { tracker: { command: 'true' } }" });
  const sdk = await drover();
  await sdk.trust(await sdk.projectFile({ workspace }));
  const task = { prompt: "Do the task.", model: script([giveUp]), approve: ["tracker__close"] };
  const run = await sdk.start(task, { workspace, id: "relies-on-defaults" });
  expect((await sdk.start(task, { workspace, id: run.id })).id).toBe("relies-on-defaults");
  await run.result();
});
