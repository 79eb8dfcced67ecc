import type { Command } from "@commander-js/extra-typings";
import { oneLine } from "../../../core/text.ts";
import type { Terminal } from "../../display/terminal.ts";
import type { VerdictStats } from "../../sdk/stats.ts";
import { connected, reading, showDone, subcommand } from "../invocation.ts";
import { showRun } from "../show-run.ts";

/** Accept and stats. */
export function addGateCommands(program: Command): void {
  subcommand(
    program,
    "accept <run>",
    "pass a run that needs review, because the task needed its changed or failing tests",
  )
    .option("--by <name>", "who accepts, for the verdict (default: your user name)")
    .action((id, options) =>
      connected(options, async ({ drover, terminal }) => {
        const run = await drover.get(id);
        await run.accept({ by: options.by });
        await showDone(terminal, run, (info) => showRun(terminal, run, info));
      }),
    );

  subcommand(program, "stats", "count verdicts by task and model").action((options) =>
    reading(options, async ({ drover, terminal }) => {
      const stats = await drover.stats();
      await terminal.result(stats, () => showStats(terminal, stats));
    }),
  );
}

function showStats(terminal: Terminal, stats: VerdictStats[]): void {
  if (stats.length === 0) return terminal.line("No run has claimed to be done yet.");
  const header = ["TASK", "MODEL", "RUNS", "CLAIMS", "FALSE", "VERDICTS", "FAULTS"];
  const listed = (counts: Record<string, number>) =>
    Object.entries(counts)
      .flatMap(([name, count]) => (count > 0 ? `${count} ${name}` : []))
      .join(", ");
  const rows = stats.map(({ task, model, runs, claims, falseClaims, verdicts, faults, accepted }) => {
    const counts = [runs, claims, falseClaims].map(String);
    return [oneLine(task, 32), oneLine(model, 32), ...counts, listed(verdicts), listed({ ...faults, accepted })];
  });
  const widths = header.map((title, column) =>
    rows.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), title.length),
  );
  const aligned = (row: string[]) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  ");
  terminal.line(["dim", aligned(header).trimEnd()]);
  for (const row of rows) terminal.line(aligned(row).trimEnd());
}
