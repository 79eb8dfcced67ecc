import { isAcceptable } from "../../core/gate/standing.ts";
import { NO_CLIENT } from "../../core/model/agent.ts";
import { formatCost, type Spent } from "../../core/run/budget.ts";
import type { RunInfo } from "../../core/run/run.ts";
import type { RunStatus } from "../../core/run/state.ts";
import { hasEnded, hasPassed } from "../../core/run/status.ts";
import { grantFlags } from "../../core/sandbox/obstacles.ts";
import { tokensOf, type Usage } from "../../core/task/limits.ts";
import { describeBase, oneLine, plural, shortId } from "../../core/text.ts";
import { formatDuration } from "../../core/units.ts";
import type { Changes } from "../changes/index.ts";
import { showVerdict } from "../display/step.ts";
import type { Style, Terminal } from "../display/terminal.ts";
import type { RunHandle } from "../sdk/run-handle.ts";
import { answerCommands, showPending } from "./ask.ts";

const MAX_LISTED_FILES = 30;

function styleOf(status: RunStatus): Style {
  if (!hasEnded(status)) return status === "running" ? "cyan" : "yellow";
  return hasPassed(status) ? "green" : status === "needs_review" ? "yellow" : "red";
}

/** The verdict, the changed files, the cost, and what to type next. */
export async function showRun(terminal: Terminal, run: RunHandle, info: RunInfo): Promise<void> {
  const { status, verdict, summary, output } = info;
  const isJudged = verdict?.status === status;
  terminal.line([styleOf(status), status], `  ${isJudged ? verdict.summary : (summary ?? `at step ${info.head}`)}`);
  if (isJudged) {
    showVerdict(terminal, verdict);
    if (summary?.trim()) terminal.line("\n", ["dim", status === "unchanged" ? "" : "The agent says: "], summary.trim());
  }
  if (info.pending) await showPending(terminal, run, info.pending);
  if (info.queued) terminal.line("\n", ["dim", "Queued behind the running step:"]);
  for (const { type, text, by } of info.queued ?? [])
    terminal.line(`  ${type}${text ? ` ${text}` : ""}`, ["dim", by ? `  by ${oneLine(by)}` : ""]);
  if (output !== undefined) terminal.line("\n", JSON.stringify(output, null, 2));

  const changes = await run.changes({ at: info.head });
  if (changes.files.length + changes.skipped.length > 0) terminal.line();
  showChanges(terminal, changes, MAX_LISTED_FILES);
  terminal.line();
  const field = (label: string, text: string) => terminal.line(["dim", label.padEnd(10)], text);
  field("Run", info.parent ? `${info.id}, from ${shortId(info.parent.run)}@${info.parent.seq}` : info.id);
  const labels = Object.entries(info.labels).map(([name, value]) => `${name}=${value}`);
  if (labels.length > 0) field("Labels", labels.join("  "));
  if (info.base) field("Base", `${describeBase(info.base)}; the gate took ${formatDuration(info.usage.activeMs)}`);
  else field("Used", describeUsage(info.usage));
  if (info.budget.tokens > tokensOf(info.usage)) field("Budget", describeSpent(info.budget));
  if (info.confinement) field("Sandbox", `${info.confinement.backend}: ${info.confinement.mechanisms.join(", ")}`);
  if (run.inspectorUrl) field("Inspector", run.inspectorUrl);
  if (run.temporalUrl) field("Temporal", run.temporalUrl);
  for (const [index, command] of nextCommands(info, changes).entries()) field(index === 0 ? "Next" : "", command);
}

export function showChanges(terminal: Terminal, { files, skipped }: Changes, limit = Infinity): void {
  for (const { path, status, binary, added, removed } of files.slice(0, limit)) {
    const letter = status.charAt(0).toUpperCase();
    if (binary) terminal.line(`  ${letter} ${oneLine(path, 400)}`, ["dim", "  binary"]);
    else terminal.line(`  ${letter} ${oneLine(path, 400)}  `, ["green", `+${added}`], " ", ["red", `-${removed}`]);
  }
  if (files.length > limit) terminal.line(["dim", `  and ${plural(files.length - limit, "more file")}`]);
  if (skipped.length > 0) terminal.line(["dim", `  ${describeSkipped(skipped)}`]);
}

export function describeSkipped(skipped: Changes["skipped"]): string {
  const named = skipped.slice(0, 5).map(({ path, files }) => `${oneLine(path)} (${plural(files, "file")})`);
  const more = skipped.length > 5 ? ` and ${skipped.length - 5} more` : "";
  return `Skipped, as the project ignores them (--all takes them too): ${named.join(", ")}${more}`;
}

