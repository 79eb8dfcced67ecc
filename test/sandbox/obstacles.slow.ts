// What a user does when the sandbox is in the way, through the CLI, on a stack for each back end.
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { mkdirSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { hostname } from "node:os";
import { dirname, join } from "node:path";
import { execa } from "execa";
import {
  bash,
  CLI,
  cli,
  edit,
  eventually,
  finish,
  giveUp,
  hold,
  plan,
  prove,
  read,
  script,
  stepsOf,
  useDrover,
  wrapUp,
  write,
} from "../support/drover.ts";
import { site } from "../support/network.ts";
import { AT_A_TERMINAL, repeatWithStacks, stackEnv } from "../support/own-stacks.ts";
import { registry } from "../support/registries.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

/** A server behind a name that leads to an address which is not public, as a company's mirror is. */
const { address } = await lookup(hostname(), { family: 4 });
const mirrorServer = createServer((_, response) => response.end("mirrored"));
await once(mirrorServer.listen(0, address), "listening");
afterAll(() => mirrorServer.close().closeAllConnections());
const { port } = mirrorServer.address();
const [mirror, mirrorAddress] = [`${hostname().toLowerCase()}:${port}`, `${address}:${port}`];

const packages = await registry();
const curl = (url: string) => `curl -fsS --noproxy '' ${url}`;
const kindsOf = (steps) => steps.map(({ kind }) => kind);
const baselinesOf = (steps) => steps.flatMap((step) => (step.kind === "baseline" ? step.outcome.evidence : []));

describe.each(["overlay", "directory"])("on %s", (backend) => {
  const env = {
    ...stackEnv(backend),
    npm_config_registry: `${packages.url}/npm/`,
  };
  const { drover, start, play } = useDrover(env);
  beforeAll(() => drover(), 300_000);
  afterAll(() => cli(["down"], { env }));

  /** `drover run` with no terminal. */
  async function typed(flags: string[], { cwd = scratch({ a: "" }), turns = [plan(), wrapUp], more = {} } = {}) {
    const args = ["run", "Do it.", "--model", script(turns), "--json", ...flags];
    const { stdout, stderr, exitCode } = await cli(args, { cwd, env: { ...env, ...more } });
    const info = JSON.parse(stdout);
    if (info.error) throw new Error(info.error);
    return { info, shown: stderr, exitCode, run: await (await drover()).get(info.id) };
  }

  /** The run has stopped before any model call, and the one command that it printed takes it to its end. */
  async function expectCure({ info, run, exitCode }, flags: string, more = {}) {
    expect([info.status, exitCode, kindsOf(await stepsOf(run))]).toEqual([
      "paused",
      1,
      expect.not.arrayContaining(["model"]),
    ]);
    const command = `drover grant ${run.id.slice(0, 8)} ${flags}`;
    expect(info.summary).toContain(`${command}\n`);
    const shell = `drover() { "$0" "${CLI}" "$@"; }; ${command}`;
    await execa("bash", ["-c", shell, process.execPath], { env: { ...sharedEnv, ...env, ...more } });
    expect((await run.result()).status).toBe("no_regression");
    const steps = await stepsOf(run);
    expect(baselinesOf(steps).at(-1).passed).toBe(true);
    return steps;
  }

  test("a refused mirror pauses the run, and one command grants its name and its private address", async () => {
    const paused = await typed(["--check", "sh check.sh"], { cwd: scratch({ "check.sh": curl(mirror) }) });
    expect(paused.shown).toMatch(/│ curl: \(22\).*403\n.*is not among the task's network grants/);
    const steps = await expectCure(paused, `--allow-host ${mirror} --allow-host ${mirrorAddress}`);
    expect(kindsOf(steps).slice(0, 5)).toEqual(["start", "baseline", "grant", "baseline", "model"]);
    expect((await paused.run.replay()).passed).toBe(true);
  });

  test("a name that the check has made up is not looked up", async () => {
    const { info } = await typed(["--check", curl(`$(echo ${btoa(mirror)} | base64 -d)`)]);
    expect(info.needs).toEqual({ network: [mirror] });
  });

  test("a test that calls fetch names its host", async () => {
    const test = `require("node:test")("rates", () => fetch("http://${mirror}"));`;
    const paused = await typed(["--check", "node --test"], { cwd: scratch({ "rates.test.js": test }) });
    await expectCure(paused, `--allow-host ${mirror} --allow-host ${mirrorAddress}`);
  });

  test("a server on the user's own localhost is named", async () => {
    const server = await site();
    await expectCure(await typed(["--check", `curl -fsS ${server.url}`]), `--allow-host localhost:${server.port}`);
  });

  test("a hidden path is named, quoted for the shell", async () => {
    const path = join(scratch({ "my data.csv": "1" }), "my data.csv");
    const cwd = scratch({ "check.py": `open(${JSON.stringify(path)})` });
    await expectCure(await typed(["--check", "python3 check.py"], { cwd }), `--read '${path}'`);
  });

  test("a sibling that npm has linked is named", async () => {
    const top = scratch({ "app/package.json": "{}", "sibling/package.json": "{}", "sibling/index.js": "" });
    mkdirSync(join(top, "app/node_modules"));
    symlinkSync("../../sibling", join(top, "app/node_modules/sibling"));
    const paused = await typed(["--check", `node -e 'require("sibling")'`], { cwd: join(top, "app") });
    await expectCure(paused, `--read ${top}/sibling`);
  });

  test("a link out of the project does not pause a test that fails for its own reasons", async () => {
    const cwd = scratch({ "a.test.js": 'require("node:test")("is done", (t) => t.assert.equal(1, 2));' });
    symlinkSync(scratch({ notes: "" }), join(cwd, "notes"));
    const { info, shown } = await typed(["--check", "node --test a.test.js"], { cwd, turns: [giveUp] });
    expect([info.status, shown]).toEqual(["gave_up", expect.stringContaining('1 failed: "is done"')]);
  });

  test("a private file is named, and neither a check nor the agent gets it offered", async () => {
    const command = `cat ${scratch({ id_rsa: "" })}/id_rsa`;
    const { info } = await typed(["--check", command]);
    expect([info.needs, info.summary]).toEqual([{}, expect.stringContaining("id_rsa may hold credentials")]);
    const { shown } = await typed([], { turns: [bash(command), giveUp] });
    expect(shown).toContain("id_rsa");
    expect(shown).not.toContain("To allow it");
  });

  test("a cure names the variables that hold its host and its path", async () => {
    const more = { API: mirror, DATA: scratch({ a: "" }) };
    const checks = ["--check", curl("$API"), "--check", "cat $DATA/a"];
    const paused = await typed(["--env", "API", "--env", "DATA", ...checks], { more });
    expect(JSON.stringify([paused.info, await stepsOf(paused.run)])).not.toContain(more.DATA);
    await expectCure(paused, `--allow-host "$API" --allow-host ${mirrorAddress} --read "$DATA"/a`, more);
  });

  const needsPackage = () =>
    scratch({ "package.json": '{"dependencies": {"greeting": "1"}}', "ca.pem": packages.certificate });
  const INSTALL = "npm install --no-audit --fetch-retries 0 --cafile ca.pem";

  test("a missing package is cured by --registries, which grants the user's own as fetch-only", async () => {
    const steps = await expectCure(await typed(["--check", INSTALL], { cwd: needsPackage() }), "--registries");
    expect(steps[2].intent.grants.fetchOnly).toContain(packages.host);
  });

  test("a setup command pauses in the same way, and runs again on clean files", async () => {
    const flags = ["--setup", `mkdir once && ${INSTALL}`, "--check", "node -r greeting -e ''"];
    const steps = await expectCure(await typed(flags, { cwd: needsPackage() }), "--registries");
    expect(kindsOf(steps).slice(0, 5)).toEqual(["start", "setup", "grant", "setup", "baseline"]);
  });

  test("a service pauses in the same way", async () => {
    const server = await site();
    const { run, info } = await play({
      services: [
        { name: "web", command: `${curl(server.url)} && touch /tmp/up && sleep 600`, ready: "test -f /tmp/up" },
      ],
      checks: ["true"],
      turns: [plan(), wrapUp],
    });
    await expectCure({ run, info, exitCode: 1 }, `--allow-host ${server.host}`);
  });

  test("a secret file that was kept out is named", async () => {
    const { info } = await typed(["--check", "cat .env"], { cwd: scratch({ ".env": "A=1" }) });
    expect([info.needs, info.summary]).toEqual([{}, expect.stringMatching(/lacks \.env.*\n.*`exclude`/)]);
  });

  test("a program that ignores the proxy is named, though no grant can help it", async () => {
    const { info } = await typed(["--check", `python3 -c 'import socket; socket.getaddrinfo("db.example", 5432)'`]);
    expect([info.needs, info.summary]).toEqual([{}, expect.stringContaining("without the proxy")]);
  });

  test("a program that insists on /tmp works on overlay, and is named on directory; a test of modes is not", async () => {
    const files = { "fixed.sh": "mkdir /tmp/cache-$$", "modes.sh": 'cd "$TMPDIR"; mkdir -m 0 a; touch "$TMPDIR/a/b"' };
    const fixed = await play({ files, checks: ["sh fixed.sh"], turns: [giveUp] });
    expect(fixed.info.summary).toMatch(backend === "overlay" ? /That is all/ : /names \/tmp.*\n.*TMPDIR/);
    const { info, steps } = await play({ files, checks: ["sh modes.sh"], turns: [giveUp] });
    expect([info.status, baselinesOf(steps)[0].output]).toEqual([
      "gave_up",
      expect.stringMatching(/\/tmp\/a\/b.*denied/),
    ]);
  });

  test("a check has CI, so a script that would watch ends, and its colours do not hide its tests", async () => {
    const script = String.raw`[ "$CI" ] || sleep 600; printf '\033[32m--- PASS: TestColour (0.00s)\033[0m\nok  \tapp\t0.1s\n'`;
    const { steps } = await play({ checks: [script], turns: [giveUp] });
    expect(steps[1].outcome.evidence[0].actual).toBe("exit code 0, 1 test passed");
  });

  test("an incidental refusal is shown, and pauses nothing", async () => {
    const ping = `${curl("http://stats.example/ping")} || true`;
    const cwd = scratch({ "a.test.js": 'require("node:test")("is done", () => require("fs").statSync("done"));' });
    const checks = [ping, `${ping}; test -f done`, `${ping}; node --test`, "cat /no/such/file || test -f done"];
    const { info, shown } = await typed(
      checks.flatMap((check) => ["--check", check]),
      { cwd },
    );
    expect(info.status).toBe("verified");
    expect(info.verdict.checks.map(({ atStart }) => atStart)).toEqual(["passed", ...Array(4).fill("failed")]);
    expect(shown).toContain("--allow-host stats.example");
  });

  test("the owner can resume with no grant, and the failure is no evidence", async () => {
    const mend = [edit("package.json", '"greeting": "1"', ""), prove, finish()];
    const changed = { type: "file", path: "package.json", changed: true };
    const { run, info } = await typed(["--check", "npm install --offline"], {
      cwd: needsPackage(),
      turns: [plan("npm --offline install"), plan(changed), mend],
    });
    expect([info.needs, info.summary]).toEqual([
      { registries: true },
      expect.stringMatching(/lacks a package.*ENOTCACHED/),
    ]);
    await run.resume();
    const { verdict } = await run.result();
    expect((await stepsOf(run)).find(({ kind }) => kind === "tool").outcome.text).toMatch(/because of the sandbox/);
    expect(verdict.checks[0]).not.toHaveProperty("atStart");
    expect(verdict.summary).toMatch(/^No change is shown/);
  });

  test("a tolerated test that the sandbox broke pauses nothing, and is no evidence", async () => {
    const path = join(scratch({ data: "" }), "data");
    const files = {
      "lib.js": `module.exports = () => require("node:fs").readFileSync("${path}");`,
      "a.test.js": 'require("node:test")("reads", () => require("./lib.js")());',
    };
    const turns = [plan(), write("lib.js", "module.exports = () => {};"), wrapUp];
    const { info } = await play({ files, checks: ["node --test"], tolerate: "failing", turns });
    expect(info.verdict.summary).toMatch(/^No change is shown/);
  });

  test("a grant reaches a live run, and checks run again under it", async () => {
    const [server, path, gate] = [await site(), join(scratch({ data: "open" }), "data"), hold()];
    const { run } = await start({
      checks: ['test -n "$SHOP_TOKEN"'],
      turns: [plan(), bash(gate.command), bash(`cat ${path}; echo " $SHOP_TOKEN"; ${curl(server.url)}`), wrapUp],
    });
    await gate.reached();
    const flags = ["--allow-host", server.host, "--read", "data", "--env", "SHOP_TOKEN"];
    const granting = cli(["grant", run.id, ...flags], {
      cwd: dirname(path),
      env: { ...env, SHOP_TOKEN: "tok-5f1c09" },
    });
    await grantIsWaiting(run);
    await gate.release();
    expect((await granting).exitCode).toBe(0);
    const { status, verdict } = await run.result();
    const steps = await stepsOf(run);
    expect(steps.find(({ kind }) => kind === "grant").intent.grants).toEqual({
      network: [server.host],
      read: [path],
      env: ["SHOP_TOKEN"],
    });
    expect(steps.filter(({ kind }) => kind === "tool")[2].outcome.stdout).toBe("open [$SHOP_TOKEN]\nhello");
    // The grant made the owner's check pass, so the agent's work is not credited with that.
    expect([baselinesOf(steps)[0].passed, status, verdict.checks[0].atStart]).toEqual([
      false,
      "no_regression",
      "passed",
    ]);
    expect(JSON.stringify(steps)).not.toContain("tok-5f1c09");
  });

  test("fork and continue take grants", async () => {
    const check = ["--check", 'test "$NODE_ENV" = production'];
    const { run } = await typed(check, { turns: [giveUp, plan(), wrapUp] });
    const options = { env: { ...env, NODE_ENV: "production" } };
    expect((await cli(["grant", run.id, "--env", "NODE_ENV"], options)).stderr).toMatch(/has ended.*drover continue/);
    const forked = await cli(["fork", run.id, "--env", "NODE_ENV", "--json"], options);
    const continued = await cli(["continue", run.id, "Again.", "--env", "NODE_ENV", "--json"], options);
    const passed = { status: "no_regression", verdict: { checks: [{ atStart: "passed" }, {}] } };
    expect([...JSON.parse(forked.stdout), JSON.parse(continued.stdout)]).toMatchObject([passed, passed]);
  });

  test("a granted variable whose value is production leaves that word in files", async () => {
    const { run } = await typed(["--env", "NODE_ENV"], {
      cwd: scratch({ notes: "Runs in production." }),
      turns: [[read("notes"), bash("echo $NODE_ENV")], giveUp],
      more: { NODE_ENV: "production" },
    });
    const [file, echo] = (await stepsOf(run)).flatMap((step) => (step.kind === "tool" ? step.outcome : []));
    expect([file.text, echo.stdout]).toEqual([expect.stringContaining("Runs in production."), "production\n"]);
  });

  test("before a plan, a fetch-only host can be read from, and nothing can be sent", async () => {
    const [fetched, other] = [await site(), await site()];
    const { results } = await play({
      grants: { fetchOnly: [fetched.host], network: [other.host] },
      turns: [[bash(curl(fetched.url)), bash(`${curl(fetched.url)} -d x`), bash(curl(other.url))], giveUp],
    });
    const refused = { refusals: [expect.stringContaining("plan")] };
    expect(results.slice(0, 3)).toMatchObject([{ stdout: "hello" }, refused, refused]);
    expect([fetched.requests.length, other.sockets.length]).toEqual([1, 0]);
  });

  function atTerminal(answer: string, flags: string[], turns) {
    const args = [answer, process.execPath, CLI, "run", "Do it.", "--model", script(turns), ...flags];
    const options = { cwd: scratch({ a: "" }), env: { ...sharedEnv, ...env, NO_COLOR: "1" }, reject: false };
    return execa("python3", ["-c", AT_A_TERMINAL, ...args], options);
  }

  test("a terminal offers the cure, and follows the run on after a yes", async () => {
    const server = await site();
    const [no, yes] = await Promise.all(
      ["n", "y"].map((answer) => atTerminal(answer, ["--check", curl(server.url)], [plan(), wrapUp])),
    );
    expect(no).toMatchObject({ exitCode: 1, stdout: expect.stringMatching(/Next +drover grant \w+ --allow-host/) });
    expect(yes).toMatchObject({ exitCode: 0, stdout: expect.stringContaining(`Grant --allow-host ${server.host}?`) });
  });

  test("a terminal offers what the agent is refused, and a pipe gets the command", async () => {
    const [server, gate] = [await site(), hold()];
    const turns = [plan(), bash(curl(server.url)), bash(gate.command), bash(curl(server.url)), wrapUp];
    const id = `offered-${backend}`;
    const attached = atTerminal("y", ["--id", id], turns);
    await gate.reached();
    await grantIsWaiting(await (await drover()).get(id));
    await gate.release();
    expect([(await attached).exitCode, server.requests.length]).toEqual([0, 1]);

    const { shown } = await typed([], { turns: [plan(), bash(curl(server.url)), giveUp] });
    expect(shown).toMatch(new RegExp(`To allow it: drover (grant|continue) .* --allow-host ${server.host}`));
  });

  /** Until the run's workflow has the grant, which waits for the step that is running. */
  function grantIsWaiting(run) {
    return eventually(async () => {
      const { temporal } = JSON.parse((await cli(["status", "--json"], { env })).stdout);
      const args = ["workflow", "show", "--workflow-id", run.id, "--address", temporal.address];
      return (await execa(temporal.cli, args)).stdout.includes("UpdateAccepted");
    });
  }
});

repeatWithStacks(import.meta.url);
