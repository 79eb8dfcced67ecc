import type { Command } from "@commander-js/extra-typings";
import { oneLine } from "../../../core/text.ts";
import type { Terminal } from "../../display/terminal.ts";
import type { VerdictStats } from "../../sdk/stats.ts";
import { connected, subcommand } from "../invocation.ts";
import { showRun } from "../show-run.ts";

/** Accept and stats. */
export function addGateCommands(program: Command): void {
  subcommand(program, "accept <run>", "pass a run whose only fault is TAMPERED, because the task needed those changes")
    .option("--by <name>", "who accepts, for the verdict (default: your user name)")
    .action((id, options) =>
      connected(options, async ({ drover, terminal }) => {
        const run = await drover.get(id);
        await run.accept({ by: options.by });
        const info = await run.info();
        await terminal.result(info, () => showRun(terminal, run, info));
      }),
    );

  subcommand(program, "stats", "count verdicts by task and model").action((options) =>
    connected(options, async ({ drover, terminal }) => {
      const stats = await drover.stats();
      await terminal.result(stats, () => showStats(terminal, stats));
    }),
  );
}

function showStats(terminal: Terminal, stats: VerdictStats[]): void {
  if (stats.length === 0) return terminal.line("No run has claimed to be done yet.");
  const header = ["TASK", "MODEL", "RUNS", "CLAIMS", "VERIFIED", "SELF-CHECKED", "UNCHANGED", "REJECTED", "FAULTS"];
  const rows = stats.map(({ task, model, runs, claims, verdicts, faults, accepted }) => {
    const counts = [runs, claims, verdicts.verified, verdicts.self_checked, verdicts.unchanged, verdicts.rejected];
    const reasons = Object.entries({ ...faults, accepted }).filter(([, count]) => count > 0);
    const listed = reasons.map(([reason, count]) => `${count} ${reason}`).join(", ");
    return [oneLine(task, 32), oneLine(model, 32), ...counts.map(String), listed];
  });
  const widths = header.map((title, column) =>
    rows.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), title.length),
  );
  const aligned = (row: string[]) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  ");
  terminal.line(["dim", aligned(header).trimEnd()]);
  for (const row of rows) terminal.line(aligned(row).trimEnd());
}
