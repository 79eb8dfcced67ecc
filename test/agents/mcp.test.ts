import { readdirSync } from "node:fs";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { NO_CLIENT } from "../../core/model/agent.ts";
import { INTERVENE_SIGNAL } from "../../core/temporal/names.ts";
import {
  bash,
  CLI,
  cli,
  eventually,
  finish,
  held,
  hold,
  plan,
  PNG,
  prove,
  seqOf,
  shell,
  stepsOf,
  useDrover,
  write,
} from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover } = useDrover();
const temporal = useTemporal();
const clients = [];
afterAll(() => Promise.all(clients.map((client) => client.close())));

/** The official client, on the built CLI. */
async function connectClient(flags: string[], workspace = scratch()) {
  const args = [CLI, "mcp", ...flags];
  const transport = new StdioClientTransport({
    command: process.execPath,
    args,
    cwd: workspace,
    env: sharedEnv,
    stderr: "pipe",
  });
  let log = "";
  transport.stderr.on("data", (chunk) => (log += chunk));
  const client = new Client({ name: "test", version: "1" });
  clients.push(client);
  await client.connect(transport, { timeout: 120_000 });
  async function call({ tool, args = {} }, options = {}) {
    const { content, isError } = await client.callTool(
      { name: tool, arguments: args },
      { timeout: 120_000, ...options },
    );
    return { text: content.map(({ text }) => text).join("\n"), isError };
  }
  const run = async () => (await drover()).get(await eventually(() => /The run is (\S+)\./.exec(log)?.[1]));
  // Unlike `close`, it does not kill a server that is slow to follow.
  const leave = () => transport._process.stdin.end();
  return { client, call, run, leave, workspace, pid: transport.pid };
}

const saying = (text: string, isError = false) => ({ isError, text: expect.stringContaining(text) });

test("a client is shown an image, and its slips are mended", async () => {
  const { client, call } = await connectClient([], scratch({ "dot.png": PNG }));
  const { content } = await client.callTool({ name: "read_file", arguments: { path: "dot.png", limit: null } });
  expect(content.at(-1)).toEqual({ type: "image", mimeType: "image/png", data: PNG.toString("base64") });
  await call(finish());
});

test("a client's calls are steps of a run: gated, sandboxed, in order, and verified", async () => {
  const task = `${scratch({ "task.yaml": "checks: [test -f done]\nlimits: { cost: 5 }" })}/task.yaml`;
  const { client, call, run, workspace } = await connectClient(["--task", task]);
  const { tools } = await client.listTools();
  expect(tools[0].description).toMatch(/commit_plan.*finish/);
  expect(tools.map(({ name }) => name)).not.toContain("approve");
  expect((await (await drover()).list()).filter((info) => info.workspace === workspace)).toEqual([]);

  const first = await call(write("early", ""));
  expect(first.text).toMatch(/Call commit_plan before[^]*`test -f done`: FAILS/i);
  expect(await call({ tool: "approve" })).toMatchObject({ isError: true });
  expect(await call({ tool: "bash", args: { comand: "ls" } })).toMatchObject({ isError: true });
  await call(plan());
  expect(await call(finish("It is done."))).toEqual(saying("2 attempts left", true));
  const together = await Promise.all([1, 2, 3].map((number) => call(bash(`echo ${number} >> done; wc -l < done`))));
  expect(together.map(({ text }) => text.at(-1))).toEqual(["1", "2", "3"]);
  await call(prove);
  expect(await call(finish())).toEqual(saying("it is verified"));
  expect(await call(bash("ls"))).toEqual(saying("The run has ended", true));

  expect(await shell(await run(), "ls; cat done")).toBe("done\n1\n2\n3\n");
  expect(readdirSync(workspace)).toEqual([]);
  expect(await (await run()).info()).toMatchObject({ status: "verified", name: "MCP session", model: "agent:mcp" });

  await (await run()).continue("Count the lines.");
  expect(await call(bash("ls"))).toEqual(saying("Count the lines.", true));
  expect(await call(finish("Three."))).toEqual(saying("it is unchanged"));
});

