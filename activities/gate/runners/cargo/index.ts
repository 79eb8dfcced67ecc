import type { TestReport } from "../../../../core/gate/test-results.ts";
import { captured, fileBeside, outcomeOf, type Runner, type Traces } from "../shared/runner.ts";
import { rewriteRust } from "./control.ts";
import { withRustTestsOf } from "./inline-tests.ts";
import { testFunctionsIn } from "./items.ts";

const ONLY_BUILDS = /\bcargo( \+\S+)? (check|clippy|build|test[^;&|]* --no-run)\b/;
const RUNS_TESTS = /\bcargo( \+\S+)? (t|test)\b(?![^;&|]* --no-run)/;

export const cargo: Runner = {
  name: "Cargo",
  language: {
    files: /\.rs$/,
    titlesIn,
    control: rewriteRust,
    withTestsOf: withRustTestsOf,
  },
  hooks: {
    "cargo.env.sh": fileBeside(import.meta.url, "env.sh"),
    "cargo.shim.sh": fileBeside(import.meta.url, "shim.sh"),
  },
  read: readCargo,
  quiet: (lines, { notes }) =>
    notes.has("Cargo was made verbose")
      ? lines.filter((line) => !/^test .* \.\.\. ok$|^ +(Compiling|Finished|Running|Doc-tests) /.test(line))
      : lines,
  failure: {
    start: /^(failures:$|error(\[\w+\])?: )/,
    end: /^(test result:|warning: |running \d| +(Compiling|Running|Doc-tests) )/,
  },
};

/** Where a macro declares the tests, each has the name that a call of the macro starts with. */
function titlesIn(source: string): string[] {
  const names = source.includes("test") ? testFunctionsIn(source).map(({ name }) => name) : [];
  return names.includes("$") ? [...names, ...captured(source, /\w! ?[({]\s{0,80}(\w+)/g)] : names;
}

/** A test has no `file`: what fails to build is a crate or a target, and the next run's tests do not name those. */
function readCargo({ lines, command }: Traces): TestReport {
  const report: TestReport = { tests: [], unloaded: [] };
  const isBuild = ONLY_BUILDS.test(command) && !RUNS_TESTS.test(command);
  // Cargo names each program on standard error, and the program starts on standard output.
  const targets = lines.flatMap((line) => /^ +(?:Running (?:unittests )?|Doc-tests )(\S+)/.exec(line)?.[1] ?? []);
  const programs: { hasEnded: boolean }[] = [];
  for (const line of lines) {
    const program = line.startsWith("test result: ") && programs.findLast(({ hasEnded }) => !hasEnded);
    if (/^running \d+ tests?$/.test(line)) programs.push({ hasEnded: false });
    else if (program) program.hasEnded = true;
    const [, title, word] = /^test (.+?) \.\.\. (ok$|FAILED$|ignored)/.exec(line) ?? [];
    // A documentation test is named by its line, which any edit above it moves.
    if (title) report.tests.push({ name: title.replace(/ \(line \d+\)/, ""), outcome: outcomeOf(word) });
    const [, crate] = /^error: could not compile `(.+)` \(.*\btest\b/.exec(line) ?? [];
    if (crate && !isBuild) report.unloaded.push(crate);
  }
  // A test may start its own program again, and have that one die.
  if (programs.length > targets.length) return report;
  for (const [index, { hasEnded }] of programs.entries()) {
    if (!hasEnded) report.unloaded.push((programs.length === targets.length && targets[index]) || "a test program");
  }
  return report;
}
