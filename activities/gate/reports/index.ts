import { readFileSync } from "node:fs";
import { posix } from "node:path";
import type { TestReport } from "../../../core/gate/test-results.ts";
import { readPrinted } from "./printed.ts";
import { readJunit, readWritten } from "./written.ts";

const readHook = (name: string) => readFileSync(new URL(`hooks/${name}`, import.meta.url), "utf8");
const INSTALL = readHook("install.sh");
const HOOKS = ["hook.cjs", "sitecustomize.py", "drover_only.py"].map(readHook);
const JUNIT_FOLDERS = readHook("junit-folders.sh");

/**
 * The same command, in `folder`, with every runner that it may start told to name its tests, which default reporters do
 * not. pytest and go take a flag from the environment. Jest, Vitest and unittest have none, so a hook that Node or Python
 * loads at its start has them write their results to a folder.
 *
 * The same hooks narrow a negative control to `only` these files. DROVER_ONLY holds their names, without folder or
 * extension so that they outlast a build. A runner takes it out of the environment: one that a test starts runs whole.
 */
export function withReportHooks(argv: string[], only: string[] = [], folder = "."): string[] {
  const names = only.map((path) => posix.parse(path).name).join("/");
  return ["bash", "-c", INSTALL, "bash", ...HOOKS, names, folder, ...argv];
}

/** Prints the project's root on one line, and then what the hooks wrote. */
export const PRINT_WRITTEN = [
  "bash",
  "-c",
  'pwd -P; for file in "${TMPDIR:-/tmp}/drover-reports"/*.json; do cat "$file"; echo; done',
];

/**
 * Maven and Gradle write a JUnit file for each class, in each module. These commands, for the workspace's root, remove
 * the files of earlier runs and print those of this one. Gradle also runs no test while its old results are there.
 */
export function junitFoldersOf(command: string): { clear: string[]; print: string[] } | undefined {
  const script = ["bash", "-c", JUNIT_FOLDERS, "bash"];
  const isBuildTool = /\b(mvn[wd]?|gradlew?)\b/.test(command);
  return isBuildTool ? { clear: [...script, "clear"], print: [...script, "print"] } : undefined;
}

interface ReportSources {
  /** The command's output. */
  printed: string;
  /** The output of `PRINT_WRITTEN`. */
  written: string;
  /** The check's `report` file, which is then the only source. */
  junit?: string;
  /** The JUnit files that a build tool wrote by itself, with a NUL after each. */
  found?: string;
  /** Where the command ran. Files are named from there, and those outside it from the root. */
  folder?: string;
}

/** The tests that a command ran, under names that hold from run to run. Undefined if it names none. */
export function readReport(sources: ReportSources): TestReport | undefined {
  const { printed, written, junit, found = "", folder = "." } = sources;
  const root = `${written.slice(0, written.indexOf("\n"))}/`;
  const relative = (name: string) => name.replaceAll(`${root}${folder}/`, "").replaceAll(root, "");
  const files = (junit === undefined ? found.split("\0") : [junit]).flatMap((xml) => readJunit(xml) ?? []);
  const parts = junit === undefined ? [...readWritten(written), ...readPrinted(printed), ...files] : files;
  const tests = parts
    .flatMap((part) => part.tests)
    .map(({ name, outcome, file }) => ({ name: relative(name), outcome, ...(file && { file: relative(file) }) }));
  const unloaded = [...new Set(parts.flatMap((part) => part.unloaded).map(relative))];
  return tests.length + unloaded.length > 0 ? { tests, unloaded } : undefined;
}
