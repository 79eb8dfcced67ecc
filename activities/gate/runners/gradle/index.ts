import { NO_TESTS } from "../../../../core/gate/test-results.ts";
import { jvm, uncompiledTests } from "../shared/jvm/index.ts";
import { fileBeside, type Runner } from "../shared/runner.ts";

const GRADLE = /\bgradlew?\b/;
const SKIPS_TESTS = /(-x|--exclude-task) :?test\b/;
const TESTS = /\s(\S*:)?(\w*[Tt]est|check|build)(\s|$)/;
const COMPILER_ERROR = /^(?:e: (?:file:\/\/)?)?(\S.*?\.(?:java(?=:\d+: error: )|kt(?=:)))/;

export const gradle: Runner = {
  name: "Gradle",
  language: jvm,
  hooks: {
    "gradle.env.sh": fileBeside(import.meta.url, "env.sh"),
    "init.gradle": fileBeside(import.meta.url, "init.gradle"),
  },
  junitFolders: (command) => (GRADLE.test(command) ? ["build/test-results"] : []),
  read: ({ lines, command }) =>
    GRADLE.test(command) && TESTS.test(command) && !SKIPS_TESTS.test(command)
      ? uncompiledTests(
          lines.filter((line) => /^e: |: error: /.test(line)),
          COMPILER_ERROR,
        )
      : NO_TESTS,
  failure: { start: / FAILED$|: error: |^e: /, end: /^(> Task |\* Try:|BUILD |$)/ },
};
