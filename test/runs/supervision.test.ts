import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { execa } from "execa";
import type { RunHandle } from "../../client/index.ts";
import {
  answersOf,
  bash,
  CLI,
  cli,
  cliJson,
  counter,
  eventually,
  finish,
  held,
  hold,
  plan,
  script,
  shell,
  stepsOf,
  useDrover,
  wrapUp,
  write,
} from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover, start } = useDrover();
const temporal = useTemporal();

const kindsOf = async (run: RunHandle<unknown>) => (await stepsOf(run)).map(({ kind }) => kind);

test.concurrent("a held intent can be approved, denied or edited, and each answer names its intent", async () => {
  const { run } = await start({
    approve: ["plan", { tool: "bash", contains: "touch" }],
    turns: [plan(), [bash("touch a"), bash("touch b"), bash("touch c"), bash("true")], wrapUp],
  });
  const first = await held(run);
  expect(await run.info()).toMatchObject({ status: "waiting", pending: { intent: { tool: "commit_plan" } } });
  await run.approve({ intent: first.id, by: "reviewer" });
  const a = await held(run, first);
  await expect(run.approve({ intent: first.id })).rejects.toThrow(`the one that waits now is ${a.id}`);
  await run.deny("Not that one.");
  const b = await held(run, a);
  await run.approve({ args: { command: "touch edited" } });
  await held(run, b);
  await run.approve();

  expect((await run.result()).status).toBe("self_checked");
  expect(await shell(run, "ls")).toBe("c\ndone\nedited\n");
  expect((await answersOf(run)).slice(1, 3)).toEqual([
    expect.stringMatching(/denied it: Not that one/),
    expect.stringMatching(/touch edited/),
  ]);
  expect((await stepsOf(run)).find(({ kind }) => kind === "approve")).toMatchObject({
    intent: { by: "reviewer", intent: first.id },
  });
  expect(await run.replay()).toMatchObject({ passed: true });
});

test.concurrent("a command is held at its first outside connection, and then runs from clean files", async () => {
  const server = await counter();
  const { run } = await start({
    grants: server.grants,
    approve: ["irreversible"],
    turns: [plan(), bash(`echo x >> log; ${server.post("yes")}`), bash(server.post("no")), wrapUp],
  });
  const first = await held(run);
  expect([first.reason, server.posts]).toEqual(["irreversible", []]);
  await run.approve();
  await held(run, first);
  await run.deny();
  await run.result().finally(server.stop);
  expect([server.posts, await shell(run, "cat log")]).toEqual([["/yes"], "x\n"]);
});

test.concurrent("a step's diff can be reviewed and dropped before the agent goes on", async () => {
  const { run } = await start({
    approve: ["diff"],
    turns: [plan(), bash("ls"), [write("bad", "x"), write("never", "")], wrapUp],
  });
  const bad = await held(run);
  expect((await cli(["show", run.id])).stdout).toMatch(/waits for review[^]*\+x/);
  await run.deny("No.");
  await held(run, bad);
  await run.approve();
  expect((await run.result()).status).toBe("self_checked");
  expect(await shell(run, "ls")).toBe("done\n");
});

test.concurrent("a hold that times out is a denial", async () => {
  const { run } = await start({
    approve: ["bash"],
    limits: { hold: "1s" },
    turns: [plan(), bash("touch late"), wrapUp],
  });
  await run.result();
  expect((await stepsOf(run)).find(({ kind }) => kind === "deny")).toMatchObject({ intent: { by: "timeout" } });
  expect(await shell(run, "ls")).toBe("done\n");
});

test.concurrent("no approval travels to a fork or through a revert", async () => {
  const { run } = await start({ approve: ["bash"], turns: [bash("true"), finish()] });
  const first = await held(run);
  await run.approve();
  await run.result();
  const [branch] = await run.fork({ at: first.seq + 1 });
  await run.revert(first.seq + 1);
  await run.resume();
  for (const each of [branch!, run]) {
    expect((await held(each, first)).intent.tool).toBe("bash");
    await expect(each.approve({ intent: first.id })).rejects.toThrow(/is not held/);
    await each.cancel();
  }
});

