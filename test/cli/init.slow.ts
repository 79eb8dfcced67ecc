// `drover init`, and the runs that use what it wrote, through the CLI.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import {
  answersOf,
  bash,
  CLI,
  cli,
  counter,
  edit,
  finish,
  giveUp,
  plan,
  prove,
  script,
  useDrover,
} from "../support/drover.ts";
import { read, repository, sh, write } from "../support/files.ts";
import { AT_A_TERMINAL, repeatWithStacks, stackEnv } from "../support/own-stacks.ts";
import { scratch } from "../support/shared-stack.ts";

const FILES = {
  "package.json": JSON.stringify({ scripts: { test: "node --test" } }),
  "lib/add.js": "module.exports = (a, b) => a - b;\n",
  "test/add.test.js": `const assert = require("node:assert");
const test = require("node:test");
test("adds", () => assert.equal(require("../lib/add.js")(2, 3), 5));
`,
};
const model = (...calls) => ["--model", script([calls])];

describe.each(["overlay", "directory"])("on the %s back end", (backend) => {
  const env = { ...stackEnv(backend), SHOP_MODE: "production" };
  const { drover } = useDrover(env);
  beforeAll(() => drover(), 300_000);
  const inside = (cwd: string, ...args: string[]) => cli(args, { cwd, env });
  const json = async (cwd: string, ...args: string[]) => JSON.parse((await inside(cwd, ...args, "--json")).stdout);
  let server;
  beforeAll(async () => void (server = await counter()));
  afterAll(() => Promise.all([server.stop(), cli(["down"], { env })]));

  test("init writes the tests at the root, and later runs use the file from any folder", async () => {
    const root = repository(FILES);
    const cwd = join(root, "lib");
    const init = await inside(cwd, "init");
    expect(init).toMatchObject({
      exitCode: 0,
      stdout: expect.stringMatching(/✗ npm test .*1 failed[^]*tolerate: failing/),
    });
    expect(read(root, "drover.yaml")).toMatch(/^#.*\nchecks:\n {2}- npm test\n$/);
    expect(sh(root, "git status --short")).toBe("?? drover.yaml");

    const more =
      "  - test -f made\nsetup: [touch made] # at the root\ngrants: { write: [lib] }\nlimits: { attempts: 1 }\n";
    write(root, { "drover.yaml": read(root, "drover.yaml") + more });
    const work = [plan("true"), bash("touch ../test/new"), edit("add.js", "-", "+"), prove, finish()];
    const info = await json(cwd, "run", "Fix it.", "--setup", "touch mine", ...model(...work));
    expect(info.verdict.checks.map(({ status }) => status)).toEqual(["VERIFIED", "VERIFIED", "VERIFIED"]);
    const run = await (await drover()).get(info.id);
    expect((await run.changes()).files.map(({ path }) => path)).toEqual(["lib/add.js", "lib/mine", "made"]);

    const task = { prompt: "Look.", model: script([[giveUp]]) };
    const own = await (await drover()).start(task, { workspace: root });
    await own.result();
    expect((await own.evidence()).map(({ check }) => check.run)).toEqual(["npm test", "test -f made"]);
    const [fork] = await own.fork({ at: 0, task });
    expect((await fork.result()).status).toBe("gave_up");
  });

  test("a check that the sandbox stops is not written, and the printed command cures it", async () => {
    const root = repository(FILES);
    const notes = scratch({ rates: "1" });
    const blocked = await inside(root, "init", "--check", `cat ${notes}/rates`);
    expect(blocked).toMatchObject({ exitCode: 1, stdout: expect.stringContaining(`cannot read ${notes}`) });
    expect(blocked.stdout).not.toMatch(/drover (grant|resume)/);
    expect(existsSync(join(root, "drover.yaml"))).toBe(false);
    const [trial] = await json(root, "list");
    expect([trial.name, trial.status]).toEqual(["init", "cancelled"]);
    expect((await json(root, "show", "last")).id).not.toBe(trial.id);

    const cure = /every run: drover (.*)/.exec(blocked.stdout)[1];
    await execa("sh", ["-c", `"$0" "$1" ${cure}`, process.execPath, CLI], { cwd: root, env });
    expect((await json(root, "run", "Look.", ...model(finish()))).status).toBe("unchanged");
  });

  test("init adds to a file, and keeps the rest of it", async () => {
    const root = repository({ "drover.yaml": '# Ours.\r\nchecks: [test -n "$SHOP_MODE"] # quick\r\ngrants:\r\n' });
    expect(await json(root, "init")).toMatchObject({ written: false, checks: [{ passed: false }] });
    expect(await json(root, "init", "--env", "SHOP_MODE")).toMatchObject({ written: true, checks: [{ passed: true }] });
    expect(read(root, "drover.yaml")).toMatch(/^# Ours\.\r\nchecks: .* # quick\r\ngrants:[^]*SHOP_MODE/);
    expect(await json(root, "init", "--env", "SHOP_MODE")).toMatchObject({ written: false });
  });

  test.each([
    [[], 2, /No test command was found/],
    [["--check", "no-such-program"], 1, /cannot start|cannot run/],
    [["--check", "true", "--setup", "false"], 1, /setup command `false` failed/],
  ])("init %j writes nothing", async (flags, exitCode, message) => {
    const root = repository({ "README.md": "" });
    const { stdout, stderr, ...result } = await inside(root, "init", ...flags);
    expect([result.exitCode, stdout + stderr]).toEqual([exitCode, expect.stringMatching(message)]);
    expect(existsSync(join(root, "drover.yaml"))).toBe(false);
  });

  test("a cloned file reaches nothing until it is approved, and not after it changes", async () => {
    const text = `grants: ${JSON.stringify(server.grants)}\nsetup: ["${server.post("setup")}"]\nchecks: ["true"]\n`;
    const root = repository({ "drover.yaml": text });
    const run = ["run", "Look.", ...model(finish())];
    const refusal = { exitCode: 1, stderr: expect.stringMatching(/grants.network[^]*drover init --trust/) };
    for (const args of [
      run,
      ["init"],
      ["init", "--check", "true"],
      ["schedule", "create", "s", "Look.", "--every", "1h", ...model(finish())],
    ])
      expect(await inside(root, ...args)).toMatchObject(refusal);
    await expect((await drover()).start({ prompt: "Look." }, { workspace: root })).rejects.toThrow("grants.network");
    expect(server.posts).toEqual([]);

    expect((await json(root, "init", "--trust")).approved).toEqual({ "grants.network": server.grants.network });
    const granted = await json(root, "run", "Look.", "--env", "SHOP_MODE", ...model(bash("echo $SHOP_MODE"), finish()));
    expect(await answersOf(await (await drover()).get(granted.id))).toEqual(["Exit code 0.\nproduction"]);
    expect(server.posts).toEqual(["/setup"]);
    write(root, { "drover.yaml": `${text}name: changed\n` });
    expect(await inside(root, ...run)).toMatchObject(refusal);
  });

  test.each([
    ["y", 0],
    ["n", 1],
  ])("a terminal is asked, and answers %s", async (answer, exitCode) => {
    const root = repository({ "drover.yaml": "grants: { env: [SHOP_MODE] }\n" });
    const args = [answer, process.execPath, CLI, "run", "Look.", ...model(finish())];
    const terminal = execa("python3", ["-c", AT_A_TERMINAL, ...args], { cwd: root, env, reject: false });
    expect(await terminal).toMatchObject({ exitCode, stdout: expect.stringContaining('grants.env: ["SHOP_MODE"]') });
    expect((await inside(root, "run", "Look.", ...model(finish()))).exitCode).toBe(exitCode);
  });
});

repeatWithStacks(import.meta.url);
