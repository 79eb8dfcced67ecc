import { NO_TESTS, type TestReport, type TestResult } from "../../../../core/gate/test-results.ts";
import { withFilesApart } from "../shared/javascript/files.ts";
import { javascript } from "../shared/javascript/index.ts";
import { fileBeside, type Runner } from "../shared/runner.ts";

export const nodeTest: Runner = {
  name: "node:test",
  language: javascript,
  hooks: { "node-test.node.cjs": fileBeside(import.meta.url, "hook.cjs") },
  // A test file that is run by itself starts no process for the hook to listen to.
  read: ({ lines, recorded }) => (recorded.has("node:test") ? NO_TESTS : readSpec(lines)),
  // In TAP, what a file prints as it dies is a comment.
  failure: {
    start: /^\s*not ok |^✖ failing tests:|^# \w*Error\b/,
    end: /^\s*(ok \d|# Subtest: |1\.\.\d)/,
  },
};

/** The default reporter from Node 23 on. A suite opens with ▶ and closes with a result of its own. */
function readSpec(lines: string[]): TestReport {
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
