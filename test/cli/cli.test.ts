import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { bash, cli, cliJson, finish, giveUp, hold, plan, script, useDrover, wrapUp, write } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";

const { drover, play } = useDrover();
const FIX = [[plan(), write("a.txt", "new\n")], wrapUp];
const fixed = (task = {}) => play({ files: { "a.txt": "old\n" }, checks: ["test -f done"], turns: FIX, ...task });

async function succeeds(args, options) {
  const { exitCode, stdout, stderr } = await cli(args, options);
  expect({ exitCode, stderr: exitCode && stderr }).toEqual({ exitCode: 0, stderr: 0 });
  return stdout;
}

test("run shows the steps, the verdict and what to type next; then diff, apply and undo", async () => {
  const cwd = scratch({ "a.txt": "old\n", ".env": "TOKEN=1" });
  const content = () => readFileSync(join(cwd, "a.txt"), "utf8");
  const output = await succeeds(["run", "Fix it.", "--model", script(FIX), "--check", "test -f done"], { cwd });
  for (const part of [
    /sandbox.*\.env/,
    /write_file: a\.txt/,
    /^verified/m,
    /M a\.txt {2}\+1 -1/,
    /tokens/,
    /http:\S+\/workflows\//,
  ]) {
    expect(output).toMatch(part);
  }
  const [, id] = /drover apply (\w+)/.exec(output);
  expect(await succeeds(["diff", id])).toContain("-old\n+new");
  expect(await succeeds(["apply", id, "--dry-run"])).toMatch(/would change 2 files/);
  expect(content()).toBe("old\n");
  await succeeds(["apply", id]);
  expect(content()).toBe("new\n");
  await succeeds(["apply", id, "--undo"]);
  expect(content()).toBe("old\n");

  writeFileSync(join(cwd, "a.txt"), "mine\n");
  expect(await cli(["apply", id])).toMatchObject({ exitCode: 1, stdout: expect.stringMatching(/conflict a\.txt/) });
  expect([content(), existsSync(join(cwd, "done"))]).toEqual(["mine\n", false]);
});

test("with --json, standard output is one document, also for a run that does not pass", async () => {
  const task = {
    prompt: "Fix it.",
    model: script([finish()]),
    checks: ["false"],
    limits: { attempts: 1 },
    input: { type: "number" },
  };
  const cwd = scratch({ "task.json": JSON.stringify(task) });
  const { exitCode, stdout } = await cli(["run", "--task", "task.json", "--input", "7", "--json"], { cwd });
  const run = JSON.parse(stdout);
  expect([exitCode, run.status, run.verdict.passed]).toEqual([1, "rejected", false]);
  expect(await cliJson(["show", run.id])).toEqual(run);
  expect(await cliJson(["list"])).toContainEqual(run);
  const steps = await cliJson(["log", run.id]);
  expect([steps.length, steps[0].intent.input]).toEqual([run.head + 1, 7]);
  const refusal = await cli(["apply", run.id, "--json"]);
  expect([refusal.exitCode, JSON.parse(refusal.stdout)]).toEqual([1, { error: expect.stringContaining("--force") }]);
});

test("exec, checkout and export give a step's files", async () => {
  const workspace = scratch({ "a.txt": "old\n" });
  const git = async (...args) => (await execa("git", args, { cwd: workspace })).stdout;
  await git("init", "-q");
  await git("config", "user.name", "Test");
  await git("config", "user.email", "test@example.com");
  await git("add", ".");
  await git("commit", "-qm", "first");
  const { run } = await fixed({ workspace });
  const executed = await cli([
    "exec",
    `${run.id}@0`,
    "--",
    "sh",
    "-c",
    'cat a.txt; rm a.txt; echo "$0" >&2; exit 7',
    "--json",
  ]);
  expect(executed).toMatchObject({ exitCode: 7, stdout: "old", stderr: "--json" });

  const copy = join(scratch(), "copy");
  await succeeds(["checkout", `${run.id}@0`, copy]);
  expect(readFileSync(join(copy, "a.txt"), "utf8")).toBe("old\n");
  await execa("git", ["apply"], { cwd: copy, input: `${await succeeds(["export", run.id, "--patch"])}\n` });
  expect(readFileSync(join(copy, "a.txt"), "utf8")).toBe("new\n");
  await succeeds(["export", run.id, "--branch", "fix"]);
  expect(await git("show", "fix")).toMatch(/verified.*\+new/s);
  expect(await git("status", "--short")).toBe("");
});

