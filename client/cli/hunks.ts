import { type Command, Option, type OptionValues } from "@commander-js/extra-typings";
import type { Hunk, HunkOutcome, HunkReport } from "../../core/gate/hunks.ts";
import { parseInput } from "../../core/parse.ts";
import { oneLine, plural, shortId } from "../../core/text.ts";
import { Duration, formatDuration } from "../../core/units.ts";
import type { Style, Terminal } from "../display/terminal.ts";
import type { RunHandle } from "../sdk/run-handle.ts";
import { interruption } from "./exit.ts";

const MAX_DIFF_LINES = 40;
const MAX_PLACES = 20;
const DIFF_STYLES: Record<string, Style> = { "+": "green", "-": "red" };

export function withHunksFlags<Args extends unknown[], Flags extends OptionValues>(command: Command<Args, Flags>) {
  return command
    .option("--hunks", "take each source hunk back, and list those that no test notices")
    .addOption(
      new Option("--hunks-budget <time>", "the time for that (default: 30 runs of the checks, from 1m to 10m)")
        .argParser((text) => parseInput(Duration, text, "--hunks-budget"))
        .implies({ hunks: true }),
    );
}

/** Shows the progress, and stops on Ctrl-C. */
export async function tryHunks(terminal: Terminal, run: RunHandle, budget: Duration | undefined): Promise<HunkReport> {
  using interrupt = interruption();
  terminal.status("running the checks with every hunk");
  return await run.hunks({
    budget,
    signal: interrupt.signal,
    onProgress: ({ tried, total }) => terminal.status(`taking back hunk ${tried + 1} of ${total}`, { keepClock: true }),
  });
}

export function showHunks(terminal: Terminal, run: RunHandle, report: HunkReport): void {
  const { hunks, skipped, notes, budgetMs } = report;
  const having = (outcome: HunkOutcome) => hunks.filter((hunk) => hunk.outcome === outcome);
  const [unnoticed, unreached] = [having("unnoticed"), having("not_reached")];
  terminal.line();
  terminal.line([unnoticed.length + unreached.length > 0 ? "yellow" : "green", "hunks"], `  ${headline(report)}`);
  for (const hunk of unnoticed) {
    terminal.line("\n  ", ["bold", placeOf(hunk)]);
    const lines = hunk.diff.split(/\r?\n/).slice(1, -1);
    for (const line of lines.slice(0, MAX_DIFF_LINES))
      terminal.line("    ", [DIFF_STYLES[line.charAt(0)] ?? "dim", line]);
    if (lines.length > MAX_DIFF_LINES)
      terminal.line(["dim", `    and ${plural(lines.length - MAX_DIFF_LINES, "more line")}`]);
  }
  if (unnoticed.length > 0) terminal.line();
  const list = (label: string, places: string[]) => {
    const more = places.length > MAX_PLACES ? ` and ${places.length - MAX_PLACES} more` : "";
    if (places.length > 0) terminal.line(["dim", `  ${label}: `], places.slice(0, MAX_PLACES).join(", ") + more);
  };
  list("The tests fail without", having("noticed").map(placeOf));
  list("The tests hang without", having("timed_out").map(placeOf));
  list("The code does not build or load without", having("broken").map(placeOf));
  list("Not reached", unreached.map(placeOf));
  list(
    "Skipped",
    skipped.map(({ path, reason }) => `${oneLine(path)} (${reason})`),
  );
  for (const note of notes) terminal.line(["dim", `  ${note}`]);
  if (unreached.length === 0 || budgetMs === 0) return;
  const more = `drover evidence ${shortId(run.id)} --hunks-budget ${Math.ceil((4 * budgetMs) / 60_000)}m`;
  terminal.line(`  The budget of ${formatDuration(budgetMs)} ran out. For more: ${more}`);
}

function headline({ hunks, durationMs }: HunkReport): string {
  if (hunks.length === 0) return "The change has no source hunk to take back.";
  const tried = hunks.filter(({ outcome }) => outcome !== "not_reached").length;
  const unnoticed = hunks.filter(({ outcome }) => outcome === "unnoticed").length;
  const count = `${tried === hunks.length ? "" : `${tried} of `}${plural(hunks.length, "source hunk")}`;
  if (tried === 0) return `Tried ${count}.`;
  const finding =
    unnoticed === 0
      ? "None was taken back unnoticed."
      : `No test notices when ${unnoticed === 1 ? "this one is" : `any of these ${unnoticed} is`} taken back:`;
  return `Tried ${count} in ${formatDuration(durationMs)}. ${finding}`;
}

function placeOf({ path, status, lines }: Hunk): string {
  if (status !== "modified") return `${oneLine(path)} (${status})`;
  if (lines === undefined) return oneLine(path);
  return `${oneLine(path)}:${lines.first}${lines.last > lines.first ? `-${lines.last}` : ""}`;
}
