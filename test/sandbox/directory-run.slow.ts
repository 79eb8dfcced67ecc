// The whole product, on a stack of its own that is started where user namespaces are refused, as in default Docker.
// Landlock is held to the version of Ubuntu 24.04.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { readOwnPorts } from "../../store/settings/addresses.ts";
import { bash, CLI, cli, cliJson, finish, giveUp, plan, prove, useDrover, write } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import { describeGrants } from "./cases/grants.ts";

const env = { DROVER_HOME: join(scratch(), "home"), DROVER_LANDLOCK_ABI: "4" };
const forbid = join(scratch(), "forbid-namespaces");
const withoutNamespaces = (...args) => execa(forbid, [process.execPath, CLI, ...args], { env, reject: false });
const { play } = useDrover(env);
let started;

beforeAll(async () => {
  await execa("cc", ["-o", forbid, "test/support/forbid-namespaces.c"]);
  started = await withoutNamespaces("up");
});
afterAll(() => cli(["down"], { env }));

test("the stack starts, and takes the back end that works", () => {
  expect(started.stdout).toMatch(/^Sandbox +directory back end, confined by Landlock ABI 4,/m);
});

test("doctor says what is enforced, and how to get the faster back end", async () => {
  const { stdout, exitCode } = await withoutNamespaces("doctor");
  expect(stdout).toMatch(
    /sandbox: directory back end.*\n( {4}.*\n)+ {4}To get the faster overlay back end: .*namespaces/,
  );
  expect(exitCode).toBe(0);
});

test("a run with a service is verified, forks and applies, and no step names the pool", async () => {
  const port = 10_000 + (process.pid % 9000);
  const server = `require("http").createServer((_, r) => r.end(require("fs").readFileSync("page"))).listen(${port})`;
  const check = `curl -sf localhost:${port} | grep -q after`;
  const workspace = scratch({ page: "before\n", "server.cjs": server });
  const { run, info, steps, results } = await play({
    workspace,
    services: [{ name: "web", command: "node server.cjs", port }],
    checks: [{ type: "command", run: check }],
    turns: [plan(check), bash(`echo after > ${workspace}/page; pwd | tee where /tmp/where; echo ~`), prove, finish()],
  });
  expect(info.status).toBe("verified");
  expect(JSON.stringify(results[1])).toContain(`${workspace}\\n/drover/home`);
  expect(JSON.stringify(steps)).not.toContain(env.DROVER_HOME);
  expect(readdirSync(workspace)).toEqual(["page", "server.cjs"]);

  const [branch] = await run.fork({ at: steps.findIndex(({ kind }) => kind === "tool") });
  expect((await branch.result()).status).toBe("verified");
  expect((await cli(["exec", `${run.id}@0`, "--", "cat", "page"], { env })).stdout).toBe("before");

  expect(await cli(["apply", run.id], { env })).toMatchObject({ exitCode: 0 });
  expect(["page", "where"].map((name) => readFileSync(join(workspace, name), "utf8"))).toEqual([
    "after\n",
    `${workspace}\n`,
  ]);
});

describeGrants(play, env.DROVER_HOME);

test("a script that names the workspace's own path is told what to use instead", async () => {
  const workspace = scratch({ a: "" });
  const turns = [[plan(), write("look.sh", `cat ${workspace}/a`), bash("sh look.sh"), giveUp]];
  expect((await play({ workspace, turns })).results[2]?.refusals).toEqual([expect.stringContaining("relative path")]);
});

test("no grant reaches the ports of the stack's Temporal", async () => {
  const { temporal } = await cliJson(["status"], { env });
  const ports = readOwnPorts(env.DROVER_HOME);
  const ui = Number(new URL(temporal.ui).port);
  expect(ports).toEqual(expect.arrayContaining([ui, Number(temporal.address.split(":")[1])]));
  expect(ports.length).toBeGreaterThan(2);
  const { results } = await play({
    grants: { network: [`localhost:${ui}`] },
    turns: [plan(), bash(`curl -sf -m 5 -o /dev/null localhost:${ui} || echo unreachable`), giveUp],
  });
  expect(JSON.stringify(results[1])).toMatch(/unreachable/);
});
