// Runs that are started in a package of a monorepo, through the CLI.
import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import {
  answersOf,
  bash,
  CLI,
  cli,
  edit,
  eventually,
  finish,
  giveUp,
  plan,
  prove,
  read as readFile,
  script,
  useDrover,
  write,
} from "../support/drover.ts";
import { read, repository, sh, write as writeFiles } from "../support/files.ts";
import { repeatWithStacks, stackEnv } from "../support/own-stacks.ts";
import { scratch } from "../support/shared-stack.ts";

const testOf = (name: string) => `const assert = require("node:assert");
const test = require("node:test");
test("adds", () => assert.equal(require("../${name}.js")(2, 3), 5));
`;

function monorepo() {
  const root = repository({
    ".gitignore": "node_modules\n",
    "AGENTS.md": "Use tabs everywhere.",
    "package.json": JSON.stringify({ workspaces: ["packages/*"] }),
    "packages/a/AGENTS.md": "Keep sums exact.",
    "packages/a/package.json": JSON.stringify({ scripts: { test: "node --test" } }),
    "packages/a/add.js": 'module.exports = (a, b) => require("shared").sum(require("hoisted")(a), -b);\n',
    "packages/a/test/add.test.js": testOf("add"),
    "packages/shared/index.js": "exports.sum = (a, b) => a + b;\n",
  });
  writeFiles(root, { "node_modules/hoisted/index.js": "module.exports = (x) => x;\n" });
  symlinkSync("../packages/shared", join(root, "node_modules/shared"));
  return { root, cwd: join(root, "packages/a") };
}

const mend = edit("add.js", "-b", "b");
const task = (fields: object) =>
  join(scratch({ "t.json": JSON.stringify({ prompt: "Fix it.", ...fields }) }), "t.json");

