// A command ends with one message and a true exit code, whatever goes wrong around it.
import { join } from "node:path";
import { execa } from "execa";
import { CLI, giveUp, plan, script, useDrover, wrapUp, write } from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const { play } = useDrover();
let id: string;
beforeAll(async () => {
  ({ id } = (await play({ turns: [[plan(), write("large", "line\n".repeat(30_000))], wrapUp] })).run);
});

/** A line of bash in which `drover` is the built CLI. */
async function inShell(line: string, env = {}) {
  const source = `set -o pipefail; drover() { "${process.execPath}" $PRELOAD "${CLI}" "$@"; }; ${line}`;
  const result = await execa("bash", ["-c", source], { cwd: scratch(), env: { ...sharedEnv, ...env }, reject: false });
  expect(result.stderr).not.toMatch(/^\s+at /m);
  return result;
}

test.concurrent.each([
  ["diff RUN >/dev/full", 1, /output could not be written.*ENOSPC/],
  ["log RUN >/dev/full", 1, /output could not be written/],
  ["diff RUN | true", 0, /^$/],
  ["exec RUN -- yes | head -1", 141, /^$/],
  ["wait RUN >/dev/full 2>&1", 0, /^$/],
  ["checkout RUN copy >/dev/full && test -f copy/large", 0, /output could not be written/],
])("drover %s exits with %i", async (line, exitCode, message) => {
  const stderr = expect.stringMatching(message);
  expect(await inShell(`drover ${line.replace("RUN", id)}`)).toMatchObject({ exitCode, stderr });
});

test.concurrent("a patch that the disk takes only a part of is a failure", async () => {
  const { exitCode, stderr } = await inShell(`ulimit -f 8; drover export ${id} --patch >patch`);
  expect([exitCode, stderr]).toEqual([1, expect.stringMatching(/output could not be written/)]);
});

test.concurrent("a run that does not pass exits with 1 though its reader has left", async () => {
  expect((await inShell(`drover run "Do it." --model ${script([giveUp])} | true`)).exitCode).toBe(1);
});

test.concurrent("in a deleted folder, reading works and a run is refused", async () => {
  const run = `drover run "Do it." --model ${script([giveUp])}`;
  const { stdout, stderr } = await inShell(`rmdir "$PWD"; drover show ${id} && drover up && ${run}`);
  expect(stdout).toMatch(/^self_checked[^]*The stack is up/);
  expect(stderr).toMatch(/^drover: .*(has been deleted|does not exist)/m);
});

test.concurrent("a promise that nobody awaits fails the command with one line", async () => {
  const source = `process.once("beforeExit", () => Promise.reject(new TypeError("stray")));`;
  const PRELOAD = `--require ${join(scratch({ "stray.cjs": source }), "stray.cjs")}`;
  const { exitCode, stderr } = await inShell("drover --version", { PRELOAD });
  expect([exitCode, stderr]).toEqual([1, "drover: stray. DROVER_LOG_LEVEL=debug shows where this happened."]);
});

test.concurrent("a home that cannot be read is named", async () => {
  const { exitCode, stderr } = await inShell("ln -s loop loop; DROVER_HOME=$PWD/loop drover list");
  expect([exitCode, stderr]).toEqual([expect.any(Number), expect.stringMatching(/^drover: .*\/loop.*$/)]);
  expect(exitCode).not.toBe(0);
});
