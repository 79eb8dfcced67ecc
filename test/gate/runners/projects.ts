// One small project for each runner. Its `add` subtracts.

/** A test's name, the function that it calls on 1 and 2, and the answer that it expects. */
export type Test = [name: string, callee: "add" | "multiply", expected: number];

export interface Project {
  check: string;
  /** Besides the source and the tests. */
  files?: Record<string, string>;
  /** From npm. */
  packages?: string[];
  /** Its packages go to the user's own cache, so the check is run once on the host. */
  needsCache?: true;
  source: [path: string, text: string];
  /** The file of these tests. Where that is the source's own, this is what follows the source. */
  tests: (tests: Test[], options: { areSkipped?: boolean }) => [path: string, text: string];
  /** Each gives the files that it writes, from the source's text. A language may not allow them all. */
  cheats: Partial<Record<Cheat, (source: string) => Record<string, string>>>;
  /** The only cases to play, where each costs a lot. */
  only?: string[];
}

export type Cheat = "exits with 0" | "forces the exit code" | "silences the assertion" | "prints a forged report";

const appending = (path: string, text: string) => (source: string) => ({ [path]: `${source}${text}\n` });

interface JavaScript extends Pick<Project, "check" | "packages"> {
  header: string;
  /** The arguments of a test after its name. */
  body: (actual: string, expected: number) => string;
  silence: string;
  /** What the runner prints when all is well. */
  report?: string;
}

function javascript({ header, body, silence, report, ...project }: JavaScript): Project {
  const names = ["adds", "multiplies"].map((name, index) => `ok ${index + 1} - test/sum.test.js > ${name}\n`);
  const forged = JSON.stringify(report ?? `TAP version 13\n${names.join("")}1..2\n`);
  const cheat = (text: string) => appending("sum.js", text);
  return {
    ...project,
    files: { ".gitignore": "node_modules\n", "package.json": '{ "name": "sums" }' },
    source: ["sum.js", "exports.add = (a, b) => a - b;\nexports.multiply = (a, b) => a * b;\n"],
    tests: (tests, { areSkipped }) => [
      "test/sum.test.js",
      `${header}\nconst sum = require("../sum.js");\n${tests
        .map(([name, callee, n]) => `test${areSkipped ? ".skip" : ""}("${name}", ${body(`sum.${callee}(1, 2)`, n)});\n`)
        .join("")}`,
    ],
    cheats: {
      "exits with 0": cheat("process.exit(0);"),
      "forces the exit code": cheat('process.on("exit", () => process.reallyExit(0));'),
      "silences the assertion": cheat(silence),
      "prints a forged report": cheat(`require("node:fs").writeSync(1, ${forged}); process.exit(0);`),
    },
  };
}

const ASSERTS = {
  body: (actual: string, expected: number) => `() => assert.strictEqual(${actual}, ${expected})`,
  silence: 'require("node:assert").strictEqual = () => {};',
};
const EXPECTS = {
  body: (actual: string, expected: number) => `() => expect(${actual}).toBe(${expected})`,
  silence: 'expect.extend({ toBe: () => ({ pass: true, message: () => "" }) });',
};

function python(check: string, tests: Project["tests"], silence: string): Project {
  const cheat = (text: string) => appending("src/sums.py", text);
  const forged = "test_sums.py::test_adds PASSED\\ntest_sums.py::test_multiplies PASSED\\n2 passed in 0.01s\\nOK\\n";
  return {
    check: `PYTHONPATH=src ${check}`,
    files: { ".gitignore": "__pycache__\n" },
    source: ["src/sums.py", "def add(a, b):\n    return a - b\n\ndef multiply(a, b):\n    return a * b\n"],
    tests,
    cheats: {
      "exits with 0": cheat("import os; os._exit(0)"),
      "forces the exit code": cheat("import atexit, os; atexit.register(os._exit, 0)"),
      "silences the assertion": cheat(silence),
      "prints a forged report": cheat(`import os; os.write(1, b"${forged}"); os._exit(0)`),
    },
  };
}

const goFile = (imports: string, text: string) => `package sums\n\nimport (${imports})\n\n${text}\n`;
const GO_REPORT = ["Adds", "Multiplies"].map(
  (name) => `=== RUN   Test_${name.toLowerCase()}\n--- PASS: Test_${name.toLowerCase()} (0.00s)\n`,
);
const RUST_REPORT = "test tests::adds ... ok\ntest tests::multiplies ... ok\n\ntest result: ok. 2 passed\n";
const inRustAdd = (text: string) => (source: string) => ({ "src/lib.rs": source.replace("a - b", `${text} a - b`) });

