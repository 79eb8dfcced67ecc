import { z } from "zod";
import type { TestReport, TestResult } from "../../../../core/gate/test-results.ts";
import { parseJson } from "../../../../core/json.ts";
import { outcomeOf, type Traces } from "../shared/runner.ts";

const RUNNING = /^=== (RUN|PAUSE|CONT|NAME) *(\S*)$/;
/** It follows, on the same line, whatever a test has printed with no newline. */
const RESULT = /--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$/;
const PACKAGE = /^(ok {2}|FAIL)\t(\S+)( \[(?:build|setup) failed\])?/;

const Event = z.object({ Package: z.string(), Output: z.string() });

/** The lines that `go test -json` wraps, with each package's together. */
function unwrapped(lines: string[]): string[] {
  const events = lines.flatMap((line) => (line.startsWith('{"Time":') && Event.safeParse(parseJson(line)).data) || []);
  const byPackage = new Map<string, string>();
  for (const { Package, Output } of events) byPackage.set(Package, (byPackage.get(Package) ?? "") + Output);
  return [...byPackage.values()].flatMap((text) => text.split("\n"));
}

/** A package's tests come before the line that names it. */
export function readGo({ lines }: Traces): TestReport {
  const report: TestReport = { tests: [], unloaded: [] };
  let pending: TestResult[] = [];
  const unfinished = new Set<string>();
  for (const line of [...lines, ...unwrapped(lines)]) {
    const [, event, started] = RUNNING.exec(line) ?? [];
    if (event === "RUN" && started) unfinished.add(started);
    const [, word, name] = RESULT.exec(line) ?? [];
    if (name && (unfinished.delete(name) || /^ *---/.test(line))) pending.push({ name, outcome: outcomeOf(word) });
    // The package got to its end, so these were only printed by its tests.
    if (/^(PASS|FAIL)$/.test(line)) unfinished.clear();
    const [, status, file, unbuilt] = PACKAGE.exec(line) ?? [];
    if (file === undefined) continue;
    for (const each of unfinished) pending.push({ name: each, outcome: "failed" });
    if (unbuilt || (status === "FAIL" && pending.length === 0)) report.unloaded.push(file);
    for (const test of pending) report.tests.push({ ...test, name: `${file} > ${test.name}`, file });
    pending = [];
    unfinished.clear();
  }
  return report;
}

/** As `go test` prints without -v: a test's log only if it fails, and nothing of a listed package that passes. */
export function quietGo(lines: string[], { command, notes }: Traces): string[] {
  if (notes.has("Go is verbose") || /\bgo test\b.* -v\b/.test(command)) return lines;
  if (!lines.some((line) => line.startsWith("=== RUN") || line === "testing: warning: no tests to run")) return lines;
  const listsPackages = !/\bgo test( +-\S+)* *($|[;&|])| -(bench|fuzz)\b/.test(command);
  const kept: string[] = [];
  const logs = new Map<string, string[]>();
  let [log, packageStart]: [string[]?, number?] = [];
  for (const line of lines) {
    const [, event, running = ""] = RUNNING.exec(line) ?? [];
    const [, word, name = ""] = (/^ *---/.test(line) && RESULT.exec(line)) || [];
    const [, status] = PACKAGE.exec(line) ?? [];
    if (event || line === "testing: warning: no tests to run") packageStart ??= kept.length;
    if (event) logs.set(running, (log = logs.get(running) ?? []));
    else if (word === "FAIL") for (const each of [line, ...(logs.get(name) ?? [])]) kept.push(each);
    else if (log && word === undefined && line.startsWith("    ")) log.push(line);
    else if (word === undefined) {
      if (status === "ok  " && listsPackages) kept.length = packageStart ?? kept.length;
      kept.push(line);
    }
    if (word || status) log = undefined;
    if (status) {
      packageStart = undefined;
      logs.clear();
    }
  }
  return kept;
}
