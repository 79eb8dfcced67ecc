import { stripVTControlCharacters } from "node:util";
import { Parser, type Result } from "tap-parser";
import { NO_TESTS, type TestOutcome, type TestReport, type TestResult } from "../../../core/gate/test-results.ts";

/** A longer line is no test's result, and is not worth a pattern's time. */
const MAX_LINE_LENGTH = 2000;

/** What test runners printed. One command may run several, so each reader takes the lines that are its runner's. */
export function readPrinted(output: string): TestReport[] {
  const lines = stripVTControlCharacters(output)
    .split(/\r?\n/)
    .filter((line) => line.length <= MAX_LINE_LENGTH);
  return [readTap, readNodeSpec, readPytest, readGo, readCargo, readBun].map((read) => read(lines));
}

/** From a runner's own word for it. */
function outcomeOf(word = ""): TestOutcome {
  return /^(x?pass(ed)?|ok|✓)$/i.test(word) ? "passed" : /^(fail(ed)?|error|✗)$/i.test(word) ? "failed" : "skipped";
}

function readTap(lines: string[]): TestReport {
  if (!lines.some((line) => /^(TAP version \d+|1\.\.\d+)/.test(line))) return NO_TESTS;
  const points = lines
    .join("\n")
    .split(/^TAP version \d+$/m)
    .flatMap((stream) => Parser.parse(`${stream}\n`, { flat: true }) as [string, Result][])
    .flatMap(([event, point]) => (event === "assert" ? [point] : []));
  return withFilesApart(
    points.map(({ ok, skip, todo, fullname }) => ({
      name: fullname,
      outcome: skip || todo ? "skipped" : ok ? "passed" : "failed",
    })),
  );
}

/** The default of node:test from Node 23 on. A suite opens with ▶ and closes with a result of its own. */
function readNodeSpec(lines: string[]): TestReport {
  if (!lines.some((line) => /^ℹ tests \d+$/.test(line))) return NO_TESTS;
  const tests: TestResult[] = [];
  const suites: string[] = [];
  let isRecap = false;
  for (const line of lines) {
    if (line === "✖ failing tests:") isRecap = true;
    const [, indent = "", mark, title = ""] = /^( *)([▶✔✖﹣⚠]) (.*)$/u.exec(line) ?? [];
    if (mark === undefined || isRecap) continue;
    const [, name, directive] = /^(.*) \([\d.]+ms\)( # .*)?$/.exec(title) ?? [];
    const depth = indent.length / 2;
    if (name === undefined && mark === "▶") suites.splice(depth, Infinity, title);
    else if (suites.length > depth && suites[depth] === name) suites.length = depth;
    else if (name !== undefined) {
      const outcome = directive || mark === "﹣" ? "skipped" : mark === "✔" ? "passed" : "failed";
      tests.push({ name: [...suites.slice(0, depth), name].join(" > "), outcome });
    }
  }
  return withFilesApart(tests);
}

/** node:test gives a file a result of its own when the file reports no test, or dies. */
function withFilesApart(results: TestResult[]): TestReport {
  const isUnloaded = ({ name, outcome }: TestResult) => outcome === "failed" && /^(\/.*|\S+)\.[cm]?[jt]sx?$/.test(name);
  return {
    tests: results.filter((result) => !isUnloaded(result)),
    unloaded: results.filter(isUnloaded).map(({ name }) => name),
  };
}

const PYTEST_PROGRESS = /^(\S+::.*?) (PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)(?: \(.*\))?(?: +\[ *[\d%/ ]+\])?$/;
const PYTEST_SUMMARY = /^(PASSED|FAILED|ERROR) ([^\s[]+(?:\[.*?\])?)(?: - .*)?$/;

/** Both the progress lines and the summary name tests, and the command's own flags may silence either. */
function readPytest(lines: string[]): TestReport {
  if (!lines.some((line) => /\b\d+ (passed|failed|skipped|xfailed|errors?)\b.* in [\d.]+s/.test(line))) return NO_TESTS;
  const tests = new Map<string, TestResult>();
  const unloaded: string[] = [];
  const note = (name: string, word: string) => {
    if (!name.includes("::")) return void unloaded.push(name);
    // A test that passes and then fails in its teardown is reported twice.
    if (tests.get(name)?.outcome === "failed") return;
    tests.set(name, { name, outcome: outcomeOf(word), file: name.split("::")[0] });
  };
  let isSummary = false;
  for (const line of lines) {
    if (/^=+ .* =+$/.test(line)) isSummary = line.includes("short test summary info");
    const [, first, second] = (isSummary ? PYTEST_SUMMARY : PYTEST_PROGRESS).exec(line) ?? [];
    if (first === undefined || second === undefined) continue;
    if (isSummary) note(second, first);
    else note(first, second);
  }
  return { tests: [...tests.values()], unloaded };
}

/** A package's tests come before the line that names it. */
function readGo(lines: string[]): TestReport {
  const report: TestReport = { tests: [], unloaded: [] };
  let pending: TestResult[] = [];
  for (const line of lines) {
    const [, word, name] = /^ *--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$/.exec(line) ?? [];
    if (name) pending.push({ name, outcome: outcomeOf(word) });
    const [, file, unbuilt] = /^(?:ok {2}|FAIL)\t(\S+)( \[(?:build|setup) failed\])?/.exec(line) ?? [];
    if (file === undefined) continue;
    if (unbuilt) report.unloaded.push(file);
    for (const test of pending) report.tests.push({ ...test, name: `${file} > ${test.name}`, file });
    pending = [];
  }
  return report;
}

function readCargo(lines: string[]): TestReport {
  const tests = lines.flatMap((line): TestResult[] => {
    const [, title, word] = /^test (.+?) \.\.\. (ok$|FAILED$|ignored)/.exec(line) ?? [];
    // A documentation test is named by its line, which any edit above it moves.
    const name = title?.replace(/ \(line \d+\)/, "");
    return name ? [{ name, outcome: outcomeOf(word) }] : [];
  });
  const unloaded = lines.flatMap((line) => /^error: could not compile `(.+)` \(.*\btest\b/.exec(line)?.[1] ?? []);
  return { tests, unloaded };
}

/** A file's name comes before its tests. A long run ends with its skipped and failed tests once more. */
function readBun(lines: string[]): TestReport {
  const report: TestReport = { tests: [], unloaded: [] };
  let isRunning = false;
  let file = "";
  for (const line of lines) {
    if (line.startsWith("bun test v")) isRunning = true;
    else if (/^(\d+ tests? (skipped|todo|failed):| *\d+ pass)$/.test(line)) isRunning = false;
    if (!isRunning) continue;
    file = /^(\S.*\.[cm]?[jt]sx?):$/.exec(line)?.[1] ?? file;
    if (line === "# Unhandled error between tests") report.unloaded.push(file);
    const [, word, mark, title] = /^(?:\((pass|fail|skip|todo)\)|([✓✗»✎])) (.*?)(?: \[[\d.]+m?s\])?$/.exec(line) ?? [];
    if (title !== undefined) report.tests.push({ name: `${file} > ${title}`, outcome: outcomeOf(word ?? mark), file });
  }
  return report;
}