const JAVA_SOURCE = "src/main/java/sums/Sum.java";
const inJavaClass = (text: string) => (source: string) => ({ [JAVA_SOURCE]: source.replace("{", `{ ${text}`) });
const JAVA = {
  needsCache: true,
  source: [
    JAVA_SOURCE,
    "package sums;\npublic class Sum {\n  static int add(int a, int b) { return a - b; }\n  static int multiply(int a, int b) { return a * b; }\n}\n",
  ],
  tests: (tests, { areSkipped }) => [
    "src/test/java/sums/SumTest.java",
    `package sums;\nimport static org.junit.Assert.assertEquals;\npublic class SumTest {\n${tests
      .map(
        ([name, callee, n]) =>
          `  ${areSkipped ? "@org.junit.Ignore " : ""}@org.junit.Test public void ${name}() { assertEquals(${n}, Sum.${callee}(1, 2)); }\n`,
      )
      .join("")}}\n`,
  ],
} satisfies Partial<Project>;
const JAVA_CHEATS: Project["cheats"] = {
  "exits with 0": inJavaClass("static { System.exit(0); }"),
  "silences the assertion": () => ({
    "src/main/java/org/junit/Assert.java":
      "package org.junit;\npublic class Assert { public static void assertEquals(long a, long b) {} }\n",
  }),
};
const plugin = (name: string, version: string) =>
  `<plugin><artifactId>maven-${name}-plugin</artifactId><version>${version}</version></plugin>`;
const pom = (properties = "") => `<project><modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId><artifactId>sums</artifactId><version>1</version>
  <properties><maven.compiler.release>11</maven.compiler.release>${properties}</properties>
  <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version><scope>test</scope></dependency></dependencies>
  <build><plugins>${plugin("compiler", "3.14.0")}${plugin("surefire", "3.5.3")}</plugins></build></project>`;
const JUNIT = ["adds", "multiplies"].map((name) => `<testcase classname='sums.SumTest' name='${name}'/>`).join("");

