import { describeCheck, type Evidence } from "../../core/gate/check.ts";
import { describeOrigin, isAcceptable, isForReview } from "../../core/gate/standing.ts";
import type { CheckResult, Verdict } from "../../core/gate/verdict.ts";
import { assistantText, toolCalls } from "../../core/model/message.ts";
import type { ContentOf, Step } from "../../core/run/step.ts";
import { describeIntent, MODEL_TURN, type ToolOutcome } from "../../core/run/tool-call.ts";
import { describeGrants, type MoreGrants } from "../../core/sandbox/grants.ts";
import { oneLine, plural, shortId } from "../../core/text.ts";
import type { Span, Style, Terminal } from "./terminal.ts";

const INDENT = "      ";
const TAIL_LINES = 10;
const MAX_REFUSALS = 5;
const MAX_FRAMES = 3;

/** One line for the step, and a few more where the user must know something. `full` adds what the model saw and said. */
export function showStep(terminal: Terminal, step: Step, options: { full?: boolean; prefix?: string } = {}): void {
  const { full = false, prefix = "" } = options;
  const { headline, details = [], body } = describeStep(step, Math.max(terminal.width - 30 - prefix.length, 40), full);
  const by =
    "by" in step.intent && !["approve", "deny", "answer", "rules", "accept"].includes(step.kind) && step.intent.by;
  if (by) headline.push(["dim", `  by ${oneLine(by, 40)}`]);
  terminal.line(["dim", `${prefix}${String(step.seq).padStart(4)}  `], ...headline);
  for (const detail of details) terminal.line(["dim", prefix], INDENT, ...detail);
  if (full && body) terminal.line(["dim", body.trimEnd().replace(/\r?$/gm, "").replace(/^/gm, `${prefix}${INDENT}│ `)]);
}