test.concurrent("a supervisor's rules apply from the next step, and can be lifted", async () => {
  const busy = hold();
  const { run } = await start({ turns: [bash(busy.command), bash("echo one"), bash("echo two"), finish()] });
  await busy.reached();
  const attached = run.hold(["bash"], { by: "watcher" });
  await eventually(async () =>
    JSON.stringify(await temporal.workflow(run.id).fetchHistory()).includes("UpdateAccepted"),
  );
  await busy.release();
  await attached;
  expect((await held(run)).summary).toBe("bash: echo one");
  await run.hold([], { by: "watcher" });
  await run.approve();
  expect((await run.result()).status).toBe("unchanged");
});

test.concurrent("a steer can interrupt a running command, whose changes are dropped", async () => {
  const busy = hold();
  const { run } = await start({ turns: [plan(), bash(`touch half; ${busy.command}`), wrapUp] });
  await busy.reached();
  expect((await cli(["steer", run.id, "Stop that.", "--interrupt"])).exitCode).toBe(0);
  await busy.gone();
  expect((await run.result()).status).toBe("self_checked");
  expect(await shell(run, "ls")).toBe("done\n");
  expect((await stepsOf(run)).find(({ kind }) => kind === "steer")).toMatchObject({ intent: { text: "Stop that." } });
});

test.concurrent("a command that is cut short after it reached outside is unknown, and is not run again", async () => {
  const [server, busy] = [await counter(), hold()];
  const { run } = await start({
    grants: server.grants,
    turns: [plan(), bash(`${server.post("once")}; ${busy.command}`), wrapUp],
  });
  await busy.reached();
  await run.steer("Move on.", { interrupt: true });
  await run.result().finally(server.stop);
  expect(server.posts).toEqual(["/once"]);
  expect((await answersOf(run))[1]).toMatch(/outcome is unknown/);
});

test.concurrent(
  "plain signals from Temporal's own CLI are steps, and malformed ones are recorded and ignored",
  async () => {
    const { run } = await start({
      approve: ["bash"],
      turns: [bash("echo 1"), bash("echo 2"), bash("echo 3"), finish()],
    });
    const stack = (await cliJson(["status"])).temporal;
    const signal = async (name: string, becomes: string, ...input: string[]) => {
      const count = async () => (await kindsOf(run)).filter((kind) => kind === becomes).length;
      const before = await count();
      await execa(stack.cli, [
        "workflow",
        "signal",
        "-w",
        run.id,
        "--name",
        name,
        "--address",
        stack.address,
        ...input,
      ]);
      await eventually(async () => (await count()) > before);
    };
    const settled = () =>
      eventually(
        async () =>
          JSON.stringify(await temporal.workflow(run.id).describe()).includes('"pendingActivities"') === false,
      );
    const first = await held(run);
    await signal("revert", "ignored", "--input", '"soon"');
    await signal("revert", "ignored", "--input", "999");
    await signal("steer", "ignored", "--input", "AAE=", "--input-base64", "--input-meta", "encoding=binary/unheard-of");
    await signal("shout", "ignored");
    expect((await run.info()).pending?.id).toBe(first.id);

    await signal("approve", "approve");
    const second = await held(run, first);
    await settled();
    await signal("deny", "deny", "--input", '"Too loud."');
    await held(run, second);
    await signal("pause", "pause");
    await signal("steer", "steer", "--input", '"Wrap up."');
    await signal("approve", "ignored");
    await signal("revert", "revert", "--input", "1");
    await signal("resume", "resume");
    await signal("cancel", "cancel");
    expect((await run.result()).status).toBe("cancelled");
    expect(await answersOf(run)).toEqual([expect.stringContaining("1"), expect.stringContaining("Too loud.")]);
  },
);

test.concurrent("the feed of events gives each step once, across runs, and goes on from a cursor", async () => {
  const sdk = await drover();
  const firstEvent = sdk.events().next();
  await eventually(async () => Promise.race([firstEvent, start({ turns: [finish()] }).then(() => undefined)]));
  let { cursor } = (await firstEvent).value;
  const runs = await Promise.all([1, 2, 3].map(() => start({ approve: ["bash"], turns: [bash("true"), finish()] })));
  const seen = new Map(runs.map(({ run }) => [run.id, []]));
  // A new reader for every few events, as if a chat bot were restarted again and again.
  for (let ended = 0; ended < runs.length;) {
    let count = 0;
    for await (const event of sdk.events({ after: cursor })) {
      cursor = event.cursor;
      if (!seen.has(event.run)) continue;
      seen.get(event.run).push(event.step.seq);
      if (event.pending) await (await sdk.get(event.run)).approve({ intent: event.pending.id, by: "chat" });
      if (event.status === "unchanged") ended++;
      if (++count === 3 || ended === runs.length) break;
    }
  }
  for (const { run } of runs) expect(seen.get(run.id)).toEqual((await stepsOf(run)).map(({ seq }) => seq));
});

