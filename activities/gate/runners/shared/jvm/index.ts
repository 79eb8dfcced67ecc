import { posix } from "node:path";
import type { TestReport } from "../../../../../core/gate/test-results.ts";
import type { Language } from "../runner.ts";
import { rewriteJvm } from "./control.ts";

/** Java and Kotlin. */
export const jvm: Language = {
  files: /\.(java|kt)$/,
  // Reports name the class, which is surer than a method's name.
  titlesIn: () => [],
  unitOf: (path, source) => [/^package ([\w.]+)/m.exec(source)?.[1], posix.parse(path).name].filter(Boolean).join("."),
  control: rewriteJvm,
};

/**
 * The test files that the compiler has refused. A test has no `file`, so any that passes later shows that they build:
 * one of them may be a helper, which never reports a test.
 */
export function uncompiledTests(lines: string[], error: RegExp): TestReport {
  const files = lines.flatMap((line) => error.exec(line)?.[1] ?? []);
  const isTest = (file: string) => /\/(src\/\w*[Tt]est\w*|tests?)\//.test(file) && !file.includes("/src/main/");
  return { tests: [], unloaded: files.filter(isTest) };
}