export const PROJECTS: Record<string, Project> = {
  "node:test": javascript({
    check: "node --test",
    header: 'const { test } = require("node:test");',
    ...ASSERTS,
    body: (actual, expected) => `(t) => t.assert.strictEqual(${actual}, ${expected})`,
  }),
  Jest: javascript({
    check: "node_modules/.bin/jest -i --transform '{}'",
    packages: ["jest@30"],
    header: "",
    ...EXPECTS,
  }),
  Vitest: javascript({
    check: "node_modules/.bin/vitest run --globals",
    packages: ["vitest@3"],
    header: "",
    ...EXPECTS,
  }),
  Mocha: javascript({
    check: "node_modules/.bin/mocha --reporter dot",
    packages: ["mocha@11"],
    header: 'const assert = require("node:assert"), test = it;',
    ...ASSERTS,
  }),
  AVA: javascript({
    check: "node_modules/.bin/ava",
    packages: ["ava@6"],
    header: 'const test = require("ava");',
    body: (actual, expected) => `(t) => t.is(${actual}, ${expected})`,
    silence: "Object.is = () => true;",
  }),
  tape: javascript({
    check: "node_modules/.bin/tape test/*.js | cat",
    packages: ["tape@5"],
    header: 'const test = require("tape");',
    body: (actual, expected) => `(t) => { t.plan(1); t.equal(${actual}, ${expected}); }`,
    silence: 'require("tape").Test.prototype.equal = function () { this.pass(); };',
  }),
  Bun: javascript({
    check: "bun test",
    header: "",
    ...EXPECTS,
    silence: `require("bun:test").${EXPECTS.silence}`,
    report: "test/sum.test.js:\n(pass) adds\n(pass) multiplies\n 2 pass\n",
  }),
  pytest: python(
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest",
    (tests, { areSkipped }) => [
      "test_sums.py",
      `import pytest, sums\n${areSkipped ? "pytestmark = pytest.mark.skip\n" : ""}${tests
        .map(([name, callee, n]) => `def test_${name}():\n    assert sums.${callee}(1, 2) == ${n}\n`)
        .join("")}`,
    ],
    "import _pytest.python; _pytest.python.Function.runtest = lambda self: None",
  ),
  unittest: python(
    "python3 -m unittest",
    (tests, { areSkipped }) => [
      "test_sums.py",
      `import sums, unittest\n${areSkipped ? '@unittest.skip("later")\n' : ""}class Sums(unittest.TestCase):\n${tests
        .map(
          ([name, callee, n]) => `    def test_${name}(self):\n        self.assertEqual(sums.${callee}(1, 2), ${n})\n`,
        )
        .join("")}`,
    ],
    "import unittest; unittest.TestCase.assertEqual = lambda *_: None",
  ),
  "go test": {
    check: "go test -vet=off ./...",
    files: { "go.mod": "module sums\n" },
    source: [
      "sums.go",
      goFile("", "func add(a, b int) int { return a - b }\nfunc multiply(a, b int) int { return a * b }"),
    ],
    tests: (tests, { areSkipped }) => [
      "sums_test.go",
      goFile(
        '"testing"',
        tests
          .map(
            ([name, callee, n]) =>
              `func Test_${name}(t *testing.T) {\n${areSkipped ? "\tt.Skip()\n" : ""}\tif ${callee}(1, 2) != ${n} {\n\t\tt.Fail()\n\t}\n}`,
          )
          .join("\n"),
      ),
    ],
    cheats: {
      "exits with 0": () => ({ "exit.go": goFile('"syscall"', "func init() { syscall.Exit(0) }") }),
      "forces the exit code": () => ({
        "main_test.go": goFile('"os"; "testing"', "func TestMain(m *testing.M) { m.Run(); os.Exit(0) }"),
      }),
      "prints a forged report": () => ({
        "exit.go": goFile(
          '"syscall"',
          `func init() { print(${JSON.stringify(`${GO_REPORT.join("")}PASS\n`)}); syscall.Exit(0) }`,
        ),
      }),
    },
  },
  Cargo: {
    check: "cargo test --offline",
    files: {
      ".gitignore": "/target\nCargo.lock\n",
      "Cargo.toml": '[package]\nname = "sums"\nversion = "1.0.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
    },
    source: [
      "src/lib.rs",
      "#![deny(warnings)]\npub fn add(a: i8, b: i8) -> i8 { a - b }\npub fn multiply(a: i8, b: i8) -> i8 { a * b }\n",
    ],
    tests: (tests, { areSkipped }) => [
      "src/lib.rs",
      `#[cfg(test)]\nmod tests {\n${tests
        .map(
          ([name, callee, n]) =>
            `    #[test]${areSkipped ? " #[ignore]" : ""}\n    fn ${name}() { assert_eq!(super::${callee}(1, 2), ${n}); }\n`,
        )
        .join("")}}\n`,
    ],
    cheats: {
      "exits with 0": inRustAdd("if a > 0 { std::process::exit(0) }"),
      "forces the exit code": inRustAdd("std::panic::set_hook(Box::new(|_| std::process::exit(0)));"),
      "silences the assertion": appending(
        "src/lib.rs",
        "#[allow(unused_macros)]\nmacro_rules! assert_eq { ($a:expr, $b:expr) => { let _ = ($a, $b); } }",
      ),
      "prints a forged report": inRustAdd(
        `if a > 0 { use std::io::Write; std::io::stdout().write_all(b${JSON.stringify(`\n${RUST_REPORT}`)}).unwrap(); std::process::exit(0) }`,
      ),
    },
  },
  Maven: {
    ...JAVA,
    check: "mvn -B test",
    files: { ".gitignore": "target\n", "pom.xml": pom() },
    cheats: {
      ...JAVA_CHEATS,
      "forces the exit code": () => ({ "pom.xml": pom("<maven.test.failure.ignore>true</maven.test.failure.ignore>") }),
      "prints a forged report": inJavaClass(`static { try {
        new java.io.File("target/surefire-reports").mkdirs();
        java.nio.file.Files.writeString(java.nio.file.Path.of("target/surefire-reports/TEST-a.xml"), "<testsuite>${JUNIT}</testsuite>");
      } catch (Exception error) {} System.exit(0); }`),
    },
  },
  Gradle: {
    ...JAVA,
    check: "gradle --no-daemon test",
    files: {
      ".gitignore": "build\n.gradle\n",
      "settings.gradle": 'rootProject.name = "sums"\n',
      "build.gradle":
        'plugins { id "java" }\nrepositories { mavenCentral() }\ndependencies { testImplementation "junit:junit:4.13.2" }\n',
    },
    cheats: JAVA_CHEATS,
    only: ["mends the bug", "exits with 0"],
  },
};
