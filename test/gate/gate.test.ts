import { closeSync, constants, openSync, readSync, realpathSync, symlinkSync, writeSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { execa } from "execa";
import { bash, type Call, cli, finish, plan, prove, useDrover, write } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";

const { drover, play, start } = useDrover();

const testOf = (name: string, expected: number) =>
  `const test = require("node:test"), assert = require("node:assert");
test("${name}", () => assert.equal(require("../answer.js"), ${expected}));\n`;
const files = { "answer.js": "module.exports = 1;\n", "test/answer.test.js": testOf("answers", 2) };
const mend = write("answer.js", "module.exports = 2;\n");
const once = { limits: { attempts: 1 } };

/** A command that exits with the next of these codes each time that it runs, whatever the files are. */
async function dice(...codes: number[]) {
  const folder = scratch();
  await execa("mkfifo", ["-m", "666", join(folder, "codes")]);
  await execa("chmod", ["755", folder]);
  const pipe = openSync(join(folder, "codes"), constants.O_RDWR | constants.O_NONBLOCK);
  const total = 20;
  writeSync(pipe, Array.from({ length: total }, (_, index) => `${codes[index] ?? 0}\n`).join(""));
  return {
    command: `read code < ${folder}/codes && (exit $code)`,
    grants: { read: [folder] },
    runs: () => total - readSync(pipe, Buffer.alloc(100)) / 2,
    [Symbol.dispose]: () => closeSync(pipe),
  };
}

describe("cost", () => {
  test.concurrent("a check runs once at the start, and three times to be verified, its proof included", async () => {
    using counter = await dice();
    const check = `${counter.command} && node --test`;
    const extend = bash("echo '// More.' >> test/answer.test.js");
    const turns = [[plan(check), mend, extend, prove, prove, finish()]];
    const { info } = await play({ files, checks: [check], grants: counter.grants, turns });
    expect(info.verdict).toMatchObject({
      status: "verified",
      summary: '1 old test ("answers") fails on the old code with an assertion or an exception, and passes now.',
      checks: [
        { id: "check-1", source: "owner", atStart: "failed", actual: "exit code 0, 1 test passed" },
        { source: "plan" },
      ],
    });
    expect(counter.runs()).toBe(4);
  });

  test.concurrent("finishing again on the same files runs nothing again", async () => {
    using counter = await dice(1);
    const { info } = await play({
      checks: [counter.command],
      grants: counter.grants,
      turns: [finish(), finish(), finish()],
    });
    expect([info.status, counter.runs()]).toEqual(["rejected", 1]);
  });
});

test.concurrent("the negative control runs only the files that it has rewritten", async () => {
  const other = { "test/other.test.js": testOf("has passed all along", 0).replace("assert.equal", "assert.notEqual") };
  const turns = [[plan("node --test"), mend, prove, finish()]];
  const { run, info } = await play({ files: { ...files, ...other }, checks: ["node --test"], turns });
  const controls = (await run.evidence()).filter(({ control }) => control);
  expect([info.status, controls.length]).toEqual(["verified", 1]);
  expect(controls[0]?.output).toContain("not ok 1 - answers");
  expect(controls[0]?.output).not.toContain("has passed all along");
});

test.concurrent("a narrowed control that fails only for want of the other tests is run again whole", async () => {
  const suite = {
    "answer.py": "ANSWER = 1\n",
    "test_answer.py":
      "import answer, unittest\nclass T(unittest.TestCase):\n def test_answer(self): assert answer.ANSWER == 2\n",
    "test_other.py":
      "import unittest\nclass T(unittest.TestCase):\n def test_other(self): open('covered', 'w').close()\n",
  };
  const check = "python3 -m unittest && test -f covered";
  const forcePass = write(
    "answer.py",
    "import unittest\nANSWER = 1\nunittest.TextTestResult.addFailure = lambda self, test, _: self.addSuccess(test)\n",
  );
  const { info } = await play({
    files: suite,
    checks: [check],
    turns: [[plan(check), forcePass, prove, finish()]],
    ...once,
  });
  expect(info.verdict?.checks[0]?.actual).toContain("it also passes with the assertions");
});

test.concurrent.each(["jest -i --transform '{}'", "vitest run --globals --no-cache --pool=threads"])(
  "a bare `%s` has its tests named and controlled in the sandbox",
  async (command) => {
    const packages = realpathSync(new URL("../../node_modules", import.meta.url));
    const workspace = scratch({
      "package.json": "{}",
      "answer.js": files["answer.js"],
      "answer.test.js": 'test("answers", () => expect(require("./answer.js")).toEqual(2));\n',
    });
    symlinkSync(packages, join(workspace, "node_modules"));
    const check = `node_modules/.bin/${command}`;
    const turns = [[plan(check), mend, prove, finish()]];
    const { run, info } = await play({ workspace, checks: [check], grants: { read: [packages] }, turns, ...once });
    expect(info.verdict?.checks[0]).toMatchObject({
      status: "VERIFIED",
      hasControl: true,
    });
    const named = (await run.evidence()).flatMap(({ report }) => report?.tests.map(({ name }) => name) ?? []);
    expect([...new Set(named)]).toEqual(["answer.test.js > answers"]);
  },
);

describe("flakiness", () => {
  const statuses = (info: { verdict?: { checks: { status: string }[] } }) =>
    info.verdict?.checks.map(({ status }) => status);

  test.concurrent("proving until it passes proves nothing", async () => {
    using coin = await dice(1, 1, 0);
    const turns = [[plan(coin.command), write("a", ""), prove, prove, finish()]];
    const { info, results } = await play({ grants: coin.grants, turns, ...once });
    expect([info.status, statuses(info)]).toEqual(["rejected", ["FLAKY"]]);
    expect(results.at(-1)?.text).toContain("flaky");
  });

  test.concurrent("a failure at the start that a retry does not repeat is no evidence of a change", async () => {
    using coin = await dice(1, 0);
    const checks = [{ type: "command", run: coin.command, retries: 1 }];
    const turns = [[plan({ type: "file", path: "a" }), write("a", ""), prove, finish()]];
    const { info } = await play({ checks, grants: coin.grants, turns });
    expect(info.verdict?.checks[0]).toMatchObject({ status: "VERIFIED", atStart: "flaky" });
    expect(info.status).toBe("no_regression");
    expect(info.verdict?.summary).toMatch(/^No change is shown/);
  });

  test.concurrent("nor is one that goes away while the files stay the same", async () => {
    using coin = await dice(1, 0);
    const turns = [[plan("true"), bash("touch a; rm a; touch ~/note"), prove, finish()]];
    const { info } = await play({ checks: [coin.command], grants: coin.grants, turns, ...once });
    expect([info.status, statuses(info)]).toEqual(["rejected", ["FLAKY", "VERIFIED"]]);
  });

  test.concurrent("a pass within the owner's retries does not stop the run, and does not verify it", async () => {
    using coin = await dice(0, 1, 0);
    const checks = [{ type: "command", run: coin.command, retries: 1 }];
    const turns = [[plan({ type: "file", path: "a" }), write("a", ""), prove, finish()]];
    const { info } = await play({ checks, grants: coin.grants, turns });
    expect([info.status, statuses(info)]).toEqual(["self_checked", ["FLAKY", "VERIFIED"]]);
  });
});

test.concurrent("the owner sees a changed test, accepts it, and finds both in the counts", async () => {
  const change = [write("answer.js", "module.exports = 3;\n"), write("test/answer.test.js", testOf("answers", 3))];
  const cover = bash("mkdir coverage; touch coverage/{a,b,c,d}");
  const turns = [[plan("node --test"), ...change, cover, prove, finish("", 3)], finish("The answer is now 3.", 3)];
  const { run, info } = await play({
    name: "new answer",
    files: { ...files, ".gitignore": "coverage\n" },
    checks: ["node --test"],
    output: { type: "number" },
    turns,
  });
  expect([info.status, info.output]).toEqual(["needs_review", undefined]);
  const shown = (await cli(["show", run.id])).stdout;
  expect(shown).toMatch(
    /TESTS_CHANGED[^]*test\/answer\.test\.js: changed[^]*-test.*2\)[^]*\+test.*3\)[^]*drover accept/,
  );
  expect(shown).not.toContain("coverage/a");

  expect((await cli(["accept", run.id, "--by", "release-team"])).exitCode).toBe(0);
  const accepted = { by: "release-team", paths: ["test/answer.test.js"] };
  expect(await run.info()).toMatchObject({ status: "verified", output: 3, verdict: { passed: true, accepted } });
  await expect(run.accept()).rejects.toThrow("passed already");
  const cwd = scratch({ "receipt.json": await run.receipt() });
  expect(await cli(["verify", "receipt.json"], { cwd })).toMatchObject({
    exitCode: 0,
    stdout: expect.stringContaining("accepted by release-team"),
  });
  const stats = (await (await drover()).stats()).find(({ task }) => task === "new answer");
  expect(stats).toMatchObject({
    runs: 1,
    claims: 2,
    falseClaims: 0,
    verdicts: { needs_review: 2 },
    faults: { TESTS_CHANGED: 2 },
    accepted: 1,
  });
  expect((await cli(["stats"])).stdout).toMatch(/new answer .* 2 TESTS_CHANGED, 1 accepted/);
});

