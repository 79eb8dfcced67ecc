// The runners that must be installed first, or that compile: what their hooks read of a suite that goes wrong.
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { withFalseAssertions } from "../../activities/gate/runners/index.ts";
import { readMarkers } from "../../activities/gate/runners/shared/markers.ts";
import { lostTests, toleranceOf } from "../../core/gate/test-results.ts";
import { findTools } from "../ecosystems/tools.ts";
import { write } from "../support/files.ts";
import { scratch } from "../support/shared-stack.ts";
import { runHooked } from "./runners/hooked.ts";
import { installed } from "./runners/packages.ts";
import { PROJECTS } from "./runners/projects.ts";

const tools = await findTools();
let packages: string;
beforeAll(async () => {
  packages = await installed("mocha@11", "ava@6", "tape@5", "chai@4", "should@13", "c8@10", "nyc@17", "eslint@9");
}, 600_000);

function projectOf(files: Record<string, string>) {
  const cwd = scratch({ "package.json": "{}", ...files });
  symlinkSync(packages, join(cwd, "node_modules"));
  const PATH = [join(cwd, "node_modules/.bin"), tools.node, tools.bun, process.env.PATH, tools.maven].join(":");
  const env = { PATH, JAVA_TOOL_OPTIONS: "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC" };
  return { cwd, run: (command: string, options = {}) => runHooked(cwd, command, { env, ...options }) };
}

const HEADERS = {
  mocha: "const test = it;",
  ava: 'const test = require("ava");',
  tape: 'const test = require("tape");',
  bun: 'import { test } from "bun:test";',
};
const BODIES = {
  mocha: ["() => {}", '() => { throw new Error("wrong sum"); }'],
  ava: ["(t) => t.pass()", '(t) => t.fail("wrong sum")'],
  tape: ["(t) => t.end()", '(t) => { t.fail("wrong sum"); t.end(); }'],
  bun: ["() => {}", '() => { throw new Error("wrong sum"); }'],
};

describe.each([
  ["mocha", "mocha --bail --reporter dot"],
  ["mocha", "c8 mocha --reporter tap"],
  ["mocha", "NODE_OPTIONS=--no-warnings nyc mocha"],
  ["ava", "ava --fail-fast --serial"],
  ["ava", "ava --tap --no-worker-threads"],
  ["tape", "set -o pipefail; nyc tape 'test/*.js' | cat"],
  ["bun", "bun test --bail"],
])("%s, as `%s`", (runner, command) => {
  const [header, [passes, fails]] = [HEADERS[runner], BODIES[runner]];
  const files = {
    "test/a.test.js": `${header}\nrequire("../missing.js");\ntest("loads", ${passes});`,
    "test/b.test.js": `${header}\ntest("breaks", ${fails});\ntest("adds", ${passes});`,
  };

  test("runs on after a file that does not load and a test that fails", async () => {
    const { cwd, run } = projectOf(files);
    const before = await run(command);
    expect(before.lines).toEqual([
      "failed test/b.test.js > breaks",
      "passed test/b.test.js > adds",
      "unloaded test/a.test.js",
    ]);
    expect(before.exitCode).toBe(1);
    expect(before.output).toContain("wrong sum");
    expect(before.output).not.toContain("drover-reports");

    write(cwd, { "missing.js": "" });
    const after = await run(command, { only: ["test/a.test.js"] });
    expect([after.exitCode, after.lines]).toEqual([0, ["passed test/a.test.js > loads"]]);
    expect(lostTests({ ...before.report, tests: [] }, after.report, toleranceOf())).toEqual([]);
  });

  test("takes a file that exits with 0 as one that did not load", async () => {
    const { run } = projectOf({ "test/a.test.js": files["test/a.test.js"], "missing.js": "process.exit(0);" });
    expect((await run(command)).lines).toEqual(["unloaded test/a.test.js"]);
  });
});

test("Mocha's names are the same in parallel mode, and a retry counts once", async () => {
  const { run } = projectOf({
    ".mocharc.json": '{ "parallel": true, "jobs": 2, "retries": 1, "reporter": "min" }',
    "test/a.js": 'let n = 0; describe("sums", () => { it("adds", () => { if (!n++) throw Error(); }); it("waits"); });',
    "test/b.js": 'describe("set up", () => { before(() => missing()); it("never runs", () => {}); });',
  });
  const expected = ["passed test/a.js > sums > adds", "skipped test/a.js > sums > waits", "unloaded test/b.js"];
  expect((await run("mocha")).lines).toEqual(expected);
  expect((await run("mocha --no-parallel")).lines).toEqual(expected);
});

test("a helper that Mocha cannot load counts as loaded once the tests pass", async () => {
  const { cwd, run } = projectOf({ "test/a.js": 'it("adds", () => {});', "test/helper.js": "missing();" });
  const before = await run("mocha");
  expect(before.lines).toEqual(["unloaded test"]);
  write(cwd, { "test/helper.js": "" });
  expect(lostTests(before.report, (await run("mocha")).report, toleranceOf())).toEqual([]);
});