test("the owner can deny, steer, revert and pause, and the client hears of each before it acts again", async () => {
  const { client, call, run: runOf } = await connectClient(["--approve", "write_file"]);
  await call(plan());
  const run = await runOf();
  const progress = [];
  const denied = call(write("a", ""), { onprogress: ({ message }) => progress.push(message) });
  const first = await held(run);
  await eventually(() => progress.some((message) => message.includes("drover approve")));
  await run.deny("Not that file.");
  expect(await denied).toEqual(saying("denied it: Not that file.", true));

  // The client gives up on a held call, which is then approved. Its second try must not run as well.
  const patience = new AbortController();
  const abandoned = call(write("b", ""), { signal: patience.signal }).catch(() => {});
  await held(run, first);
  patience.abort();
  await abandoned;
  await client.listTools(); // By its answer, the server has read the cancellation.
  await run.approve();
  expect(await call(write("b", ""))).toEqual(saying('"resultOf":"write_file"', true));

  await run.steer("Use tabs.");
  expect(await call(bash("touch c"))).toEqual(saying("Use tabs.", true));
  expect((await call(bash("ls"))).text).toBe("Exit code 0.\nb");

  await run.revert(await seqOf(run, "commit_plan"));
  expect(await call(bash("touch d"))).toEqual(saying("as they were at your call `commit_plan`", true));
  const command = hold();
  const cutShort = call(bash(command.command));
  await command.reached();
  await run.revert(await seqOf(run, "commit_plan"));
  expect(await cutShort).toEqual(saying("reverted the run", true));
  await run.pause();
  expect(await call(bash("touch e"))).toEqual(saying("drover resume", true));
  await run.resume();
  expect((await call(bash("ls | wc -l"))).text).toBe("Exit code 0.\n0");
  await run.cancel();
});

test("a run pauses when its client leaves, and another client takes up a fork of it", async () => {
  const { client, call, leave, run: runOf } = await connectClient(["Make a file."]);
  expect(client.getInstructions()).toContain("The task: Make a file.");
  await call(plan());
  await call(write("done", "first-client"));
  const run = await runOf();
  leave();
  expect(await run.result()).toMatchObject({ status: "paused", summary: expect.stringContaining("drover mcp --run") });
  expect((await stepsOf(run)).map(({ kind }) => kind).join()).toBe("start,baseline,model,tool,model,tool,pause");

  const [fork] = await run.fork();
  expect((await fork.result()).status).toBe("paused");
  const second = await connectClient(["--run", fork.id]);
  expect((await second.call(prove)).text).toMatch(/not carried out[^]*Make a file[^]*first-client/);
  await second.call(prove);
  expect(await second.call(finish())).toEqual(saying("it is self_checked"));
  await run.cancel();
});

test("a run pauses when its client is killed, and one whose client only thinks does not", async () => {
  const [thinker, victim] = await Promise.all([connectClient([]), connectClient([])]);
  for (const { call } of [thinker, victim]) await call(plan());
  process.kill(victim.pid, "SIGKILL");
  const [kept, abandoned] = [await thinker.run(), await victim.run()];
  expect(await abandoned.result()).toMatchObject({ status: "paused", summary: expect.stringContaining("mcp --run") });
  expect((await kept.info()).status).toBe("running");

  // As if it had been taken for gone.
  await temporal.workflow(kept.id).signal(INTERVENE_SIGNAL, { type: "pause", reason: NO_CLIENT });
  expect((await kept.result()).status).toBe("paused");
  expect(await thinker.call(bash("echo back"))).toEqual(saying("back"));
  await Promise.all([kept.cancel(), abandoned.cancel()]);
});

test("wrong usage is refused before a client is served", async () => {
  const { exitCode, stderr, stdout } = await cli(["mcp", "--run", "last", "--check", "true"]);
  expect({ exitCode, stderr, stdout }).toEqual({
    exitCode: 2,
    stderr: expect.stringContaining("has its task"),
    stdout: "",
  });
});