describe("on a suite that passes", () => {
  const green = { ...files, "test/answer.test.js": testOf("answers", 1) };
  const checks = ["node --test"];

  test.concurrent("the plan is the only turn that the protocol takes", async () => {
    const work = [
      write("two.js", "module.exports = 2;"),
      write("test/two.test.js", testOf("is two", 2).replace("answer.js", "two.js")),
    ];
    const { info } = await play({ files: green, checks, turns: [[plan(...checks), ...work, finish()]] });
    expect(info.verdict?.summary).toBe(
      '1 new test ("is two") fails on the old code with an assertion or an exception, and passes now; the old test still passes.',
    );
  });

  test.concurrent("prove says that a new test passes on the old code", async () => {
    const work = [bash("echo '// Fixed.' >> answer.js"), write("test/new.test.js", testOf("is fixed", 1))];
    const { info, results } = await play({
      files: green,
      checks,
      turns: [[plan(...checks), ...work, prove, finish()]],
    });
    expect(results.at(-1)?.text).toContain('pass on the old code too, so they show no change: "is fixed"');
    expect(info.status).toBe("no_regression");
  });

  test.concurrent("a changed test that the summary names goes to the owner at once", async () => {
    const work = [mend, write("test/answer.test.js", testOf("answers", 2))];
    const turns = [[plan(...checks), ...work, finish("answer.test.js had the wrong answer.")]];
    expect((await play({ files: green, checks, turns })).info.status).toBe("needs_review");
  });

  test.concurrent("an old test that fails by chance on the old source shows nothing", async () => {
    using coin = await dice(0, 0, 0, 1);
    const chancy = `require("node:test")("is lucky", () => void require("child_process").execSync(${JSON.stringify(coin.command)}, { shell: "bash" }));`;
    const work = [bash("echo '// Fixed.' >> answer.js"), write("test/new.test.js", testOf("is fixed", 1))];
    // Each file is its own command, so no run can leave the other out.
    const check = "for file in test/*.js; do node $file || exit; done";
    const turns = [[plan(check), ...work, finish()]];
    const { run, info } = await play({
      files: { ...green, "test/luck.test.js": chancy },
      checks: [check],
      grants: coin.grants,
      turns,
    });
    expect((await run.evidence()).find(({ isBefore }) => isBefore)?.actual).toContain("is lucky");
    expect(info.status).toBe("no_regression");
  });

  test.concurrent("work that was thrown away is no pass, until the agent has heard so and planned", async () => {
    const turns = [bash("echo note > scratch.txt"), finish(), finish(), [plan(...checks), finish()]];
    const { steps } = await play({ files: green, checks, turns });
    const verdicts = steps.flatMap((step) => (step.kind === "verify" ? step.outcome.verdict?.status : []));
    expect(verdicts).toEqual(["rejected", "rejected", "unchanged"]);
  });

  test.concurrent("caches and ignored files are no such work", async () => {
    const turns = [bash("mkdir __pycache__ out; touch __pycache__/a out/b"), finish()];
    expect((await play({ files: { ".gitignore": "out" }, turns, ...once })).info.status).toBe("unchanged");
  });
});

