import type { TestReport } from "../../../../core/gate/test-results.ts";
import { javascript } from "../shared/javascript/index.ts";
import { fileBeside, outcomeOf, type Runner } from "../shared/runner.ts";

const RESULT = /^(?:\((pass|fail|skip|todo)\)|([✓✗»✎])) (.*?)(?: \[[\d.]+m?s\])?$/;

export const bun: Runner = {
  name: "Bun",
  language: javascript,
  hooks: {
    "bun.env.sh": fileBeside(import.meta.url, "env.sh"),
    "bun.shim.sh": fileBeside(import.meta.url, "shim.sh"),
  },
  /** A file's name comes before its tests. A long run ends with its skipped and failed tests once more. */
  read({ lines }) {
    const report: TestReport = { tests: [], unloaded: [] };
    const count = (pattern: RegExp) => lines.filter((line) => pattern.test(line)).length;
    if (count(/^bun test v/) === 0) return report;
    let [file, isRecap] = ["", false];
    for (const line of lines) {
      if (/^\d+ tests? (skipped|todo|failed):$/.test(line)) isRecap = true;
      else if (/^ *\d+ pass$/.test(line)) [file, isRecap] = ["", false];
      file = /^(\S.*\.[cm]?[jt]sx?):$/.exec(line)?.[1] ?? file;
      if (isRecap || file === "") continue;
      const [, word, mark, title] = RESULT.exec(line) ?? [];
      const outcome = outcomeOf(word ?? mark);
      const isFailedHook = outcome === "failed" && title?.endsWith("(unnamed)");
      if (line === "# Unhandled error between tests" || isFailedHook) report.unloaded.push(file);
      else if (title !== undefined) report.tests.push({ name: `${file} > ${title}`, outcome, file });
    }
    // With no summary, the process ended in that file.
    if (file !== "" && count(/^ *\d+ pass$/) < count(/^bun test v/)) report.unloaded.push(file);
    return report;
  },
  quiet: (lines, { notes }) =>
    notes.has("Bun was made verbose") ? lines.filter((line) => !/^(\(pass\)|✓) /.test(line)) : lines,
  failure: {
    start: /^( *\d+ \| |error: |# Unhandled error|\(fail\) |✗ )/,
    end: /^(\((pass|skip|todo)\) |✓ |\S.*\.[cm]?[jt]sx?:$| *\d+ (pass$|tests? ))/,
  },
};
