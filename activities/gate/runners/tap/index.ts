import { Parser, type Result } from "tap-parser";
import { NO_TESTS } from "../../../../core/gate/test-results.ts";
import { withFilesApart } from "../shared/javascript/files.ts";
import type { Runner } from "../shared/runner.ts";

/** Any program that prints the Test Anything Protocol. */
export const tap: Runner = {
  name: "TAP",
  read({ lines, notes, recorded }) {
    // A hook that has recorded its runner's tests says so if the runner prints them too.
    if (notes.has("prints TAP") || !lines.some((line) => /^(TAP version \d+|1\.\.\d+)/.test(line))) return NO_TESTS;
    const points = lines
      .join("\n")
      .split(/^TAP version \d+$/m)
      .filter((stream) => !recorded.has("node:test") || !/^# duration_ms /m.test(stream))
      .flatMap((stream) => Parser.parse(`${stream}\n`, { flat: true }) as [string, Result][])
      .flatMap(([event, point]) => (event === "assert" ? [point] : []));
    return withFilesApart(
      points.map(({ ok, skip, todo, fullname }) => ({
        name: fullname,
        outcome: skip || todo ? "skipped" : ok ? "passed" : "failed",
      })),
    );
  },
  failure: { start: /^\s*not ok\b/, end: /^\s*(ok\b|# Subtest|1\.\.\d)/ },
};
