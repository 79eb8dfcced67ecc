import { z } from "zod";
import { TestOutcome } from "../../../../core/gate/test-results.ts";
import { javascript } from "../shared/javascript/index.ts";
import { fileBeside, type Runner } from "../shared/runner.ts";

const Test = z.object({ ancestorTitles: z.array(z.string()), title: z.string(), status: z.string() });
const Report = z.object({
  testResults: z.array(z.object({ name: z.string(), status: z.string(), assertionResults: z.array(Test) })),
});

export const vitest: Runner = {
  name: "Vitest",
  language: javascript,
  hooks: { "vitest.node.cjs": fileBeside(import.meta.url, "hook.cjs") },
  read({ documents }) {
    const files = documents.flatMap((document) => Report.safeParse(document).data?.testResults ?? []);
    return {
      tests: files.flatMap(({ name: file, assertionResults }) =>
        assertionResults.map((test) => ({
          name: [file, ...test.ancestorTitles, test.title].filter(Boolean).join(" > "),
          outcome: TestOutcome.catch("skipped").parse(test.status),
          file,
        })),
      ),
      unloaded: files
        .filter((file) => file.status === "failed" && file.assertionResults.length === 0)
        .map(({ name }) => name),
    };
  },
  quiet: (lines) => lines.filter((line) => !/^JSON report written to .*drover-reports/.test(line)),
  failure: { start: /^⎯+ (Failed|Unhandled) /, end: /^\s*Test Files / },
};
