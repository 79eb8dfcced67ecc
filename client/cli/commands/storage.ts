import type { Command } from "@commander-js/extra-typings";
import { plural } from "../../../core/text.ts";
import { formatSize } from "../../../core/units.ts";
import type { GcReport } from "../../../store/gc/collect.ts";
import { readSettings } from "../../../store/settings/settings.ts";
import { restore, type Restored } from "../../backup/index.ts";
import { Terminal } from "../../display/terminal.ts";
import { dropBallastIfTight } from "../../stack/ballast.ts";
import { outputIsOnlyAReport } from "../exit.ts";
import { connected, NO_WORKER_NEEDED, subcommand } from "../invocation.ts";

export function addStorageCommands(program: Command): void {
  subcommand(program, "gc", "remove old runs, or the named ones, and all stored content that no run needs")
    .argument("[runs...]", "ended runs to remove, with the runs that they started")
    .option("--older-than <duration>", "remove ended runs that have not been used for this long (default: 30d)")
    .option("--grace <duration>", "keep whatever was stored this recently (default: 1h)")
    .option("--dry-run", "say what would go, and change nothing")
    .action((runs, options) => {
      // Before the stack is started, which may need the room.
      dropBallastIfTight(readSettings(process.env).home);
      return connected(
        options,
        async ({ drover, terminal }) => {
          terminal.status("Collecting garbage");
          const report = await drover.gc({ ...options, runs: runs.length > 0 ? runs : undefined });
          await terminal.result(report, () => showCollection(terminal, report, options.grace ?? "1h"));
        },
        NO_WORKER_NEEDED,
      );
    });

  subcommand(
    program,
    "backup <directory>",
    "copy the store to a directory, or bring the copy there up to date; runs go on meanwhile",
  ).action((directory, options) =>
    connected(
      options,
      async ({ drover, terminal }) => {
        terminal.status("Backing up");
        const info = await drover.backup(directory);
        await terminal.result(info, () => terminal.line(`${info.directory} holds the store as of ${info.takenAt}.`));
      },
      NO_WORKER_NEEDED,
    ),
  );

  subcommand(program, "restore <directory>", "fill an empty store from a backup").action(async (directory, options) => {
    outputIsOnlyAReport();
    const terminal = new Terminal(options.json);
    const restored = await restore(directory, { onProgress: terminal.progress });
    await terminal.result(restored, () => showRestored(terminal, restored));
  });
}

function showCollection(terminal: Terminal, report: GcReport, grace: string): void {
  const { dryRun, removedRuns, neededRuns, freedBytes, heldBytes } = report;
  for (const id of removedRuns) terminal.line(["red", dryRun ? "would remove " : "removed "], id);
  for (const { run, neededBy } of neededRuns) terminal.line(["dim", `kept ${run}: ${neededBy} needs it`]);
  const [runs, size] = [plural(removedRuns.length, "run"), formatSize(freedBytes)];
  terminal.line(dryRun ? `This would remove ${runs} and free ${size}.` : `Removed ${runs} and freed ${size}.`);
  if (heldBytes > 0)
    terminal.line(`Postgres keeps ${formatSize(heldBytes)} for later runs, until a gc has room to rewrite its table.`);
  if (removedRuns.length > 0) terminal.line(["dim", `What was stored in the last ${grace} stays until a later gc.`]);
}

function showRestored(terminal: Terminal, { takenAt, paused, live, schedules }: Restored): void {
  terminal.line(`The store is as it was at ${takenAt}. \`drover up\` starts it.`);
  if (live.length > 0) terminal.line(`${plural(live.length, "unfinished run")} will go on.`);
  const lists = {
    "These runs are paused, since they may have acted outside after that. Look there, then `drover resume` each:":
      paused,
    "These schedules are paused. `drover schedule resume` each, from a shell that has its keys:": schedules,
  };
  for (const [heading, names] of Object.entries(lists).filter(([, each]) => each.length > 0)) {
    terminal.line(["yellow", heading]);
    for (const name of names) terminal.line(`  ${name}`);
  }
}
