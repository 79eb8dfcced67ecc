import type { TestReport } from "../../../core/gate/test-results.ts";
import { readPrinted } from "./printed.ts";
import { readJunit, readWritten } from "./written.ts";

export { junitFoldersOf } from "./junit-folders.ts";
export { PRINT_WRITTEN, withSwitches } from "./switches.ts";

export interface ReportSources {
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
export function readReport({
  printed,
  written,
  junit,
  found = "",
  folder = ".",
}: ReportSources): TestReport | undefined {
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
