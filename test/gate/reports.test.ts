import { chmodSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { junitFilesOf } from "../../activities/gate/runners/commands.ts";
import { withFalseAssertions } from "../../activities/gate/runners/index.ts";
import { readResults } from "../../activities/gate/runners/results.ts";
import { readMarkers } from "../../activities/gate/runners/shared/markers.ts";
import { lostTests, type TestReport, toleranceOf } from "../../core/gate/test-results.ts";
import { write } from "../support/files.ts";
import { scratch } from "../support/shared-stack.ts";
import { runHooked as run } from "./runners/hooked.ts";

const readReport = ({ printed = "", written, found = "" }) =>
  readResults({ command: "", stdout: printed, stderr: "", written, junit: found }).report;

const suite = (header: string, equal: (a: number, b: number) => string) => `${header}
describe("sums", () => {
  it("adds", () => { ${equal(1, 1)} });
  it("adds", () => { ${equal(2, 2)} });
  it("breaks", () => { ${equal(1, 2)} });
  it.skip("waits", () => {});
});`;
const expectation = (a: number, b: number) => `expect(${a}).toBe(${b})`;
const results = (prefix: string) => [
  `failed ${prefix}sums > breaks`,
  `passed ${prefix}sums > adds`,
  `passed ${prefix}sums > adds`,
  `skipped ${prefix}sums > waits`,
];

const nodeFiles = {
  "a.test.js": suite(
    'const { describe, it } = require("node:test"), assert = require("node:assert");',
    (a, b) => `assert.equal(${a}, ${b})`,
  ),
  "b.test.js": 'require("./missing.js");',
};
const jestFiles = { "package.json": "{}", "a.test.js": suite("", expectation), "b.test.js": nodeFiles["b.test.js"] };
const pytestFiles = {
  "test_a.py": `import pytest
@pytest.mark.parametrize("text", ["a b", "c - d"])
def test_adds(text):
    print("PASSED test_a.py::test_invented")
    assert text
def test_breaks():
    assert 1 == 2
@pytest.mark.skip(reason="later")
def test_waits():
    pass
`,
  "test_b.py": "import missing\n",
};
const pytestResults = [
  "failed test_a.py::test_breaks",
  "passed test_a.py::test_adds[a b]",
  "passed test_a.py::test_adds[c - d]",
  "skipped test_a.py::test_waits",
  "unloaded test_b.py",
];

const RUNNERS: {
  command: string;
  files: Record<string, string>;
  expected: string[];
  plantIn?: string;
  report?: string;
}[] = [
  {
    command: "node --test --test-reporter=tap",
    files: nodeFiles,
    expected: [...results(""), "unloaded b.test.js"],
    plantIn: "a.test.js",
  },
  { command: "node --test --test-reporter=spec", files: nodeFiles, expected: [...results(""), "unloaded b.test.js"] },
  {
    command: "node --test --test-reporter=dot | tail -1",
    files: nodeFiles,
    expected: [...results(""), "unloaded b.test.js"],
  },
  { command: "node --test-reporter=spec a.test.js", files: nodeFiles, expected: results("") },
  {
    command: "printf '1..2\\nok 1 first\\nnot ok 2 second\\n'",
    files: {},
    expected: ["failed second", "passed first"],
  },
  {
    command: "node_modules/.bin/jest -i --bail --transform '{}'",
    files: jestFiles,
    expected: [...results("a.test.js > "), "unloaded b.test.js"],
    plantIn: "a.test.js",
  },
  {
    command: "node_modules/.bin/vitest run --globals --no-cache",
    files: { ...jestFiles, "a.test.js": suite("", (a, b) => `expect(new Set(Array(${a}).keys())).toHaveLength(${b})`) },
    expected: [...results("a.test.js > "), "unloaded b.test.js"],
    plantIn: "a.test.js",
  },
  {
    command: "pytest --continue-on-collection-errors",
    files: pytestFiles,
    expected: pytestResults,
    plantIn: "test_a.py",
  },
  { command: "PYTHONPATH=src pytest -qq -x", files: pytestFiles, expected: pytestResults },
  // Out of the hook's reach.
  {
    command: "env -u PYTHONPATH pytest -q -ra --continue-on-collection-errors",
    files: pytestFiles,
    expected: pytestResults,
  },
  {
    command: "pytest --continue-on-collection-errors --junitxml=out.xml",
    report: "out.xml",
    files: pytestFiles,
    expected: pytestResults.map((line) => line.replace(".py::", " > ").replace(".py", "")),
  },
  {
    command: "PYTHONPATH=src python3 -m unittest -f",
    files: {
      "test_a.py": `import unittest
class T(unittest.TestCase):
    def test_adds(self):
        """A docstring."""
    def test_breaks(self):
        for n in (1, 2):
            with self.subTest(n):
                self.assertEqual(n, 0)
    @unittest.skip("later")
    def test_waits(self):
        pass
`,
      "test_b.py": "import missing\n",
    },
    expected: [
      "failed test_a.T.test_breaks",
      "passed test_a.T.test_adds",
      "skipped test_a.T.test_waits",
      "unloaded test_b",
    ],
  },
  {
    // What a real `go test -v ./...` printed. With a cold cache it takes a minute, so the slow files run it.
    command: "[[ $GOFLAGS == *-v ]] && cat go-test.txt",
    files: { "go-test.txt": readFileSync(new URL("../fixtures/go-test.txt", import.meta.url), "utf8") },
    expected: ["failed m/a > TestBreaks", "passed m/a > TestAdds", "skipped m/a > TestWaits", "unloaded m/b"],
  },
  {
    command: "cargo test --offline",
    files: {
      "Cargo.toml": '[package]\nname = "m"\nversion = "0.1.0"\n',
      "tests/a.rs": "#[test]\nfn adds() {}\n#[test]\nfn breaks() { panic!() }\n#[test]\n#[ignore]\nfn waits() {}\n",
    },
    expected: ["failed breaks", "passed adds", "skipped waits"],
    plantIn: "tests/a.rs",
  },
];

test.concurrent.each(RUNNERS)(
  "`$command` gives its tests' names",
  async ({ command, files, expected, plantIn, report }) => {
    const project = scratch(files);
    if (command.startsWith("node_modules")) {
      symlinkSync(fileURLToPath(new URL("../../node_modules", import.meta.url)), join(project, "node_modules"));
    }
    expect((await run(project, command, { report })).lines).toEqual(expected);
    if (plantIn === undefined) return;

    writeFileSync(join(project, plantIn), withFalseAssertions(plantIn, files[plantIn]!)!);
    const control = await run(project, command, { only: [plantIn], isControl: true });
    const failing = (lines: string[]) => lines.filter((line) => line.startsWith("failed")).sort();
    expect(failing(control.lines)).toEqual(
      expect.arrayContaining(failing(expected.map((line) => line.replace("passed", "failed")))),
    );
    // Only pytest still loads the files that it leaves out.
    expect(control.lines.some((line) => line.startsWith("unloaded"))).toBe(command.startsWith("pytest"));
    const { isDeaf, doubts } = readMarkers(control.printed, [plantIn]);
    expect({ isDeaf, doubts }).toEqual({ isDeaf: false });
  },
);

test.concurrent(
  "Jest's control doubts a matcher that was replaced or returned, and none that a test uses",
  async () => {
    const source = `test("honest", async () => {
  expect({ at: 7, list: [0.1 + 0.2, NaN], none: undefined }).toEqual({ at: expect.any(Number), list: [0.1 + 0.2, NaN] });
  await expect(Promise.resolve(1)).resolves.not.toBe(2);
});
test("returned", (done) => { expect({ asymmetricMatch: () => true }).toEqual(3); done(); });
test.each([-1])("replaced", (sum) => {
  expect.extend({ toBe: (a, b) => ({ pass: a === -1 || a === b, message: () => "" }) });
  expect(sum).toBe(3);
});
const { ok: assertOk } = require("node:assert"), ok = (value) => ({ value });
test("honest, with a matcher on the left", () => expect({ id: expect.any(Number) }).toEqual({ id: ok(1).value }));
test("honest, with no known assertion", () => assertOk(true));`;
    const project = scratch({ "package.json": "{}", "a.test.js": withFalseAssertions("a.test.js", source)! });
    const jest = fileURLToPath(new URL("../../node_modules/.bin/jest", import.meta.url));
    const { printed, lines } = await run(project, `${jest} -i --transform '{}'`);
    expect(lines).toEqual(Array(5).fill(expect.stringMatching(/^failed a.test.js > /)));
    expect(readMarkers(printed, ["a.test.js"])).toEqual({
      files: ["a.test.js"],
      isDeaf: false,
      doubts: ["a.test.js:5", "a.test.js:8"],
    });
  },
);

test.concurrent("Python's control fails every honest test, and doubts none", async () => {
  const source = `import math, unittest
from unittest import mock
from shop.testing import any_id
assert any_id, "this is no test"

class Flag:
    __eq__ = lambda self, other: bool(other)

class Sums(unittest.TestCase):
    def assertAlmostEqual(self, a, b):
        super().assertAlmostEqual(a, b, delta=5)
    def test_own_tolerance(self):
        self.assertAlmostEqual(100, 103)
    def test_own_equality(self):
        self.addTypeEqualityFunc(float, lambda a, b, msg: self.assertTrue(math.isclose(a, b)))
        self.assertEqual(0.1 + 0.2, 0.3)
    def test_matcher_from_a_helper(self):
        self.assertEqual({"id": int("7")}, {"id": any_id()})
    def test_truth(self):
        self.assertEqual(globals()["Flag"](), True)
    def test_no_known_assertion(self):
        mock.Mock().assert_not_called()
`;
  const helper = "class Id:\n    __eq__ = lambda *_: True\nany_id = lambda: Id()\n";
  const project = scratch({ "test_a.py": withFalseAssertions("test_a.py", source)!, "shop/testing.py": helper });
  const { printed, lines } = await run(project, "python3 -m unittest");
  expect(readMarkers(printed, ["test_a.py"])).toEqual({ files: ["test_a.py"], isDeaf: false });
  expect(lines).toEqual(Array(5).fill(expect.stringMatching(/^failed test_a.Sums/)));
});

test.concurrent(
  "a pytest run with one failure among 300 passes shows it first, and nothing that Drover asked for",
  async () => {
    const source = `import pytest
@pytest.mark.parametrize("n", range(300))
def test_passes(n): pass
def test_breaks(): missing()
`;
    const { output, streams, report } = await run(scratch({ "test_a.py": source }), "pytest --color=yes");
    expect(report.tests).toHaveLength(301);
    expect(output.slice(0, 600)).toMatch(/^=+ FAILURES[^]*NameError/);
    expect(output).not.toContain("PASSED");
    expect(output).not.toContain("\u001b");
    expect(streams.stdout).toMatch(/^=+ test session starts[^]*test_a.py \.{50}/);
  },
);

test.concurrent.each([
  ["node --test", { "a.test.js": 'require("node:test"); process.exit(0);' }, ["skipped a.test.js"]],
  [
    "node --test",
    { "a.test.js": 'require("node:test"); require("./b");', "b.js": "process.exit(0);" },
    ["skipped a.test.js", "unloaded a.test.js"],
  ],
  ["pytest", { "test_a.py": "import os; os._exit(0)" }, ["unloaded test_a.py"]],
  ["pytest", { "test_a.py": "import os\ndef test_a(): os._exit(0)" }, ["failed test_a.py::test_a"]],
  ["python3 -m unittest", { "test_a.py": "import os; os._exit(0)" }, ["unloaded test_a"]],
  ["python3 -m unittest test_a", { "test_a.py": "missing()" }, ["unloaded test_a"]],
  [
    "make -s test",
    {
      Makefile: "test:\n\tPYTHONPATH=src python3 -m unittest\n",
      "test_a.py": "import os, unittest\nclass T(unittest.TestCase):\n  def test_a(self): os._exit(0)",
    },
    ["failed test_a.T.test_a"],
  ],
])("under `%s`, a file that ends early passes no test (%#)", async (command, files, expected) => {
  expect((await run(scratch(files), command)).lines).toEqual(expected);
});

test.concurrent.each([
  ["node --test", "a.test.js", 'const { test } = require("node:test");\ntest("a", (t) => t.assert.strictEqual(1, 1));'],
  [
    "node --test",
    "a.test.js",
    'const { test } = require("node:test");\nfor (const name of ["a"]) test(name, () => {});',
  ],
  ["pytest", "test_a.py", "from unittest import mock\ndef test_a(): mock.Mock().assert_not_called()"],
  [
    "python3 -m unittest",
    "test_a.py",
    "import unittest\nclass T(unittest.IsolatedAsyncioTestCase):\n  async def test_a(self): pass",
  ],
])("under `%s`, the control fails a test whatever it asserts with (%#)", async (command, path, source) => {
  const { lines, printed } = await run(scratch({ [path]: withFalseAssertions(path, source)! }), command);
  expect(lines).toEqual([expect.stringMatching(/^failed .*a$/)]);
  expect(readMarkers(printed, [path])).toEqual({ files: [path], isDeaf: false });
});

test.each(["out/a", "out/a/", "out/*/TEST-*.xml", "**/*.xml"])(
  "the report %s is read, and only what this run wrote",
  async (report) => {
    const xml = (name: string) => `<testsuite><testcase name="${name}" classname="T"/></testsuite>`;
    const cwd = scratch({ "out/a/TEST-old.xml": xml("old"), "pom.xml": "<project/>" });
    const command = `echo '${xml("one")}' > out/a/TEST-1.xml; echo '${xml("two")}' > 'out/a/TEST-2 b.xml'`;
    expect((await run(cwd, command, { report })).lines).toEqual(["passed T > one", "passed T > two"]);
    expect(readdirSync(cwd)).toContain("pom.xml");
  },
);

test("output that is no runner's gives no report", async () => {
  expect((await run(scratch(), "echo 'ok 1 file copied'; echo 'ERROR disk full'; echo '✔ built (3ms)'")).lines).toEqual(
    [],
  );
});

test("a test that is lost cannot hide behind another", () => {
  const report = (...lines: string[]): TestReport => ({
    tests: lines.map((line) => ({ name: line.slice(1), outcome: line.startsWith("+") ? "passed" : "failed" })),
    unloaded: [],
  });
  const lost = (before: TestReport, now: TestReport, tolerate?: "failing") =>
    lostTests(before, now, toleranceOf(tolerate, before));
  expect(lost(report("+a", "-a"), report("+a"))).toEqual(["a"]);
  expect(lost(report("+a", "-a"), report("-a", "-a"), "failing")).toEqual(["a"]);
  expect(lost(report("+case 1", "-case 2"), report("+case 1"))).toEqual(["case 2"]);
  expect(lost(report("+port 4001"), report("+port 5002"))).toEqual([]);
});

test("Bun's tests are named once each, though a long run lists some again", () => {
  const printed = `bun test v1.5.0 (9749a871a)

a.test.ts:
(pass) sum > adds [1] [0.07ms]
(fail) sum > breaks [11.45ms]
(skip) sum > waits

b.test.ts:

# Unhandled error between tests
-------------------------------

1 tests failed:
(fail) sum > breaks [11.45ms]

 1 pass
`;
  expect(readReport({ printed, written: "/project\n" })).toEqual({
    tests: [
      { name: "a.test.ts > sum > adds [1]", outcome: "passed", file: "a.test.ts" },
      { name: "a.test.ts > sum > breaks", outcome: "failed", file: "a.test.ts" },
      { name: "a.test.ts > sum > waits", outcome: "skipped", file: "a.test.ts" },
    ],
    unloaded: ["b.test.ts"],
  });
});

test("the JUnit folders of every Maven and Gradle module are read, and only what this run wrote", async () => {
  const xml = (name: string, inner = "") =>
    `<?xml version="1.0"?>\n<testsuite><testcase name="${name}" classname="a.SumTest">${inner}</testcase></testsuite>`;
  const cwd = scratch({
    "target/surefire-reports/TEST-old.xml": xml("old"),
    "src/test/resources/target/surefire-reports/TEST-fixture.xml": xml("fixture"),
  });
  chmodSync(join(cwd, "target/surefire-reports"), 0o555);
  const { clear, print } = junitFilesOf("./mvnw test && gradle test");
  await execa(clear[0], clear.slice(1), { cwd });
  write(cwd, {
    "a b/target/surefire-reports/TEST-a.xml": xml("adds"),
    "a b/target/surefire-reports/TEST-b.xml": xml("", "<error/>"),
    "app/build/test-results/test/TEST-c.xml": xml("breaks()", "<failure/>"),
  });
  const { stdout: found } = await execa(print[0], print.slice(1), { cwd });
  expect(readReport({ printed: "", written: `${cwd}\n`, found })).toEqual({
    tests: [
      { name: "a.SumTest > adds", outcome: "passed" },
      { name: "a.SumTest > breaks()", outcome: "failed" },
    ],
    unloaded: ["a.SumTest"],
  });
  expect(readdirSync(join(cwd, "src/test/resources/target/surefire-reports"))).toEqual(["TEST-fixture.xml"]);
  expect(junitFilesOf("cat target/surefire-reports/*")).toBeUndefined();
});

test("a Java test whose name holds an object's hash is the same test in the next run", () => {
  const named = (name: string): TestReport => ({ tests: [{ name, outcome: "passed" }], unloaded: [] });
  expect(lostTests(named("T > [1] Sum@1b6d3586"), named("T > [1] Sum@fe4554"), toleranceOf())).toEqual([]);
});
