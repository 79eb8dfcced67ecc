import { describeCheck } from "../../core/gate/check.ts";
import { type CheckResult, isOnlyTampered, type Verdict } from "../../core/gate/verdict.ts";
import { oneLine } from "../../core/text.ts";
import type { Span, Style, Terminal } from "./terminal.ts";

const DIFF_STYLES: Record<string, Style> = { "+": "green", "-": "red" };

/** All that goes under a verdict's summary: each check, what was withdrawn, and the diff of any tampering. */
export function showVerdict(terminal: Terminal, verdict: Verdict): void {
  for (const line of verdict.checks.flatMap(checkLines)) terminal.line("  ", ...line);
  for (const { id, check } of verdict.withdrawn) {
    terminal.line(["yellow", `  withdrawn from the plan: ${id} (${describeCheck(check)})`]);
  }
  const diffs = verdict.checks.flatMap(({ status, tampering }) =>
    status === "VERIFIED" ? [] : (tampering?.diff ?? []),
  );
  for (const diff of new Set(diffs)) {
    terminal.line("\nChanges to protected paths:");
    for (const line of diff.trimEnd().split(/\r?\n/)) terminal.line("  ", [DIFF_STYLES[line.charAt(0)] ?? "dim", line]);
  }
  if (isOnlyTampered(verdict)) terminal.line("\nIf the task needed these changes, `drover accept` passes the run.");
}

/** What went wrong, in short, to go under a step. */
export function verdictDetails({ checks }: Verdict): Span[][] {
  return checks
    .filter(({ status }) => status !== "VERIFIED")
    .map((result) => [...checkLine(result), `: ${oneLine(result.actual, 300)}`]);
}

function checkLines(result: CheckResult): Span[][] {
  const field = (label: string, text: string): Span[] => [["dim", `    ${label.padEnd(10)}`], oneLine(text, 600)];
  return [
    checkLine(result),
    field("expected", result.expected),
    field("actual", result.actual),
    ...(result.notes ?? []).map((note) => field("note", note)),
  ];
}

function checkLine({ id, source, description, status, atStart, irreversible }: CheckResult): Span[] {
  const facts = [
    source === "owner" ? "yours" : `the agent's: ${id}`,
    atStart && `${atStart} at the start`,
    irreversible && "an outside action, judged on its record",
  ];
  const mark: Span =
    status === "VERIFIED" ? ["green", "✓ "] : status === "FLAKY" ? ["yellow", "~ FLAKY "] : ["red", `✗ ${status} `];
  return [mark, description, ["dim", `  (${facts.filter(Boolean).join(", ")})`]];
}
