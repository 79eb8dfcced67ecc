import { NO_TESTS } from "../../../../core/gate/test-results.ts";
import { jvm, uncompiledTests } from "../shared/jvm/index.ts";
import { fileBeside, type Runner } from "../shared/runner.ts";

const MAVEN = /\bmvn[wd]?\b/;
const TESTS = /\s(test|verify|package|install|integration-test)(\s|$)/;
const SKIPS_TESTS = /-D(skipTests|maven\.test\.skip)(?!=false)/;
const COMPILER_ERROR = /^\[ERROR\] (?:file:\/\/)?(.+?\.(?:java|kt)):/;

export const maven: Runner = {
  name: "Maven",
  language: jvm,
  hooks: { "maven.env.sh": fileBeside(import.meta.url, "env.sh") },
  junitFolders: (command) => (MAVEN.test(command) ? ["target/surefire-reports", "target/failsafe-reports"] : []),
  read: ({ lines, command }) =>
    MAVEN.test(command) && TESTS.test(command) && !SKIPS_TESTS.test(command)
      ? uncompiledTests(lines, COMPILER_ERROR)
      : NO_TESTS,
  failure: { start: /^\[ERROR\] |<<< (FAILURE|ERROR)!/, end: /^\[(INFO|WARNING)\]|^Running / },
};