test("fork, revert, resume, continue and replay, and the tree in list and log", async () => {
  const { run } = await fixed({ turns: [...FIX, finish("Nothing more.")] });
  const forks = await cliJson(["fork", `${run.id}@3`, "-n", "2"]);
  expect(forks).toMatchObject(Array(2).fill({ status: "verified", parent: { run: run.id, seq: 3 } }));
  const [grandchild] = await (await (await drover()).get(forks[0].id)).fork({ at: 5 });
  for (const args of [
    ["list", "--limit", "9999"],
    ["log", run.id],
  ]) {
    const output = await succeeds(args);
    expect(output).toMatch(new RegExp(`^${run.id}.*\\n├─@3 `, "m"));
    expect(output).toMatch(new RegExp(`─@3 ${forks[0].id}.*\\n[│ ] {2}└─@5 ${grandchild.id}`));
  }
  expect(await succeeds(["revert", `${run.id}@3`])).toMatch(/paused/);
  await succeeds(["resume", run.id, "--limit", "steps=1_000"]);
  expect(await succeeds(["wait", run.id])).toMatch(/^verified/m);
  expect(await succeeds(["continue", run.id, "Anything else?"])).toMatch(/^unchanged.*Nothing more\./ms);
  expect(await succeeds(["replay", run.id])).toMatch(/same hashes/);
});

test("Ctrl-C detaches, and the run goes on until it is cancelled", async () => {
  const held = hold();
  const watching = cli(["run", "Wait.", "--model", script([bash(held.command), giveUp])]);
  await held.reached();
  watching.kill("SIGINT");
  const { exitCode, stderr } = await watching;
  expect(exitCode).toBe(130);
  const [, id] = /drover cancel (\w+)/.exec(stderr);
  expect(held.pids()).toHaveLength(1);
  const following = cli(["log", id, "--follow"]);
  await succeeds(["cancel", id]);
  expect((await following).stdout).toMatch(/cancel$/);
  await held.gone();
});

test("a detached run can be paused", async () => {
  const turns = [Array(500).fill(bash("sleep 0.1"))];
  const { id } = await cliJson(["run", "Wait.", "--model", script(turns), "--detach"]);
  expect((await cli(["pause", id])).exitCode).toBe(0);
  expect((await cliJson(["wait", id])).status).toBe("paused");
  await (await (await drover()).get(id)).cancel();
});

test("escape codes in an agent's words, commands and file names stay text", async () => {
  const codes = "\u001b]0;title\u0007\u009b2J\r\u202e";
  const turns = [
    [plan(), bash(`echo '${codes}'`), write(`f${codes}`, ""), ...wrapUp.slice(0, -1), finish(`a${codes}\r\nb`)],
  ];
  const { run } = await play({ prompt: `Fix ${codes}`, turns });
  for (const args of [["show"], ["log", "--full"], ["apply"], ["show", "--json"]]) {
    const output = await succeeds([...args, run.id]);
    expect(output).toContain("title");
    expect(output).not.toMatch(/[^\P{Cc}\n]|\p{Bidi_Control}/u);
  }
  expect((await cliJson(["show", run.id])).summary).toBe(`a${codes}\r\nb`);
});

test("up, status and doctor describe the stack", async () => {
  const status = await cliJson(["up"]);
  expect(status).toMatchObject({ running: true, workers: [{ pid: expect.any(Number) }] });
  expect(await succeeds(["status"])).toContain(status.temporal.ui);
  expect(await succeeds(["doctor"])).toMatch(/Model: .*ANTHROPIC_API_KEY/);
});

test.concurrent.each([
  [["run"], /Say what to do/],
  [["run", "x"], /no model.*ANTHROPIC_API_KEY/],
  [["run", "x", "--model", "gpt-5"], /not a model name/],
  [["run", "x", "--model", "openai:gpt-5"], /Set OPENAI_API_KEY/],
  [["run", "x", "--model", script([giveUp]), "--workspace", "nowhere"], /nowhere/],
  [["run", "x", "--input", "text"], /--input is not JSON/],
  [["run", "--task", "typo.yaml"], /typo\.yaml.*did you mean "prompt"/s],
  [["show", "no-such-run"], /no-such-run.*drover list/],
  [["diff", "last@two"], /RUN@N/],
  [["resume", "last", "--limit", "step=1"], /did you mean "steps"/],
  [["aply"], /Did you mean apply/],
])("%j gets one message and exit code 2", async (args, message) => {
  const { exitCode, stdout, stderr } = await cli(args, { cwd: scratch({ "typo.yaml": "promt: x" }) });
  expect({ exitCode, stdout }).toEqual({ exitCode: 2, stdout: "" });
  expect(stderr).toMatch(message);
  expect(stderr).not.toMatch(/^\s+at /m);
});