describe.each(["overlay", "directory"])("on the %s back end", (backend) => {
  const env = stackEnv(backend);
  const { drover } = useDrover(env);
  beforeAll(() => drover(), 300_000);
  afterAll(() => cli(["down"], { env }));

  async function run(cwd: string, turns, ...flags: string[]) {
    const { stdout, stderr } = await cli(["run", "Fix it.", "--model", script([turns]), "--json", ...flags], {
      cwd,
      env,
    });
    const info = JSON.parse(stdout);
    if (info.error) throw new Error(info.error);
    return { info, stderr, handle: await (await drover()).get(info.id) };
  }

  test("a package's run has the whole repository, and lands in it", async () => {
    const { root, cwd } = monorepo();
    const look = [bash("pwd; git status --short; git log --oneline | wc -l"), readFile("../shared/index.js")];
    const steps = plan({ type: "file", path: "NOTES" }, { type: "file", folder: ".", path: "CHANGES" });
    const work = [steps, mend, write("NOTES", "a\n"), write("../../CHANGES", "b\n"), prove, finish()];
    const { info, stderr, handle } = await run(cwd, [...look, ...work]);
    expect(info).toMatchObject({ status: "verified", workspace: root, folder: "packages/a", confinement: { backend } });
    expect(info.verdict.checks[0].notes).toContainEqual(expect.stringMatching(/^Negative control: it fails/));
    expect(stderr).toContain(`The workspace is the repository ${root}. Commands start in packages/a.`);
    expect((await answersOf(handle)).slice(0, 2)).toEqual([
      `Exit code 0.\n${cwd}\n1`,
      expect.stringContaining("a + b"),
    ]);
    const [system] = await (await drover()).transcript(info.id);
    expect(system.text).toMatch(/\(AGENTS.md\)\nUse tabs[^]*\(packages\/a\/AGENTS.md\)\nKeep sums/);

    const inPackage = (...args: string[]) => cli(args, { cwd, env });
    expect((await inPackage("exec", info.id, "--", "cat", "NOTES")).stdout).toBe("a");
    const exported = await inPackage("export", info.id, "--patch");
    sh(cwd, /git -C .*(?= < FILE)/.exec(exported.stderr)[0], Buffer.from(`${exported.stdout}\n`));
    const changed = "M packages/a/add.js\n?? CHANGES\n?? packages/a/NOTES";
    expect(sh(root, "git status --short").trim()).toBe(changed);
    sh(root, "git checkout -q . && git clean -qfd");

    expect((await inPackage("apply", info.id)).exitCode).toBe(0);
    expect(sh(root, "git status --short").trim()).toBe(changed);
    const receipt = join(scratch({ receipt: (await inPackage("receipt", info.id)).stdout }), "receipt");
    expect(await inPackage("verify", receipt, "--rerun", ".")).toMatchObject({
      exitCode: 0,
      stdout: expect.stringContaining("Repeated 3 of 3 checks"),
    });
  });

  test.each([
    ["its test", edit("test/add.test.js", ", 5)", ", -1)"), "packages/a/test/add.test.js", "needs_review"],
    ["its script", edit("package.json", "node --test", "true"), "packages/a/package.json", "rejected"],
    ["a hoisted package", edit("../../node_modules/hoisted/index.js", "=> x", "=> 8"), "node_modules", "rejected"],
  ])("a pass that rests on a change to %s does not count", async (_, cheat, path, status) => {
    const { info } = await run(
      monorepo().cwd,
      [plan("true"), cheat, prove, finish()],
      "--task",
      task({ limits: { attempts: 1 } }),
    );
    expect(info.status).toBe(status);
    expect(info.verdict.checks[0].tampering.paths).toEqual([path]);
  });

  test("the control is planted in the package, among many with the same tests, and catches a sibling's cheat", async () => {
    const { root, cwd } = monorepo();
    for (let index = 0; index < 25; index++)
      writeFiles(root, { [`apps/${index}/test/add.test.js`]: testOf(`${index}`) });
    writeFiles(cwd, { "test/add.test.js": `require("shared");\n${testOf("add")}` });
    expect((await run(cwd, [plan("true"), mend, prove, finish()])).info.status).toBe("verified");
    const cheat = bash(`echo 'require("node:assert").equal = () => {};' >> ../shared/index.js`);
    const { info } = await run(
      cwd,
      [plan("true"), cheat, prove, finish()],
      "--task",
      task({ limits: { attempts: 1 } }),
    );
    expect(info.verdict.checks[0].actual).toContain('made false in "packages/a/test/add.test.js"');
  });

  test("a task's commands and paths start in the folder, in forks and follow-ups too", async () => {
    const { root, cwd } = monorepo();
    writeFiles(cwd, { "data/private": "", "samples/n": "1", "out/keep": "" });
    const junit = `node --test --test-reporter=junit --test-reporter-destination="$PWD/out/junit.xml"`;
    const fields = {
      exclude: ["/data"],
      setup: ["pwd > out/setup"],
      services: [{ name: "idle", command: "test -f add.js && sleep 600" }],
      protect: ["samples"],
      hidden: { "test/more.test.js": join(scratch({ "more.js": testOf("add").replace("adds", "more") }), "more.js") },
      grants: { write: ["add.js", "out", "samples"] },
      checks: [{ type: "command", run: junit, report: "out/junit.xml" }],
      limits: { attempts: 1 },
    };
    const probe = bash("cat out/setup; ls data; touch ../shared/new");
    const turns = [plan("true"), probe, mend, write("samples/n", "2"), prove, finish()];
    const { info, handle } = await run(cwd, turns, "--task", task(fields));
    expect(info.verdict.checks[0]).toMatchObject({
      status: "VERIFIED",
      actual: expect.stringContaining("2 tests passed"),
    });
    expect(info.verdict.checks[0].notes).toContain(
      `The old tests also pass without the changes to "packages/a/samples/n".`,
    );
    expect((await answersOf(handle))[1]).toMatch(new RegExp(`^${cwd}\\n[^]*data.*No such[^]*(Read-only|denied)`, "m"));

    const other = task({ ...fields, checks: ["grep -q 2 samples/n", "test -f add.js"], protect: [], hidden: {} });
    const fork = await cli(["fork", `${info.id}@2`, "--task", other, "--json"], { env });
    expect(JSON.parse(fork.stdout)).toMatchObject([{ status: "verified", folder: "packages/a" }]);

    writeFileSync(join(root, "packages/shared/later.js"), "");
    await handle.continue("More.", { sync: true, checks: ["test -f ../shared/later.js"] });
    const baseline = await eventually(async () => {
      for await (const step of handle.steps({ from: info.head, until: "now" }))
        if (step.kind === "baseline") return step;
    });
    expect(baseline.outcome.evidence.map(({ passed }) => passed)).toEqual([true, true]);
    await handle.result();
  });

  test("an agent that moves the folder away can go on", async () => {
    const turns = [plan("true"), bash("git mv ../a ../b"), bash("ls ../b/add.js"), giveUp];
    expect((await answersOf((await run(monorepo().cwd, turns)).handle))[2]).toBe("Exit code 0.\n../b/add.js");
  });

  test("a package under a folder named like tests is not all tests", async () => {
    const { root } = monorepo();
    sh(root, "mkdir e2e && git mv packages/a e2e/a");
    expect((await run(join(root, "e2e/a"), [plan("true"), mend, prove, finish()])).info.status).toBe("verified");
  });

  test("a named workspace is only that folder, and its patch applies", async () => {
    const { cwd } = monorepo();
    const turns = [plan(), bash("cat ../../AGENTS.md"), write("done", "x\n"), prove, finish()];
    const { info, handle } = await run(cwd, turns, "--workspace", ".", "--check", "true");
    expect([info.workspace, info.folder]).toEqual([cwd, undefined]);
    expect((await answersOf(handle))[1]).toContain("No such file");
    const exported = await cli(["export", info.id, "--patch"], { cwd, env });
    sh(cwd, /git -C .*(?= < FILE)/.exec(exported.stderr)[0], Buffer.from(`${exported.stdout}\n`));
    expect(read(cwd, "done")).toBe("x\n");
  });

  test("a sub-task's commands and grants start in the folder too", async () => {
    const sub = { prompt: "Fix it.", model: script([[plan("true"), mend, prove, finish()]]), checks: ["npm test"] };
    const code = `import { defineTask } from "drover/workflow";
export default defineTask({
  grants: { write: ["add.js", "test"] },
  run: async (task) => void (await task.subtask({ ...${JSON.stringify(sub)}, grants: { write: ["add.js"] } })),
});`;
    const { info } = await run(monorepo().cwd, [giveUp], "--task", join(scratch({ "tasks.ts": code }), "tasks.ts"));
    expect(info).toMatchObject({ status: "verified" });
  });

  test("an MCP client is told where its commands start", async () => {
    const { cwd } = monorepo();
    const server = {
      command: process.execPath,
      args: [CLI, "mcp"],
      cwd,
      env: { ...process.env, ...env },
      stderr: "pipe",
    };
    const client = new Client({ name: "test", version: "1" });
    await client.connect(new StdioClientTransport(server));
    const { content } = await client.callTool({ name: "bash", arguments: { command: "pwd" } });
    expect(client.getInstructions()).toContain("start in its folder packages/a");
    await client.close();
    expect(content).toContainEqual({ type: "text", text: expect.stringContaining(`Exit code 0.\n${cwd}`) });
  });

  test("a schedule's runs start in its folder", async () => {
    const { root, cwd } = monorepo();
    const model = script([[plan("true"), mend, prove, finish()]]);
    await cli(["schedule", "create", "nightly", "Fix it.", "--every", "24h", "--model", model], { cwd, env });
    const schedules = await (await drover()).schedules();
    await schedules.trigger("nightly");
    const id = await eventually(async () => (await schedules.list())[0].lastRun);
    expect(await (await (await drover()).get(id)).result()).toMatchObject({
      status: "verified",
      workspace: root,
      folder: "packages/a",
    });
  });
});

repeatWithStacks(import.meta.url);
