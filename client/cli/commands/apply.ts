import { buffer } from "node:stream/consumers";
import type { Command } from "@commander-js/extra-typings";
import { UsageError } from "../../../core/errors.ts";
import { oneLine, plural, shellWord, shortId } from "../../../core/text.ts";
import { displayPath } from "../../../core/tree.ts";
import type { Applied } from "../../changes/run-changes.ts";
import { type Terminal, write } from "../../display/terminal.ts";
import type { RunHandle } from "../../sdk/run-handle.ts";
import { connected, interruption, subcommand } from "../invocation.ts";
import { describeSkipped } from "../show-run.ts";

/** Handing a run's changes over to the user. */
export function addApplyCommands(program: Command): void {
  subcommand(program, "apply <run>", "merge a run's changes into your files")
    .option("--dry-run", "only say what would be written")
    .option("--undo", "take back the last apply")
    .option("--force", "apply a run that did not pass the gate")
    .option("--all", "include what the project ignores")
    .action((id, options) =>
      connected(options, async ({ drover, terminal }) => {
        const run = await drover.get(id);
        const { dryRun, undo, force, all } = options;
        using interrupt = interruption();
        const result = await run.apply({ dryRun, undo, force, all, signal: interrupt.signal });
        await terminal.result(result, () => showApplied(terminal, result, { ...options, id: shortId(run.id) }));
        return result.conflicts.length > 0 ? 1 : 0;
      }),
    );

  subcommand(program, "export <run>", "give a run's changes as a patch or a git branch, described by the verdict")
    .option("--patch", "print a patch for `git apply`")
    .option("--branch <name>", "commit to a new branch")
    .action((id, options) => {
      const { patch = false, branch } = options;
      if (patch === (branch !== undefined)) throw new UsageError("Give either --patch or --branch NAME.");
      return connected(options, async ({ drover, terminal }) => {
        const run = await drover.get(id);
        using interrupt = interruption();
        if (branch === undefined) {
          const content = await buffer(run.exportPatch(interrupt));
          // From here on there is nothing to tidy, and a reader may keep the output waiting.
          interrupt[Symbol.dispose]();
          const show = () => (process.stdout.isTTY ? terminal.line(String(content)) : write(process.stdout, content));
          await terminal.result({ patch: String(content) }, show);
          return await explainPatch(terminal, run);
        }
        const exported = await run.exportBranch(branch, interrupt);
        await terminal.result({ branch, ...exported }, () => {
          terminal.line(
            `Made branch ${branch} at ${exported.commit.slice(0, 12)} in ${exported.directory}. Your files and HEAD are as they were.`,
          );
          const mixed = exported.withUncommitted.join(", ");
          if (mixed) terminal.line(["yellow", `The commit also holds your own uncommitted edits to: ${mixed}`]);
        });
      });
    });
}

/** In a subfolder, `git apply` skips every path outside it, and still succeeds. */
async function explainPatch(terminal: Terminal, run: RunHandle): Promise<void> {
  const [{ folder }, workspace] = await Promise.all([run.info(), run.directory()]);
  const { askGit } = await import("../../../store/git/git.ts");
  const prefix = displayPath((await askGit(workspace, ["rev-parse", "--show-prefix"])).output).replace(/\/$/, "");
  if (folder === undefined && prefix === "") return;
  const flag = prefix === "" ? "" : ` --directory=${shellWord(prefix)}`;
  terminal.notice(["dim", `Apply it with: git -C ${shellWord(workspace)} apply${flag} < FILE`]);
}

function showApplied(
  terminal: Terminal,
  { written, conflicts, skipped, state, directory: workspace }: Applied,
  { dryRun, undo, id }: { dryRun?: true; undo?: true; id: string },
): void {
  if (conflicts.length > 0) {
    for (const { path, reason } of conflicts) terminal.line(["red", "  conflict "], `${oneLine(path, 400)}: ${reason}`);
    if (state?.conflicts.length)
      return terminal.line("Nothing was written. Settle these with `drover state set`, and try again.");
    return terminal.line(
      `Nothing was written. Set your edits to these files aside, or use \`drover export ${id} --branch NAME\` and merge with git.`,
    );
  }
  for (const { path, status } of written) terminal.line(`  ${status.padEnd(9)}${oneLine(path, 400)}`);
  for (const key of state?.written ?? []) terminal.line(`  ${"state".padEnd(9)}${key}`);
  const ignored = skipped.filter(({ reason }) => reason === "ignored");
  if (ignored.length > 0) terminal.line(["dim", `  ${describeSkipped(ignored)}`]);
  for (const { path } of skipped.filter(({ reason }) => reason === "excluded")) {
    terminal.line(["yellow", `  Left alone, as the agent never saw yours: ${oneLine(path, 400)}`]);
  }
  const count = `${plural(written.length, "file")} in ${workspace}`;
  if (written.length === 0)
    terminal.line(`There is ${state?.written.length ? "no file" : "nothing"} to write in ${workspace}.`);
  else if (dryRun) terminal.line(`This would change ${count}.`);
  else terminal.line(undo ? `Restored ${count}.` : `Changed ${count}. \`drover apply ${id} --undo\` takes it back.`);
}