export function describeStep(
  step: Step,
  width: number,
  hasBody = false,
): { headline: Span[]; details?: Span[][]; body?: string } {
  const short = (text: string) => oneLine(text, width);
  const titled = (style: Style, title: string, text: string): Span[] => [[style, title], ` ${short(text)}`];
  const by = (style: Style, title: string, text: string): Span[] => [[style, title], ` by ${short(text)}`];
  const tail = (output = "") =>
    hasBody ? [] : lastLines(output).map((line): Span[] => [["dim", `│ ${oneLine(line, width + 20)}`]]);
  const warnings = (lines: string[]) => lines.map((line): Span[] => [["yellow", line]]);
  const withdrawn = ({ withdrawn: hold }: ContentOf<"steer">["outcome"]) =>
    warnings(hold ? [short(`Intent ${hold.id} is withdrawn, unanswered: ${hold.summary}`)] : []);
  const granted = (grants: MoreGrants = {}) => describeGrants(grants).map((line): Span[] => [["dim", short(line)]]);
  switch (step.kind) {
    case "start":
    case "continue": {
      const place = step.kind === "start" && step.outcome.startedIn;
      const where = place && `The workspace is the repository ${place.workspace}. Commands start in ${place.folder}.`;
      return {
        headline: titled("bold", step.kind, step.intent.prompt),
        details: [
          ...(where ? [[where]] : []),
          ...warnings(leftOutLines(step.outcome.leftOut)),
          ...(step.kind === "continue" ? granted(step.intent.grants) : []),
        ],
        body: step.intent.prompt,
      };
    }
    case "baseline": {
      const { evidence, reusedFrom, mcp, notes } = step.outcome;
      const results = evidence.map(
        ({ check, passed, obstacles }) =>
          `${describeCheck(check)} ${passed ? "passes" : obstacles ? "cannot run" : "fails"}`,
      );
      // A runner's last lines are often only its counts.
      const failure = ({ output, report, actual }: Evidence) => [...tail(output), ...(report ? [[short(actual)]] : [])];
      const none = notes ? "a service cannot run" : "the task has no checks";
      const reused = reusedFrom === undefined ? "" : `reused from run ${shortId(reusedFrom)}: `;
      const summary = results.length > 0 ? `${reused}at the start, ${results.join(", ")}` : none;
      return {
        headline: titled("bold", "baseline", mcp ? `${plural(mcp.tools.length, "MCP tool")}; ${summary}` : summary),
        details: [
          ...warnings([...(mcp?.notes ?? []), ...(notes ?? [])]),
          ...evidence.flatMap((each) => [...(each.passed ? [] : failure(each)), ...warnings(refusalsIn(each))]),
        ],
        body: [...(mcp?.tools ?? []), ...evidence.map(({ output }) => output)].join("\n"),
      };
    }
    case "model": {
      const text = assistantText(step.outcome.message);
      const calls = plural(toolCalls(step.outcome.message).length, "tool call");
      return {
        headline: [["cyan", "model"], text.trim() ? ` ${short(text)}` : ["dim", ` ${calls}`]],
        details: warnings(step.outcome.notes ?? []),
        body: text,
      };
    }
    case "change":
      return { headline: titled("bold", "change", step.outcome.files ? plural(step.outcome.files, "file") : "none") };
    case "overflow":
      return { headline: titled("yellow", "overflow", step.intent.reason) };
    case "compact":
      return { headline: titled("cyan", "compact", step.outcome.notes), body: step.outcome.notes };
    case "setup":
    case "compensate":
    case "tool": {
      if (step.kind === "tool" && step.intent.tool === MODEL_TURN && !step.outcome.isError)
        return { headline: titled("cyan", "model", step.outcome.text), body: step.outcome.text };
      const title = step.kind === "compensate" ? undoTitle(step.intent) : step.kind === "setup" ? "setup " : "";
      const what = short(title + describeIntent(step.intent));
      const { refusals = [], text, isError, stdout = "", stderr = "", stack } = step.outcome;
      const frames = stack?.match(/(?<=^ +)at .*/gm)?.slice(0, hasBody ? 0 : MAX_FRAMES) ?? [];
      return {
        headline: [what, ...failureOf(step.outcome, width - what.length + 18)],
        details: [
          ...(step.kind === "setup" && isError ? tail(`${stdout}\n${stderr}`) : []),
          ...frames.map((frame): Span[] => [["dim", oneLine(frame, 400)]]),
          ...warnings(refusals),
          ...warnings((step.kind === "compensate" && step.outcome.notes) || []),
        ],
        body: stack === undefined ? text : `${text}\n\n${stack}`,
      };
    }
    case "hold":
      return {
        headline: titled("yellow", `held as ${step.outcome.id}`, step.outcome.summary),
        body: JSON.stringify(step.intent.args, null, 2),
      };
    case "approve": {
      const changed = step.intent.args === undefined ? "" : ", with other arguments";
      return { headline: [["green", "approved"], ` by ${short(step.intent.by)}${changed}`] };
    }
    case "deny":
      return { headline: by("red", "denied", [step.intent.by, step.intent.reason].filter(Boolean).join(": ")) };
    case "answer":
      return { headline: by("green", "answered", `${step.intent.by}: ${step.intent.text}`), body: step.intent.text };
    case "rules":
      return { headline: titled("bold", "rules", `of ${step.intent.by}: ${JSON.stringify(step.intent.rules)}`) };
    case "erased":
      return { headline: [["dim", `${step.intent.was}: erased`]] };
    case "steer":
      return {
        headline: titled("bold", "steer", step.intent.text),
        details: withdrawn(step.outcome),
        body: step.intent.text,
      };
    case "grant":
      return {
        headline: [["bold", "grant"], step.outcome.resumed ? ", and resume" : ""],
        details: granted(step.intent.grants),
      };
    case "ignored":
      return {
        headline: titled(
          "yellow",
          "ignored",
          `${step.intent.signal}: ${step.outcome.reason} ${step.intent.text ?? ""}`,
        ),
        body: step.intent.text,
      };
    case "accept":
      return { headline: by("bold", "accepted", `${step.intent.by}: ${step.intent.paths.join(", ")}`) };
    case "diverge": {
      const { savedSteps, savedTokens, notes } = step.outcome;
      const saved = `reused ${plural(savedSteps, "step")} and saved ${plural(savedTokens, "token")}`;
      return { headline: [["bold", "live"], ` from step ${step.intent.to}: ${saved}`], details: warnings(notes) };
    }
    case "verify": {
      const { verdict, text } = step.outcome;
      if (verdict === undefined) return { headline: ["finish", ...failureOf(step.outcome, width)], body: text };
      const status: Span = [verdict.passed ? "green" : "red", verdict.status];
      return { headline: ["finish → ", status, `  ${verdict.summary}`], details: verdictDetails(verdict), body: text };
    }
    case "pause":
    case "fail":
      return {
        headline: titled(step.kind === "pause" ? "yellow" : "red", step.kind, step.intent.reason),
        body: step.intent.reason,
      };
    case "resume":
      return { headline: [["bold", "resume"]] };
    case "cancel":
      return {
        headline: [["bold", "cancel"]],
        details: [...withdrawn(step.outcome), ...warnings(step.outcome.notes ?? [])],
      };
    case "fork": {
      const { run, seq, steer } = step.intent;
      return {
        headline: [["bold", "fork"], ` of ${short(`${run}@${seq}${steer ? `: ${steer}` : ""}`)}`],
        details: [...warnings(step.outcome.notes), ...granted(step.intent.grants)],
      };
    }
    case "revert":
      return { headline: [["bold", "revert"], ` to step ${step.intent.to}`], details: warnings(step.outcome.notes) };
  }
}

