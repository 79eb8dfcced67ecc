import { stripVTControlCharacters } from "node:util";
import { failuresOf, NO_TESTS, type TestReport } from "../../../core/gate/test-results.ts";
import { readJunit } from "./shared/junit.ts";
import { readRecords } from "./shared/records.ts";
import type { Runner, Traces } from "./shared/runner.ts";
import { RUNNERS } from "./table.ts";

/** A longer line is no test's result, and is not worth a pattern's time. */
const MAX_LINE_LENGTH = 2000;
/** A frame of a hook in a stack trace. */
const HOOK_FRAME = /^\s+at .*\/drover-reports\/[\w.-]+:\d+:\d+\)?$/;

interface Sources {
  command: string;
  stdout: string;
  stderr: string;
  /** The output of `PRINT_WRITTEN`. */
  written: string;
  /** JUnit files, with a NUL after each. */
  junit?: string;
  /** The check has named its JUnit files, so no other source has a say in which tests ran. */
  hasReport?: boolean;
  /** Where the command ran. Files are named from there, and those outside it from the root. */
  folder?: string;
}

interface Results {
  /** The tests that it ran, under names that hold from run to run. Undefined if it names none. */
  report?: TestReport;
  /** As the user's own run prints them, but for colours. */
  streams: { stdout: string; stderr: string };
  /** Both of those, with the runners' accounts of failures moved to the top. */
  output: string;
}

export function readResults(sources: Sources): Results {
  const { command, written, junit = "", hasReport, folder = "." } = sources;
  const root = `${written.slice(0, written.indexOf("\n"))}/`;
  const relative = (name: string) => name.replaceAll(`${root}${folder}/`, "").replaceAll(root, "");
  const printed = [sources.stdout, sources.stderr].map((text) => stripVTControlCharacters(text).split("\n"));
  const { reports, ...records } = readRecords(written);
  const lines = printed.flat().flatMap((line) => (line.length > MAX_LINE_LENGTH ? [] : line.replace(/\r$/, "")));
  const traces: Traces = { command, lines, recorded: new Set(reports.keys()), ...records };

  const fromFiles = joined(junit.split("\0").flatMap((xml) => readJunit(xml) ?? []));
  const byRunner = RUNNERS.map((runner) => {
    const own = joined([reports.get(runner.name) ?? NO_TESTS, runner.read?.(traces) ?? NO_TESTS]);
    return { runner, own, writesJunit: Boolean(runner.junitFolders?.(command).length) };
  });
  // What does not compile is in no JUnit file.
  const counted = byRunner.filter(({ writesJunit }) => !hasReport || writesJunit);
  const { tests, unloaded } = joined([...counted.map(({ own }) => own), fromFiles]);
  const report = {
    tests: tests.map(({ name, outcome, file }) => ({
      name: relative(name),
      outcome,
      ...(file && { file: relative(file) }),
    })),
    unloaded: [...new Set(unloaded.map(relative))],
  };

  const [stdout = [], stderr = []] = printed.map((stream) =>
    RUNNERS.reduce((kept, { quiet }) => quiet?.(kept, traces) ?? kept, stream).filter(
      (line) => line.length > MAX_LINE_LENGTH || !HOOK_FRAME.test(line),
    ),
  );
  const failed = byRunner.filter(
    ({ own, writesJunit }) => failuresOf(writesJunit ? joined([own, fromFiles]) : own).length > 0,
  );
  return {
    report: tests.length + unloaded.length > 0 ? report : undefined,
    streams: { stdout: stdout.join("\n"), stderr: stderr.join("\n") },
    output: failuresFirst(
      [stdout, stderr],
      failed.map(({ runner }) => runner),
    ),
  };
}

function joined(parts: TestReport[]): TestReport {
  return { tests: parts.flatMap(({ tests }) => tests), unloaded: parts.flatMap(({ unloaded }) => unloaded) };
}

/** A reader is shown only the two ends of a long output. */
function failuresFirst(streams: string[][], runners: Runner[]): string {
  const failures: string[] = [];
  const rests = streams.map((lines) => {
    let open: Runner["failure"];
    return lines.filter((line) => {
      const start = line.slice(0, MAX_LINE_LENGTH);
      if (open?.end.test(start)) open = undefined;
      open ??= runners.find(({ failure }) => failure?.start.test(start))?.failure;
      if (open) failures.push(line);
      return !open;
    });
  });
  return [failures, ...rests]
    .map((lines) => lines.join("\n"))
    .filter(Boolean)
    .join("\n");
}
