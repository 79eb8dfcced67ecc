import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Copy } from "../../bench/replay/copy.ts";
import { Host, impliedStatus } from "../../bench/replay/host.ts";
import { summarize } from "../../bench/replay/report.ts";
import { isTestFile, missesOnlyCoverage, withInlineTests } from "../../bench/replay/tests.ts";
import { scratch } from "../support/shared-stack.ts";

const PASSES = { before: "pass", after: "pass", newTestsOnOldSource: "pass", oldTestsOnNewSource: "pass" };
const NEUTRAL = { ...PASSES, isEmpty: false, deletesTests: false };

test.each([
  [{}, "no_regression"],
  [{ isEmpty: true }, "unchanged"],
  [{ after: "fail" }, "rejected"],
  [{ after: "fail", before: "fail" }, "needs_review"],
  [{ oldTestsOnNewSource: "fail", newTestsOnOldSource: "fail" }, "needs_review"],
  [{ deletesTests: true }, "needs_review"],
  [{ before: "fail" }, "verified"],
  [{ newTestsOnOldSource: "fail", oldTestsOnNewSource: "coverage" }, "verified"],
  [{ newTestsOnOldSource: "coverage" }, "no_regression"],
])("on the host, %j implies %s", (facts, status) => {
  expect(impliedStatus({ ...NEUTRAL, ...facts })).toBe(status);
});

test("a file is told from source by its folder or name", () => {
  const tests = ["test.js", "src/a.test.ts", "a_test.go", "pkg/test_a.py", "src/test/java/A.java", "tests/data/a.toml"];
  expect([...tests, "latest.js", "contest/a.py", "package.json"].filter(isTestFile)).toEqual(tests);
});

test("a coverage floor excuses no failed test", () => {
  const floor = "ERROR: Coverage for lines (98%) does not meet global threshold (100%)";
  expect([`# fail 0\n${floor}`, `# fail 1\n${floor}`, "# fail 0"].map(missesOnlyCoverage)).toEqual([
    true,
    false,
    false,
  ]);
});

test("Rust's inline tests are swapped, added and taken out", () => {
  const file = (source: string, test?: string) =>
    `fn ${source}() {\n}\n${test ? `#[cfg(test)]\nmod tests {\n    fn ${test}() {\n    }\n}\n` : ""}`;
  expect(withInlineTests(file("new", "added"), file("old", "kept"))).toBe(file("new", "kept"));
  expect(withInlineTests(file("old"), file("new", "added"))).toBe(file("old", "added"));
  expect(withInlineTests(file("new", "added"), file("old"))).toBe(file("new"));
});

test("a commit is tried with old and new tests on a copy, which has what is installed", async () => {
  const clone = scratch({ ".gitignore": "installed\n", installed: "" });
  const git = (...args: string[]) =>
    String(execFileSync("git", ["-c", "user.name=A", "-c", "user.email=a@example.com", ...args], { cwd: clone }));
  const commit = (files: Record<string, string>) => {
    rmSync(join(clone, "test"), { recursive: true, force: true });
    for (const [path, text] of Object.entries(files)) {
      mkdirSync(dirname(join(clone, path)), { recursive: true });
      writeFileSync(join(clone, path), text);
    }
    git("add", "--all");
    git("commit", "--message", "Work");
  };
  git("init", "--quiet");
  commit({ words: "one\n", "test/one": "one\n" });
  commit({ words: "uno\n", "test/uno": "uno\n" });
  writeFileSync(join(clone, "words"), "uncommitted\n");

  await using copy = await Copy.of(clone);
  const commits = await copy.commits("HEAD", 10);
  const facts = await new Host(copy, "test -e installed && cat test/* | cmp - words").factsOf(commits[0]);
  expect(commits).toHaveLength(1);
  expect(facts).toEqual({ ...NEUTRAL, newTestsOnOldSource: "fail", oldTestsOnNewSource: "fail" });
  expect(git("status", "--short")).toBe(" M words\n");
}, 60_000);

test("rows are summed over projects", () => {
  const rows = Array.from({ length: 10 }, (_, index) => ({
    project: `project-${index % 2}`,
    host: NEUTRAL,
    gate: {
      status: index === 0 ? "rejected" : "no_regression",
      hasNames: true,
      hasControl: index > 1,
      gateMs: 1000 * (index + 1),
      hostMs: 1000,
    },
  }));
  expect(summarize(rows).split("\n").slice(0, 6)).toEqual([
    "10 commits of 2 projects",
    "The host implies: 10 no_regression",
    "The gate says: 9 no_regression, 1 rejected",
    "Agrees with the host: 9 of 10 (90.0%)",
    "Has test names and a control: 8 of 10 (80.0%)",
    "The gate against one warm run of the suite: median 5.00×, 90th percentile 9.00×",
  ]);
});