function undoTitle({ run, seq, attempt = 1 }: ContentOf<"compensate">["intent"]): string {
  return `compensate ${run === undefined ? `step ${seq}` : `${shortId(run)}@${seq}`}${attempt > 1 ? `, try ${attempt}` : ""}: `;
}

function lastLines(output: string): string[] {
  return output
    .split("\n")
    .filter((line) => line.trim() !== "")
    .slice(-TAIL_LINES);
}

function refusalsIn({ connections = [] }: Evidence): string[] {
  return [...new Set(connections.flatMap(({ refusal }) => refusal ?? []))].slice(0, MAX_REFUSALS);
}

function failureOf({ isError, timedOut, exitCode, text }: ToolOutcome, width: number): Span[] {
  if (!isError) return [];
  return [["red", `  ${timedOut ? "timed out" : exitCode ? `exit ${exitCode}` : oneLine(text, Math.max(width, 30))}`]];
}

const LEFT_OUT: Record<string, string> = {
  excluded: "Kept out of the sandbox (the task's `exclude` decides)",
  special: "Left out, as sockets, FIFOs or devices",
  unreadable: "Left out, as unreadable",
};

function leftOutLines(leftOut: { path: string; reason: string }[]): string[] {
  return Object.entries(LEFT_OUT).flatMap(([reason, label]) => {
    const paths = leftOut.filter((item) => item.reason === reason).map(({ path }) => oneLine(path));
    const more = paths.length > 8 ? ` and ${paths.length - 8} more` : "";
    return paths.length > 0 ? [`${label}: ${paths.slice(0, 8).join(", ")}${more}`] : [];
  });
}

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
  if (isAcceptable(verdict)) terminal.line("\nIf that is as it should be, `drover accept` passes the run.");
}

/** What went wrong, in short, to go under a step. */
function verdictDetails({ checks }: Verdict): Span[][] {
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

function checkLine(result: CheckResult): Span[] {
  const { description, status } = result;
  const fault: Span = status === "FLAKY" || isForReview(result) ? ["yellow", `~ ${status} `] : ["red", `✗ ${status} `];
  return [status === "VERIFIED" ? ["green", "✓ "] : fault, description, ["dim", `  (${describeOrigin(result)})`]];
}
