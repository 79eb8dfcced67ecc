import { differsInCommentsOnly, isProse } from "../../activities/gate/hunks/prose.ts";
import { splitIntoHunks } from "../../activities/gate/hunks/source-hunks.ts";
import { canNotice, defaultBudgetMs, outcomeOf } from "../../core/gate/hunks.ts";

/** A name that starts with `!` fails. */
const run = (names: string[], unloaded: string[] = []) => ({
  passed: unloaded.length === 0 && !names.some((name) => name.startsWith("!")),
  report: {
    tests: names.map(
      (name) => ({ name: name.replace("!", ""), outcome: name[0] === "!" ? "failed" : "passed" }) as const,
    ),
    unloaded,
  },
});

test.each([
  ["nothing fails", run(["a"]), run(["a"]), "unnoticed"],
  ["a test fails", run(["a"]), run(["!a"]), "noticed"],
  ["the same test fails as before", run(["a", "!b"]), run(["a", "!b"]), "unnoticed"],
  ["it does so under a generated name", run(["a", "!b 1"]), run(["a", "!b 2"]), "unnoticed"],
  ["another fails in its place", run(["a", "!b"]), run(["!a", "b"]), "noticed"],
  ["a file does not load", run(["a", "b"]), run(["a"], ["b.js"]), "broken"],
  ["a test fails beside that", run(["a", "b"]), run(["!a"], ["b.js"]), "noticed"],
  ["there is no report any more", run(["a"]), { passed: false }, "broken"],
  ["there never was one", { passed: true }, { passed: false }, "noticed"],
])("without a hunk, %s", (_, whole, without, outcome) => {
  expect(outcomeOf(whole, without).outcome).toBe(outcome);
});

test("a check in which nothing passes can notice nothing", () => {
  expect([{ passed: false }, run(["!a"]), run(["a", "!b"])].map(canNotice)).toEqual([false, false, true]);
});

test("the budget follows the checks' time, within bounds", () => {
  expect([100, 5000, 1e6].map(defaultBudgetMs)).toEqual([60_000, 150_000, 600_000]);
});

test("each hunk is taken back alone, byte for byte", () => {
  const gap = "1\r\n2\r\n3\r\n4\r\n5\r\n6\r\n7\r\n";
  const hunks = splitIntoHunks(`a\r\n${gap}gone\r\n${gap}z`, `A\r\nB\r\n${gap}${gap}Z\r\n`);
  expect(hunks.map(({ lines, without }) => [lines, without()])).toEqual([
    [{ first: 1, last: 2 }, `a\r\n${gap}${gap}Z\r\n`],
    [{ first: 10, last: 10 }, `A\r\nB\r\n${gap}gone\r\n${gap}Z\r\n`],
    [{ first: 17, last: 17 }, `A\r\nB\r\n${gap}${gap}z`],
  ]);
});

test("docs and comments are prose, and what only looks like them is not", () => {
  const paths = [
    "README",
    "a/b.md",
    "docs/conf.py",
    "LICENSE-MIT",
    "src/history.py",
    "requirements.txt",
    "src/docs/a.js",
  ];
  expect(paths.filter(isProse)).toEqual(paths.slice(0, 4));
  expect(differsInCommentsOnly("a.ts", "/**\n * One.\n */\nf();\n", "// Two.\n\nf();\n")).toBe(true);
  expect(differsInCommentsOnly("a.py", 'def f():\n    """One."""\n    g()\n', "def f():\n    # Two.\n    g()\n")).toBe(
    true,
  );
  expect(differsInCommentsOnly("a.py", 'x = """One."""\n', 'x = """Two."""\n')).toBe(false);
  expect(differsInCommentsOnly("a.js", 'f("http://a");\n', 'f("http://b");\n')).toBe(false);
  expect(differsInCommentsOnly("a.c", "#define A 1\n", "#define A 2\n")).toBe(false);
  expect(differsInCommentsOnly("a.csv", "a\n", "a\n\n")).toBe(false);
});
