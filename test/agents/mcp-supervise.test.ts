import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import {
  bash,
  CLI,
  cli,
  eventually,
  giveUp,
  held,
  plan,
  script,
  seqOf,
  shell,
  stepsOf,
  useDrover,
  wrapUp,
} from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const { drover, play, start } = useDrover();

const clients = [];
afterAll(() => Promise.all(clients.map((client) => client.close())));

async function connect(...flags: string[]) {
  const client = new Client({ name: "test", version: "1" });
  clients.push(client);
  const args = [CLI, "mcp", ...flags];
  await client.connect(
    new StdioClientTransport({ command: process.execPath, args, env: sharedEnv, cwd: scratch(), stderr: "ignore" }),
  );
  return client;
}

let supervisor;
beforeAll(async () => {
  await drover();
  supervisor = await connect("--supervise");
});

async function ask(name: string, args: object) {
  const { content, isError } = await supervisor.callTool({ name, arguments: args });
  if (isError) throw new Error(content[0].text);
  return content[0].text.startsWith("{") ? JSON.parse(content[0].text) : content[0].text;
}

test("it offers the tools of a meta-agent, and takes no task", async () => {
  const { tools } = await supervisor.listTools();
  expect(tools.map(({ name }) => name)).toEqual(["list", "log", "diff", "fork", "revert", "steer", "approve", "deny"]);
  await expect(ask("log", { run: "no-such-run" })).rejects.toThrow("There is no run");
  await expect(ask("approve", { run: "x", intent: "y", args: {} })).rejects.toThrow('unknown field "args"');
  expect(await cli(["mcp", "--supervise", "--check", "true"])).toMatchObject({ exitCode: 2 });
});

test.concurrent("a client watches, denies, steers, approves, reverts and forks a run", async () => {
  const turns = [
    [plan(), bash("touch bad"), bash("touch skipped")],
    [bash("echo fine > good"), ...wrapUp],
  ];
  const { run } = await start({ approve: ["bash"], turns });
  const first = await held(run);
  const { runs } = await ask("list", { status: "waiting", limit: 50 });
  expect(runs.find(({ id }) => id === run.id).pending).toMatchObject({ id: first.id, summary: "bash: touch bad" });
  await ask("deny", { run: run.id, intent: first.id, reason: "Not that." });
  const second = await held(run, first);
  await ask("steer", { run: run.id, text: "Write the good file." });
  const third = await held(run, second);
  await expect(ask("approve", { run: run.id, intent: first.id })).rejects.toThrow("is not held");
  const waiting = ask("log", { run: run.id, from: (await run.info()).head + 1, waitSeconds: 50 });
  await ask("approve", { run: run.id, intent: third.id });
  expect((await waiting).steps[0]).toMatchObject({
    kind: "approve",
    summary: expect.stringContaining("mcp-supervisor"),
  });
  expect((await run.result()).status).toBe("self_checked");
  expect(await ask("diff", { run: run.id })).toMatch(/\+\+\+ b\/good\n.*\n\+fine/);

  const to = await seqOf(run, "commit_plan");
  expect((await ask("revert", { run: run.id, to })).run.status).toBe("paused");
  expect((await stepsOf(run)).at(-1).intent).toEqual({ to, by: "mcp-supervisor" });
  expect(await shell(run, "ls")).toBe("");

  const branch = await (await drover()).get((await ask("fork", { run: run.id, steer: "Do as I say." })).runs[0]);
  const dictated = await held(branch);
  await expect(ask("approve", { run: branch.id, intent: dictated.id })).rejects.toThrow("a branch that you started");
  await branch.approve();
  expect((await branch.result()).status).toBe("self_checked");
});

test.concurrent(
  "one agent with both servers cannot approve its own intent, nor in a fork that has a model",
  async () => {
    const agent = await connect("--approve", "bash", "Supervise thyself.");
    const calling = agent.callTool({ name: "bash", arguments: { command: "echo ran" } }, { timeout: 110_000 });
    const { id, pending } = await eventually(async () =>
      (await ask("list", { status: "waiting", limit: 50 })).runs.find(({ name }) => name === "Supervise thyself."),
    );
    await expect(ask("approve", { run: id, intent: pending.id })).rejects.toThrow("may be your own");

    const run = await (await drover()).get(id);
    const [branch] = await run.fork({ model: script([giveUp]) });
    await expect(ask("approve", { run: branch.id, intent: (await held(branch)).id })).rejects.toThrow(
      "may be your own",
    );
    await branch.cancel();
    await run.approve();
    expect((await calling).content[0].text).toContain("ran");
    await run.cancel();
  },
);

test.concurrent("another supervisor's hold is not its to lift, also by way of a fork", async () => {
  const { run } = await start({ approve: ["plan"], turns: [[plan(), bash("true"), giveUp]] });
  const first = await held(run);
  await run.hold(["bash"], { by: "reviewer" });
  await ask("approve", { run: run.id, intent: first.id });
  await held(run, first);
  const branch = await (await drover()).get((await ask("fork", { run: run.id })).runs[0]);
  for (const each of [run, branch]) {
    await expect(ask("approve", { run: each.id, intent: (await held(each)).id })).rejects.toThrow("another supervisor");
    await each.cancel();
  }
});

test.concurrent("long logs and diffs come in pages that lose nothing", async () => {
  const { run } = await play({ turns: [[plan(), bash("seq 9000 | tee numbers"), giveUp]] });
  const seq = await seqOf(run, "seq 9000");
  const [brief, long] = await Promise.all([2, 1].map((limit) => ask("log", { run: run.id, from: seq, limit })));
  expect([brief.next, long.next]).toEqual([seq + 2, seq + 1]);
  expect(brief.steps[0].text.length).toBeLessThan(1100);
  expect(long.steps[0].text.length).toBeGreaterThan(15_000);
  expect(JSON.stringify(long).length).toBeLessThan(30_000);

  const [start, rest] = await Promise.all([0, 30_000].map((offset) => ask("diff", { run: run.id, offset })));
  const whole = (await cli(["diff", run.id])).stdout;
  expect(start.replace("\n[The diff goes on: ask again with offset 30000.]", "") + rest).toBe(`${whole}\n`);
});