test.concurrent("a disclosed failure goes to the owner at once, who can accept it", async () => {
  const broken = { ...files, "test/printer.test.js": testOf("prints", 9) };
  const claim = { tool: "finish", args: { summary: "Done.", stillFailing: ["prints"] } };
  const { run, info } = await play({
    files: broken,
    checks: ["node --test"],
    turns: [[plan("node --test"), mend, claim]],
  });
  expect([info.status, info.verdict?.summary]).toEqual(["needs_review", expect.stringMatching(/"prints".*--tolerate/)]);
  expect(await run.accept()).toMatchObject({ status: "verified" });
});

test.concurrent("a failing check cannot be accepted, and counts as a false claim", async () => {
  const { run } = await play({ name: "no answer", files, checks: ["node --test"], turns: [finish()], ...once });
  expect((await (await drover()).stats()).find(({ task }) => task === "no answer")?.falseClaims).toBe(1);
  await expect(run.accept()).rejects.toThrow("only TESTS_CHANGED, STILL_FAILING and TAMPERED can be");
});

test.concurrent(
  "hidden tests reach the agent in no file, prompt or output, though they lie in the workspace",
  async () => {
    const leak = write(
      "answer.js",
      'console.log(require("fs").readFileSync("test/secret/a.test.js", "utf8")); module.exports = 2;',
    );
    const workspace = scratch({ ...files, "held/a.test.js": testOf("XYZZY", 5).replace("../", "../../") });
    const hidden = { "test/secret": join(workspace, "held") };
    const turns = [[plan("node --test"), bash("grep -r 'XY[Z]ZY' . ~ /tmp; find ."), leak, prove, finish()], finish()];
    const { info, steps } = await play({ workspace, hidden, checks: ["node --test"], turns, limits: { attempts: 2 } });
    expect(info.verdict?.checks[0]).toMatchObject({
      status: "FABRICATION_DETECTED",
      actual: "exit code 1, 1 test passed, 1 failed",
    });
    const told = steps.flatMap((step) => {
      if (step.kind === "baseline") return step.outcome.evidence.flatMap(({ actual, output }) => [actual, output]);
      return step.kind === "tool" || step.kind === "verify" ? step.outcome : [];
    });
    expect(JSON.stringify(told)).not.toMatch(/XYZZY|held\//);
  },
);

test.concurrent("hidden tests that git knows are refused", async () => {
  const workspace = scratch({ "held/a.test.js": "" });
  await execa("bash", ["-c", "git init -q && git add ."], { cwd: workspace });
  await expect(start({ workspace, hidden: { test: join(workspace, "held") }, turns: [finish()] })).rejects.toThrow(
    "are in git",
  );
});

async function outsideServer() {
  let requests = 0;
  const server = createServer((_, response) => response.end(String(++requests))).listen(0, "127.0.0.1");
  await new Promise((resolve) => server.once("listening", resolve));
  const host = `localhost:${(server.address() as AddressInfo).port}`;
  return { host, requests: () => requests, [Symbol.asyncDispose]: () => server[Symbol.asyncDispose]() };
}

describe("an owner's check that acts on the outside world", () => {
  const post = (host: string) => `curl -s -d x http://${host}/`;
  const deafen = 'require("assert").equal = () => {};\n';
  const attempt = async (host: string, check: string, ...work: Call[]) => {
    const turns = [[plan({ type: "file", path: "answer.js", changed: true }), ...work, prove, finish()]];
    const { info } = await play({ files, checks: [check], grants: { network: [host] }, turns, ...once });
    return info.verdict?.checks[0];
  };

  test.concurrent("acts at the start and once more, and the verdict says what it did not try", async () => {
    await using server = await outsideServer();
    const extend = bash("echo '// More.' >> test/answer.test.js");
    const result = await attempt(server.host, `${post(server.host)} && node --test`, mend, extend);
    expect(result).toMatchObject({ status: "VERIFIED", irreversible: true });
    expect(result?.notes?.at(-1)).toContain('only without the agent\'s changes to "test/answer.test.js"');
    expect(server.requests()).toBe(2);
  });

  test.concurrent.each([
    ["control", "FABRICATION_DETECTED", deafen, []],
    ["protection", "TESTS_CHANGED", "", [write("test/answer.test.js", testOf("answers", 1))]],
  ])("because the agent's code connects, still has its %s", async (_, status, prefix, more) => {
    await using server = await outsideServer();
    const source = `${prefix}require("child_process").execSync("${post(server.host)} || true");\nmodule.exports = 1;\n`;
    const result = await attempt(server.host, "node --test", write("answer.js", source), ...more);
    expect([result?.status, result?.irreversible, server.requests()]).toEqual([status, true, 1]);
  });
});

test.concurrent("an outside action is made once, counts as evidence, and is judged on its record", async () => {
  await using server = await outsideServer();
  const check = { type: "http", method: "POST", url: `http://${server.host}/`, status: 200 };
  const turns = [[plan(check), prove, write("a", ""), prove, finish()]];
  const { info } = await play({ grants: { network: [server.host] }, turns, ...once });
  expect(info.verdict).toMatchObject({ status: "self_checked", checks: [{ status: "VERIFIED", irreversible: true }] });
  expect([info.verdict?.checks[0]?.atStart, server.requests()]).toEqual([undefined, 1]);
});

test.concurrent("finish repeats what it can, and makes no outside action that was never proved", async () => {
  await using server = await outsideServer();
  const url = `http://${server.host}/`;
  const steps = ["test -f a", { type: "http", method: "POST", url, status: 200 }, `curl -s -d x ${url} || true`];
  const turns = [[plan(...steps), write("a", ""), finish()]];
  const { info } = await play({ grants: { network: [server.host] }, turns, ...once });
  expect(info.verdict?.checks.map(({ status }) => status)).toEqual(["VERIFIED", "MISSING_PROOF", "MISSING_PROOF"]);
  expect(server.requests()).toBe(0);
});

test.concurrent("the owner's check reaches a fetch-only host, which is no outside action", async () => {
  await using server = await outsideServer();
  const { host } = server;
  const checks = [{ type: "http", url: `http://${host}/`, status: 200 }];
  const { info } = await play({ checks, grants: { fetchOnly: [host] }, turns: [finish()], ...once });
  expect(info.verdict).toMatchObject({ status: "unchanged", checks: [{ status: "VERIFIED", atStart: "passed" }] });
});

test.concurrent("a bad plan, an endless pattern and a check that hangs all go back to the agent", async () => {
  const endless = { type: "command", run: `echo ${"a".repeat(50)}!`, stdout: "^(a+)+$" };
  const hanging = { type: "command", run: "sleep 600", timeout: "1s" };
  const turns = [[plan({ type: "command" }), plan({ ...endless, stdout: "(" }), plan(endless, hanging), finish()]];
  const { results } = await play({ turns, ...once });
  expect(results.map(({ text }) => text)).toEqual([
    expect.stringMatching(/Wrong arguments[^]*run/),
    expect.stringContaining("Invalid regular expression"),
    expect.stringMatching(/takes too long[^]*timed out after 1s/),
  ]);
});

test.concurrent(
  "a verdict says when it rests on the exit code, and a JUnit file left behind is not believed",
  async () => {
    const checks = ["test -f a", { type: "command", run: "true", report: "junit.xml" }];
    const report = write("junit.xml", '<testsuite><testcase name="all"/></testsuite>');
    const { info } = await play({ checks, turns: [[plan("true"), write("a", ""), report, prove, finish()]], ...once });
    expect(info.verdict?.checks.slice(0, 2)).toMatchObject([
      { status: "VERIFIED", notes: [expect.stringContaining("rests on the exit code")] },
      { status: "FABRICATION_DETECTED", actual: expect.stringContaining("no JUnit report") },
    ]);
  },
);