test.each([
  ["mocha", 'require("should"); it("adds", () => (1).should.be.above(0));', {}],
  ["mocha", 'const { expect } = require("chai"); it("adds", () => { expect([1]).to.have.lengthOf(1); });', {}],
  ["mocha", 'const { assert } = require("chai"); it("adds", (done) => { assert.isTrue(true); done(); });', {}],
  ["ava", `${HEADERS.ava} test("adds", test.macro((t, n) => t.is(n, 1)), 1);`, {}],
  [
    "ava",
    `${HEADERS.ava} Object.is = (a, b) => a === -1 || a === b; test("adds", (t) => t.is(-1, 3));`,
    { doubts: ["test/a.js:1"] },
  ],
  ["tape test/*", `${HEADERS.tape} test("adds", (t) => { t.plan(1); setTimeout(() => t.same([1], [1])); });`, {}],
  [
    "tape test/*",
    `${HEADERS.tape} const { equal } = test.Test.prototype;
test.Test.prototype.equal = function (a, b) { equal.call(this, a === -1 ? b : a, b); };
test("adds", (t) => { t.equal(-1, 3); t.end(); });`,
    { doubts: ["test/a.js:3"] },
  ],
])("the control gets past a linter and fails a test under `%s` (%#)", async (command, source, markers) => {
  const { run } = projectOf({
    "package.json": JSON.stringify({ scripts: { pretest: "eslint", test: `NODE_OPTIONS='--no-warnings' ${command}` } }),
    "test/a.js": withFalseAssertions("test/a.js", source),
  });
  const { lines, printed } = await run("npm test", { isControl: true });
  expect(lines).toEqual(["failed test/a.js > adds"]);
  expect(readMarkers(printed, ["test/a.js"])).toEqual({ files: ["test/a.js"], isDeaf: false, ...markers });
});

test("Cargo runs on after a target that fails, is narrowed to one, and names one that does not compile", async () => {
  const { cwd, run } = projectOf({
    ...PROJECTS.Cargo.files,
    "src/lib.rs": "#![no_std]\n#![deny(warnings)]\n#[test]\nfn inline() { assert!(true) }\n",
    "tests/a.rs": "#[test]\nfn breaks() { panic!() }\n",
    "tests/b.rs": "#[test]\nfn adds() {}\n",
  });
  const command = "cargo test -q --offline";
  const all = await run(command);
  expect([all.exitCode, all.lines]).toEqual([101, ["failed breaks", "passed adds", "passed inline"]]);
  expect(all.output).toMatch(/^failures:/);
  expect((await run(command, { only: ["tests/b.rs"] })).lines).toEqual(["passed adds"]);
  write(cwd, { "tests/a.rs": "#[test]\nfn breaks() { missing() }\n" });
  expect((await run(command)).lines).toEqual(["unloaded sums"]);
});

test("Go is narrowed to a file's package and tests, and prints what it does unasked", async () => {
  const goTest = (name: string, body = "") =>
    `package p\nimport "testing"\nfunc Test${name}(t *testing.T) { ${body} }\n`;
  const { run } = projectOf({
    "go.mod": "module m\n",
    "a/a_test.go": goTest("Adds", 't.Log("chatter")'),
    "b/b_test.go": goTest("Breaks", 't.Error("wrong sum")'),
    "b/c_test.go": goTest("Follows"),
  });
  const all = await run("go test -failfast ./...");
  expect(all.lines).toEqual(["failed m/b > TestBreaks", "passed m/a > TestAdds", "passed m/b > TestFollows"]);
  expect(all.streams.stdout.replace(/[\d.]+s\b/g, "0s")).toBe(
    "ok  \tm/a\t0s\n--- FAIL: TestBreaks (0s)\n    b_test.go:3: wrong sum\nFAIL\nFAIL\tm/b\t0s\nFAIL",
  );
  expect(all.output).toMatch(/^--- FAIL/);
  const narrowed = await run("sh -c 'go test \"$0\" ./...' -v", { only: ["b/c_test.go"] });
  expect(narrowed.lines).toEqual(["passed m/b > TestFollows"]);
  expect(narrowed.output).toContain("=== RUN");
  expect((await run("go test -json ./...")).lines).toEqual(all.lines);
}, 600_000);

test("Maven is narrowed to a class, and names a test that does not compile", async () => {
  const { files, source, tests } = PROJECTS.Maven;
  const [path, text] = tests([["multiplies", "multiply", 2]], {});
  const other = path.replace("SumTest", "OtherTest");
  const { cwd, run } = projectOf({ ...files, [source[0]]: source[1], [path]: text, [other]: "class OtherTest { a }" });
  const before = await run("mvn -B test");
  expect(before.lines).toEqual([`unloaded ${other}`]);
  write(cwd, { [other]: text.replace("SumTest", "OtherTest") });
  const after = await run("mvn -B test", { only: [other], report: "target/surefire-reports" });
  expect(after.lines).toEqual(["passed sums.OtherTest > multiplies"]);
  expect(lostTests(before.report, after.report, toleranceOf())).toEqual([]);
}, 600_000);