function describeUsage({ steps, activeMs, inputTokens, outputTokens, cacheReadTokens, cost }: Usage): string {
  const cached = inputTokens > 0 ? ` (${Math.round((100 * cacheReadTokens) / inputTokens)}% cached)` : "";
  const tokens = `${plural(inputTokens, "token")} in${cached}, ${outputTokens.toLocaleString("en")} out`;
  return `${plural(steps, "step")} in ${formatDuration(activeMs)}; ${tokens}${cost === undefined ? "" : `; ${formatCost(cost)}`}`;
}

function describeSpent({ tokens, cost, activeMs }: Spent): string {
  const spent = [formatDuration(activeMs), plural(tokens, "token"), ...(cost > 0 ? [formatCost(cost)] : [])];
  return `${spent.join("; ")}, with the runs that share it`;
}

function nextCommands(info: RunInfo, { files }: Changes): string[] {
  const { id, status, summary, pending, verdict, confinement } = info;
  const run = shortId(id);
  const diff = files.length > 0 ? [`drover diff ${run}`] : [];
  if (info.isErased) return [`drover log ${run}`, ...diff];
  if (status === "waiting" && pending) return answerCommands(id, pending);
  if (status === "running") return [`drover wait ${run}`, `drover cancel ${run}`];
  if (status === "paused" && summary === NO_CLIENT) return [...diff, `drover mcp --run ${run}`];
  const flags = grantFlags(info.needs ?? {});
  if (flags !== "") return [`drover grant ${run} ${flags}`, `drover resume ${run}`];
  if (status === "paused")
    return [...diff, `drover resume ${run}${/ --limit \S+(?=\.$)/.exec(summary ?? "")?.[0] ?? ""}`];
  if (hasPassed(status) && info.base)
    return files.length > 0
      ? [`drover evidence ${run} --hunks  # which lines does no test hold?`]
      : ["drover check --base main  # judges a branch's commits too"];
  if (hasPassed(status)) return files.length > 0 ? [...diff, `drover apply ${run}`] : [`drover continue ${run} "..."`];
  if (verdict && isAcceptable(verdict)) return [...diff, `drover accept ${run}`];
  // A run that failed before its first turn has nothing to go on from.
  const onward =
    status === "failed" && confinement && !info.base ? [`drover fork ${run}  # goes on, once the cause is mended`] : [];
  return [...onward, `drover log ${run} --full`, ...diff];
}

/** A table of runs, newest first, with the runs that came of each drawn under it in the order of its steps. */
export function showTree(terminal: Terminal, runs: RunInfo[], marked?: string): void {
  const children = new Map<string | undefined, RunInfo[]>(runs.map(({ id }) => [id, []]));
  const roots: RunInfo[] = [];
  for (const run of runs) (children.get(run.parent?.run) ?? roots).push(run);

  const rows: { label: string; run: RunInfo }[] = [];
  const draw = (run: RunInfo, stem: string, below: string) => {
    rows.push({ label: `${stem}${run.id}${run.id === marked ? " *" : ""}`, run });
    const forks = (children.get(run.id) ?? []).toReversed().sort((a, b) => (a.parent?.seq ?? 0) - (b.parent?.seq ?? 0));
    for (const [index, fork] of forks.entries()) {
      const isLast = index === forks.length - 1;
      const relation = fork.relation === "fork" ? "" : `${fork.relation} `;
      draw(fork, `${below}${isLast ? "└" : "├"}─@${fork.parent?.seq} ${relation}`, `${below}${isLast ? "   " : "│  "}`);
    }
  };
  for (const root of roots) draw(root, "", "");

  const width = Math.max(...rows.map(({ label }) => label.length)) + 2;
  terminal.line(["dim", `${"RUN".padEnd(width)}${"STATUS".padEnd(15)}STEP  AGE   TASK`]);
  for (const { label, run } of rows) {
    const rest = `${String(run.head).padEnd(6)}${age(run.createdAt).padEnd(6)}`;
    const task = oneLine(run.name, Math.max(terminal.width - width - 28, 20));
    terminal.line(label.padEnd(width), [styleOf(run.status), run.status.padEnd(15)], rest, task);
  }
}

function age(time: string): string {
  const seconds = Math.max((Date.now() - Date.parse(time)) / 1000, 0);
  const [unit, size] = (
    [
      ["d", 86_400],
      ["h", 3600],
      ["m", 60],
    ] as const
  ).find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Math.floor(seconds / size)}${unit}`;
}
