import { NO_TESTS, type TestReport, type TestResult } from "../../../../core/gate/test-results.ts";
import { python } from "../shared/python/index.ts";
import { fileBeside, outcomeOf, type Runner } from "../shared/runner.ts";

const PROGRESS = /^(\S+::.*?) (PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)(?: \(.*\))?(?: +\[ *[\d%/ ]+\])?$/;
const SUMMARY = /^(PASSED|FAILED|ERROR) ([^\s[]+(?:\[.*?\])?)(?: - .*)?$/;

export const pytest: Runner = {
  name: "pytest",
  language: python,
  hooks: {
    "pytest.env.sh": fileBeside(import.meta.url, "env.sh"),
    "after-_pytest.config.py": fileBeside(import.meta.url, "hook.py"),
  },
  read: ({ lines, recorded }) => (recorded.has("pytest") ? NO_TESTS : readPrinted(lines)),
  quiet(lines, { recorded, command }) {
    if (recorded.has("pytest") || /\s(-\w*v|--verbose|-r\w*[Ap])/.test(command) || !hasEnded(lines)) return lines;
    return lines.filter((line) => !/^PASSED \S+::|^\S+::.* PASSED( +\[ *[\d%/ ]+\])?$/.test(line));
  },
  failure: { start: /^=+ (FAILURES|ERRORS) =+$/, end: /^=+ .* =+$|^-+ (coverage|generated)/ },
};

function hasEnded(lines: string[]): boolean {
  return lines.some((line) => /\b\d+ (passed|failed|skipped|xfailed|errors?)\b.{0,500} in [\d.]+s/.test(line));
}

/** Both the progress lines and the summary name tests, and the command's own flags may silence either. */
function readPrinted(lines: string[]): TestReport {
  if (!hasEnded(lines)) return NO_TESTS;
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
    const [, first, second] = (isSummary ? SUMMARY : PROGRESS).exec(line) ?? [];
    if (first === undefined || second === undefined) continue;
    if (isSummary) note(second, first);
    else note(first, second);
  }
  return { tests: [...tests.values()], unloaded };
}