test.concurrent("an attached terminal asks its user", async () => {
  const model = script([bash("echo first"), bash("echo second"), finish()]);
  const terminal = `
import os, pty, sys
answers, seen = [b"y\\n", b"n not now\\n"], b""
pid, fd = pty.fork()
if pid == 0: os.execv(sys.argv[1], sys.argv[1:])
try:
    while chunk := os.read(fd, 4096):
        seen += chunk
        if seen.count(b"Approve?") > 2 - len(answers) and answers: os.write(fd, answers.pop(0))
except OSError: pass
sys.stdout.buffer.write(seen)`;
  const argv = [process.execPath, CLI, "run", "Go.", "--model", model, "--approve", "bash"];
  const { stdout } = await execa("python3", ["-c", terminal, ...argv], {
    cwd: scratch(),
    env: { ...sharedEnv, NO_COLOR: "1" },
    timeout: 90_000,
  });
  expect(stdout).toMatch(/command: .*echo first[^]*approved[^]*echo second[^]*denied.*not now[^]*unchanged/);
});

test("a denied effect never runs, and an approved one runs once, with the worker killed all around the hold", async () => {
  const env = { DROVER_HOME: join(scratch(), "home") };
  const server = await counter();
  const json = (...args: string[]) => cliJson(args, { env });
  const sdk = await (await import("../../client/index.ts")).connect({ env: { ...sharedEnv, ...env } });
  const kill = async () =>
    process.kill(await eventually(async () => (await json("status")).workers[0]?.pid), "SIGKILL");
  try {
    const turns = (busy: string, name: string) => [plan(), bash(`${busy}; ${server.post(name)}`), wrapUp];
    const begin = (name: string, busy = "true") =>
      sdk.start(
        { prompt: name, model: script(turns(busy, name)), grants: server.grants, approve: ["irreversible"] },
        { workspace: scratch() },
      );
    // One kill meets each run at another point: before its hold, in it, with its denial under way, and after that.
    const busy = hold();
    const [before, during, answering, after, approved] = await Promise.all([
      begin("before", busy.command),
      ...["during", "answering", "after", "approved"].map((name) => begin(name)),
    ]);
    await Promise.all([busy.reached(), ...[during, answering, after, approved].map((run) => held(run))]);
    await after.pause();
    await after.deny();
    const [firstTry] = busy.pids();
    const { workers } = await json("status");
    process.kill(workers[0].pid, "SIGSTOP");
    const denial = answering.deny();
    await kill();
    await eventually(() => !busy.pids().includes(firstTry));
    await busy.release();
    await denial;
    await after.resume();
    for (const run of [before, during]) await held(run).then(() => run.deny());
    const { id: intent } = await held(approved);
    const answers = await Promise.allSettled([approved.approve({ intent }), approved.approve({ intent })]);

    for (const run of [before, during, answering, after, approved])
      expect((await run.result()).status).toBe("self_checked");
    expect(answers.map(({ status }) => status).sort()).toEqual(["fulfilled", "rejected"]);
    expect(server.posts).toEqual(["/approved"]);
  } finally {
    server.stop();
    await sdk.close();
    await cli(["down"], { env });
  }
});

test.concurrent("the command that answers a hold names a run with a chosen id in full", async () => {
  const id = `ticket-${randomUUID()}`;
  const task = { prompt: "Wait.", model: script([bash("true")]), approve: ["bash"] };
  const run = await (await drover()).start(task, { id, workspace: scratch() });
  const waiting = cli(["wait", id]);
  let printed = "";
  waiting.stderr.on("data", (chunk) => (printed += chunk));
  await eventually(() => printed.includes("drover deny"));
  await run.cancel();
  expect((await waiting).stderr).toContain(`drover approve ${id} --intent`);
});
