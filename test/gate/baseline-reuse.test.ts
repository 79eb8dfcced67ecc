import { randomUUID } from "node:crypto";
import { chmodSync, closeSync, constants, openSync, readSync, utimesSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { connect } from "../../client/index.ts";
import { cli, cliJson, counter, finish, giveUp, plan, script, shell, useDrover, write } from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const { drover, play } = useDrover();

/** A project whose check counts its runs, and exits with the next of these codes whatever the files are. */
async function project({ files = { "a.txt": "a\n" }, codes = [0], before = "true" } = {}) {
  const outside = scratch();
  chmodSync(outside, 0o755);
  await execa("mkfifo", ["-m", "666", join(outside, "codes")]);
  const pipe = openSync(join(outside, "codes"), constants.O_RDWR | constants.O_NONBLOCK);
  const total = 20;
  writeSync(pipe, Array.from({ length: total }, (_, index) => `${codes[index] ?? 0}\n`).join(""));
  const workspace = scratch(files);
  const check = `${before} && read code < ${outside}/codes && (exit $code)`;
  return {
    workspace,
    outside,
    check,
    async start(task = {}) {
      const played = await play({ workspace, checks: [check], grants: { read: [outside] }, turns: [giveUp], ...task });
      return { ...played, reusedFrom: played.steps.find(({ kind }) => kind === "baseline").outcome.reusedFrom };
    },
    /** Call it once, at the end. */
    runs: () => total - readSync(pipe, Buffer.alloc(100)) / 2,
    [Symbol.dispose]: () => closeSync(pipe),
  };
}

test.concurrent("a second run on the same files reuses the baseline with its caches, and says so", async () => {
  const files = { ".gitignore": ".cache\n", "a.txt": "a\n" };
  using subject = await project({ files, before: "mkdir -p .cache && echo warm > .cache/built" });
  const first = await subject.start();
  utimesSync(join(subject.workspace, "a.txt"), 1, 1);
  const second = await subject.start({ prompt: "Another task.", turns: [finish()] });
  expect([first.reusedFrom, second.reusedFrom]).toEqual([undefined, first.run.id]);
  expect([second.info.status, subject.runs()]).toEqual(["unchanged", 1]);
  expect(await shell(second.run, "cat .cache/built")).toBe("warm\n");
  expect((await cli(["log", second.run.id])).stdout).toContain("baseline reused from run ");
});

test.concurrent("other files, limits or granted files each need a baseline of their own", async () => {
  using subject = await project();
  await subject.start();
  writeFileSync(join(subject.workspace, "a.txt"), "b\n");
  await subject.start();
  await subject.start({ limits: { memory: "1GB" } });
  writeFileSync(join(subject.outside, "fixture"), "");
  await subject.start();
  expect(subject.runs()).toBe(4);
});

test.concurrent("so do another value of a granted variable, and another program on PATH", async () => {
  using subject = await project();
  const bin = scratch({ tool: "1" });
  const start = async (MODE: string) => {
    await using client = await connect({ env: { ...sharedEnv, MODE, PATH: `${bin}:${process.env.PATH}` } });
    const grants = { read: [subject.outside], env: ["MODE"] };
    const task = { prompt: "Look.", model: script([giveUp]), checks: [subject.check], grants };
    await (await client.start(task, { workspace: subject.workspace })).result();
  };
  for (const mode of ["one", "one", "two"]) await start(mode);
  writeFileSync(join(bin, "tool"), "2");
  await start("two");
  expect(subject.runs()).toBe(3);
});

test.concurrent("a failure is run again, so that a cause mended elsewhere verifies nothing", async () => {
  using subject = await project({ codes: [1] });
  await subject.start();
  const { info, reusedFrom } = await subject.start({ turns: [[plan(subject.check), write("b.txt", ""), finish()]] });
  expect(reusedFrom).toBeUndefined();
  expect(info.verdict.checks[0].atStart).toBe("passed");
  expect(info.status).not.toBe("verified");
});

test.concurrent("a pass that took a retry is not reused", async () => {
  using subject = await project({ codes: [1] });
  const checks = [{ type: "command", run: subject.check, retries: 1 }];
  await subject.start({ checks });
  await subject.start({ checks });
  expect(subject.runs()).toBe(3);
});

test.concurrent("a check that reached a server is not reused", async () => {
  const server = await counter();
  const task = { workspace: scratch(), checks: [server.post("check")], grants: server.grants, turns: [giveUp] };
  await play(task);
  await play(task);
  server.stop();
  expect(server.posts).toHaveLength(2);
});

test.concurrent("nothing is reused from a run that has met a sensitive value", async () => {
  using subject = await project();
  const scope = randomUUID();
  const state = await (await drover()).state(scope);
  await state.define({ fields: { card: { sensitive: true } } });
  await state.set("card", "4111-1111-2222");
  await subject.start({ state: { scope }, turns: [{ tool: "state_get", args: { key: "card" } }, giveUp] });
  await subject.start();
  expect(subject.runs()).toBe(2);
});

test.concurrent("a label asks for a fresh baseline, whose failure ends the reuse of the old one", async () => {
  using subject = await project({ codes: [0, 1] });
  await subject.start();
  const flags = ["--check", subject.check, "--read", subject.outside, "--label", "drover/baseline=fresh"];
  await cli(["run", "Look.", "--model", script([giveUp]), ...flags], { cwd: subject.workspace });
  await subject.start();
  expect(subject.runs()).toBe(3);
});

test.concurrent("two checks of different work share the baseline of their base", async () => {
  using subject = await project();
  const git = (...args: string[]) =>
    execa("git", ["-c", "user.name=A", "-c", "user.email=a@example.com", ...args], { cwd: subject.workspace });
  await git("init");
  await git("add", ".");
  await git("commit", "-m", "Base");
  await git("tag", "base");
  for (const work of ["b\n", "c\n"]) {
    writeFileSync(join(subject.workspace, "a.txt"), work);
    await git("commit", "-am", work);
    const flags = ["--base", "base", "--check", subject.check, "--read", subject.outside];
    expect((await cliJson(["check", ...flags], { cwd: subject.workspace })).verdict.checks[0].atStart).toBe("passed");
  }
  expect(subject.runs()).toBe(3);
});
