import { chmodSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { findTestCheck } from "../../client/tasks/test-command.ts";
import { describeCheck } from "../../core/gate/check.ts";
import { scratch } from "../support/shared-stack.ts";

const tested = '{"scripts":{"test":"jest"}}';
const pytest = { "pyproject.toml": "[tool.pytest.ini_options]" };
const modules = (...names: string[]) => names.map((name) => `<module>${name}</module>`).join("\n");
const needing = (group) =>
  `<parent><groupId>app</groupId></parent><dependencies><dependency><groupId>${group}</groupId></dependency></dependencies>`;
const mvnw = {
  "pom.xml": "",
  mvnw: "",
  ".mvn/wrapper/maven-wrapper.properties": "distributionUrl=https://example.com/apache-maven-3.9.6-bin.zip\r\n",
};
const gradlew = {
  "settings.gradle.kts": "",
  gradlew: "",
  "gradle/wrapper/gradle-wrapper.properties": "distributionUrl=https\\://example.com/gradle-8.5-all.zip",
};

/** The project's files, the command, and what else there is: the start's folder, programs and files of the home. */
const CASES: [Record<string, string>, string | undefined, { folder?: string; programs?: string[]; home?: string }?][] =
  [
    [{ "package.json": tested }, "npm test"],
    [{ "package.json": `\uFEFF${tested}` }, "npm test"],
    [{ "package.json": '{"scripts":{"test":"echo no test specified"}}' }, undefined],
    [{ "package.json": "{", Makefile: "test:\n\ttrue" }, "make test"],
    [{ "package.json": tested, "pnpm-lock.yaml": "" }, "pnpm test"],
    [{ "package.json": tested, "bun.lock": "" }, "bun run test"],
    [{ "package.json": "{}", "bun.lockb": "", "src/a.test.ts": "" }, "bun test"],
    [{ "package.json": "{}", "bun.lock": "" }, undefined],
    [{ "package.json": '{"packageManager":"yarn@4.4.1","scripts":{"test":"x"}}', "pnpm-lock.yaml": "" }, "yarn test"],
    [
      { "package.json": '{"packageManager":"pnpm@9.0.0"}', "a/package.json": tested },
      "corepack pnpm test",
      { folder: "a", programs: ["corepack"] },
    ],
    [{ "yarn.lock": "", "p/a/package.json": tested }, "yarn test", { folder: "p/a" }],
    [{ "yarn.lock": "", "a/package.json": tested, "a/package-lock.json": "" }, "npm test", { folder: "a" }],
    [{ "package.json": tested, "p/a/package.json": "{}" }, "npm test (at the root)", { folder: "p/a" }],
    [{ "p/a/package.json": tested, "p/a/src/x.js": "" }, "npm test (in p/a)", { folder: "p/a/src" }],

    [{ "go.mod": "", "pkg/a.go": "" }, "go test ./... (at the root)", { folder: "pkg" }],
    [{ "Cargo.toml": "[package]" }, "cargo test"],
    [{ "Cargo.toml": '[package]\n[workspace]\nmembers = ["a"]' }, "cargo test --workspace"],

    [{ "tests/test_a.py": "def test_a(): pass", ".venv/bin/python": "" }, ".venv/bin/python -m pytest"],
    [{ "tests/test_a.py": "class A(unittest.TestCase): pass" }, "python3 -m unittest discover -s tests"],
    [{ ...pytest, "tests/conftest.py": "" }, "python3 -m pytest (at the root)", { folder: "tests" }],
    [{ "package.json": tested, "tool/test_a.py": "" }, "python3 -m pytest", { folder: "tool" }],
    [
      { "pyproject.toml": "pytest\n[project.scripts]", "venv/bin/python": "" },
      'PATH="$PWD/venv/bin:$PATH" venv/bin/python -m pytest',
    ],
    [{ ...pytest, "uv.lock": "" }, "uv run python -m pytest", { programs: ["uv"] }],
    [{ ...pytest, "uv.lock": "", ".venv/bin/python": "" }, "uv run --no-sync python -m pytest", { programs: ["uv"] }],
    [
      { "a/pyproject.toml": "pytest", "uv.lock": "", ".venv/bin/python": "" },
      "../.venv/bin/python -m pytest",
      { folder: "a" },
    ],
    [{ ...pytest, "poetry.lock": "" }, "poetry run python -m pytest", { programs: ["poetry"] }],
    [
      {
        ...pytest,
        "src/a.py": "",
        ".tox/py39/bin/pytest": "",
        ".tox/py312/bin/pytest": "",
        ".tox/py313/bin/python": "",
      },
      'PYTHONPATH="src:$PYTHONPATH" .tox/py312/bin/python -m pytest',
    ],
    [{ ...pytest, "poetry.lock": "", ".venv/bin/python": "" }, ".venv/bin/python -m pytest", { programs: ["poetry"] }],

    [{ "pom.xml": "" }, "mvn test"],
    [mvnw, "./mvnw test"],
    [mvnw, "mvn test", { programs: ["mvn"], home: ".m2/wrapper/dists/apache-maven-3.6.3/x" }],
    [mvnw, "./mvnw test", { programs: ["mvn"], home: ".m2/wrapper/dists/apache-maven-3.9.6/x" }],
    [
      { "pom.xml": modules("a/"), "a/pom.xml": modules("b c"), "a/b c/pom.xml": needing("app") },
      "mvn test -pl 'a/b c' -am (at the root)",
      { folder: "a/b c" },
    ],
    [
      { "pom.xml": modules("a"), "a/pom.xml": needing("${project.groupId}") },
      "mvn test -pl a -am (at the root)",
      { folder: "a" },
    ],
    [{ "pom.xml": modules("a"), "a/pom.xml": needing("junit") }, "mvn test", { folder: "a" }],
    [{ "pom.xml": `<!-- ${modules("a")} -->`, "a/pom.xml": "" }, "mvn test", { folder: "a" }],
    [{ "build.gradle": "" }, "gradle test"],
    [{ "build.gradle": "", "pom.xml": "", ".gradle/x": "" }, "gradle test"],
    [{ "build.gradle": "", "pom.xml": "", "target/x": "" }, "mvn test"],
    [gradlew, "gradle test", { programs: ["gradle"] }],
    [
      { ...gradlew, "a/build.gradle.kts": "" },
      "../gradlew test",
      { folder: "a", programs: ["gradle"], home: ".gradle/wrapper/dists/gradle-8.5-all/x" },
    ],
  ];

function withPrograms(files: Record<string, string>) {
  const directory = scratch(files);
  for (const name of readdirSync(directory)) chmodSync(join(directory, name), 0o755);
  return directory;
}

test.each(CASES.map(([files, command, rest = {}]) => [files, command, rest]))(
  "the test command of %j is %s, given %j",
  (files, command, { folder, programs = [], home = "empty" }) => {
    const env = {
      PATH: withPrograms(Object.fromEntries(programs.map((name) => [name, ""]))),
      HOME: scratch({ [home]: "" }),
    };
    const check = findTestCheck({ workspacePath: withPrograms(files), folder }, env);
    expect(check && describeCheck(check)).toBe(command);
  },
);

test("a wrapper that has lost its executable bit is run by bash", () => {
  expect(findTestCheck({ workspacePath: scratch(gradlew) }, {})?.run).toBe("bash gradlew test");
});
