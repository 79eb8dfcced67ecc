import { buffer } from "node:stream/consumers";
import type { Command } from "@commander-js/extra-typings";
import { UsageError } from "../../../core/errors.ts";
import { oneLine, plural, shellWord, shortId } from "../../../core/text.ts";
import { displayPath } from "../../../core/tree.ts";
import type { Applied } from "../../changes/run-changes.ts";
import { write } from "../../display/output.ts";
import { relayTo, type Style, type Terminal } from "../../display/terminal.ts";
import type { DiffOptions, RunHandle } from "../../sdk/run-handle.ts";
import { resolveRef } from "../arguments.ts";
import { interruption } from "../exit.ts";
import { connected, NO_WORKER_NEEDED, reading, subcommand } from "../invocation.ts";
import { describeSkipped, showChanges } from "../show-run.ts";

/** Getting at a run's files. */
export function addFileCommands(program: Command): void {
  subcommand(program, "diff", "show what a run changed, or how two steps differ")
    .argument("<ref>", "RUN, or RUN@N for its files after step N")
    .argument("[to]", "a second ref")
    .option("--stat", "only list the files")
    .option("--all", "include what the project ignores")
    .action((first, second, options) =>
      reading(options, async ({ drover, terminal }) => {
        const { run, at } = await resolveRef(drover, second ?? first);
        const from = second === undefined ? undefined : await resolveRef(drover, first);
        const request = { at: at ?? (await run.info()).head, from, all: options.all };
        const changes = await run.changes(request);
        const patch = options.json && !options.stat ? String(await buffer(run.diff(request))) : undefined;
        await terminal.result({ ...changes, patch }, async () => {
          if (options.stat) return showChanges(terminal, changes);
          await showPatch(terminal, run, request);
          if (changes.skipped.length > 0) terminal.notice(["dim", describeSkipped(changes.skipped)]);
        });
      }),
    );

  subcommand(program, "exec", "run a command on a scratch copy of a step")
    .usage("<ref> -- <command...>")
    .showHelpAfterError("Put the command after --, as in: drover exec last -- ls -la")
    .argument("<ref>")
    .argument("<command...>")
    .action((ref, argv, options) =>
      reading(options, async ({ drover, terminal }) => {
        const { run, at } = await resolveRef(drover, ref);
        using interrupt = interruption();
        const relays = { stdout: relayTo(process.stdout), stderr: relayTo(process.stderr) };
        const onOutput = options.json
          ? undefined
          : (stream: keyof typeof relays, chunk: Buffer) => relays[stream](chunk);
        const result = await run.exec(argv, { at, onOutput, signal: interrupt.signal });
        await terminal.result(result, () => {});
        return result.exitCode;
      }),
    );

  subcommand(program, "checkout <ref> <dir>", "write a step's files into a new folder").action(
    (ref, directory, options) =>
      connected(
        options,
        async ({ drover, terminal }) => {
          const { run, at = (await run.info()).head } = await resolveRef(drover, ref);
          using interrupt = interruption();
          await run.checkout(directory, { at, signal: interrupt.signal });
          await terminal.result({ run: run.id, seq: at, directory }, () =>
            terminal.line(`Wrote ${shortId(run.id)}@${at} to ${directory}.`),
          );
        },
        NO_WORKER_NEEDED,
      ),
  );
}

const PATCH_STYLES: [RegExp, Style][] = [
  [/^(diff |index |--- |\+\+\+ )/, "bold"],
  [/^@@/, "cyan"],
  [/^\+/, "green"],
  [/^-/, "red"],
];

/** A pipe gets the exact bytes. A terminal gets colours, and no control character of the files'. */
async function showPatch(terminal: Terminal, run: RunHandle, request: DiffOptions): Promise<void> {
  if (!process.stdout.isTTY) {
    for await (const chunk of run.diff(request)) await write(process.stdout, chunk);
    return;
  }
  const text = String(await buffer(run.diff({ ...request, forReading: true })));
  for (const line of text.split(/\r?\n/).slice(0, -1)) {
    const style = PATCH_STYLES.find(([pattern]) => pattern.test(line))?.[1];
    terminal.line(style ? [style, line] : line);
  }
}

/** Handing a run's changes over to the user. */
export function addApplyCommands(program: Command): void {
  subcommand(program, "apply <run>", "merge a run's changes into your files")
    .option("--dry-run", "only say what would be written")
    .option("--undo", "take back the last apply")
    .option("--force", "apply a run that did not pass the gate")
    .option("--all", "include what the project ignores")
    .action((id, options) =>
      connected(
        options,
        async ({ drover, terminal }) => {
          const run = await drover.get(id);
          const { dryRun, undo, force, all } = options;
          using interrupt = interruption();
          const result = await run.apply({ dryRun, undo, force, all, signal: interrupt.signal });
          await terminal.result(result, () => showApplied(terminal, result, { ...options, id: shortId(run.id) }));
          return result.conflicts.length > 0 ? 1 : 0;
        },
        NO_WORKER_NEEDED,
      ),
    );

  subcommand(program, "export <run>", "give a run's changes as a patch or a git branch, described by the verdict")
    .option("--patch", "print a patch for `git apply`")
    .option("--branch <name>", "commit to a new branch")
    .action((id, options) => {
      const { patch = false, branch } = options;
      if (patch === (branch !== undefined)) throw new UsageError("Give either --patch or --branch NAME.");
      return (patch ? reading : connected)(
        options,
        async ({ drover, terminal }) => {
          const run = await drover.get(id);
          using interrupt = interruption();
          if (branch === undefined) {
            const content = await buffer(run.exportPatch(interrupt));
            // From here on there is nothing to tidy, and a reader may keep the output waiting.
            interrupt[Symbol.dispose]();
            const show = () => (process.stdout.isTTY ? terminal.line(String(content)) : write(process.stdout, content));
            await terminal.result({ patch: String(content) }, show);
            // Only a hint, which needs the folder to be still there.
            return await explainPatch(terminal, run).catch(() => {});
          }
          const exported = await run.exportBranch(branch, interrupt);
          await terminal.result({ branch, ...exported }, () => {
            terminal.line(
              `Made branch ${branch} at ${exported.commit.slice(0, 12)} in ${exported.directory}. Your files and HEAD are as they were.`,
            );
            const mixed = exported.withUncommitted.join(", ");
            if (mixed) terminal.line(["yellow", `The commit also holds your own uncommitted edits to: ${mixed}`]);
          });
        },
        NO_WORKER_NEEDED,
      );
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
