import { buffer } from "node:stream/consumers";
import type { Command } from "@commander-js/extra-typings";
import { shortId } from "../../../core/text.ts";
import { relayTo, type Style, type Terminal, write } from "../../display/terminal.ts";
import type { DiffOptions, RunHandle } from "../../sdk/run-handle.ts";
import { resolveRef } from "../arguments.ts";
import { connected, interruption, subcommand } from "../invocation.ts";
import { describeSkipped, showChanges } from "../show-run.ts";

/** Getting at a run's files. */
export function addFileCommands(program: Command): void {
  subcommand(program, "diff", "show what a run changed, or how two steps differ")
    .argument("<ref>", "RUN, or RUN@N for its files after step N")
    .argument("[to]", "a second ref")
    .option("--stat", "only list the files")
    .option("--all", "include what the project ignores")
    .action((first, second, options) =>
      connected(options, async ({ drover, terminal }) => {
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
      connected(options, async ({ drover, terminal }) => {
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
      connected(options, async ({ drover, terminal }) => {
        const { run, at = (await run.info()).head } = await resolveRef(drover, ref);
        using interrupt = interruption();
        await run.checkout(directory, { at, signal: interrupt.signal });
        await terminal.result({ run: run.id, seq: at, directory }, () =>
          terminal.line(`Wrote ${shortId(run.id)}@${at} to ${directory}.`),
        );
      }),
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
