import type { Command } from "@commander-js/extra-typings";
import { DEFAULTS_FILE } from "../../../core/defaults.ts";
import { RefusedError } from "../../../core/errors.ts";
import { describeCheck } from "../../../core/gate/check.ts";
import type { Duration } from "../../../core/units.ts";
import type { Terminal } from "../../display/terminal.ts";
import type { CheckOptions } from "../../runs/check.ts";
import type { RunHandle } from "../../sdk/run-handle.ts";
import { label } from "../arguments.ts";
import { follow, importing } from "../follow.ts";
import { grantsFrom, showRegistries, withGrantFlags } from "../grant-flags.ts";
import { showHunks, tryHunks, withHunksFlags } from "../hunks.ts";
import { INTERRUPTED, wasInterrupted } from "../exit.ts";
import { connected, JSON_FLAG } from "../invocation.ts";
import { askToApprove, tolerated, withGateFlags } from "../task-flags.ts";

/** The gate, on work that no agent of Drover's did. */
export function addCheckCommand(program: Command): void {
  const command = program
    .command("check")
    .description("put your own changes through the gate; needs no model")
    .option("--base <ref>", "judge all since this branch or commit, as a pull request (default: HEAD)")
    .option("--workspace <dir>", "the project's folder (default: the repository that you are in)");
  withGrantFlags(withHunksFlags(withGateFlags(command)))
    .option("--label <name=value>", "a label, for `list` to filter by (repeatable)", label)
    .option(...JSON_FLAG)
    .action((flags) =>
      connected(flags, async ({ drover, terminal }) => {
        const { base, workspace, setup, protect, expectChange, registries } = flags;
        const options: CheckOptions = {
          base,
          workspace,
          setup,
          protect,
          expectChange,
          registries,
          checks: flags.check,
          tolerate: tolerated(undefined, flags.tolerate),
          labels: flags.label,
          grants: await grantsFrom(terminal, { ...flags, registries: undefined }, "."),
          approveDefaults: (file) => askToApprove(terminal, file, `The base's ${DEFAULTS_FILE}`),
          onSettings: showSettings(terminal),
        };
        const run = await importing(terminal, (controls) => drover.check({ ...options, ...controls }));
        return flags.hunks ? followWithHunks(terminal, run, flags.hunksBudget) : follow(terminal, [run], { from: 0 });
      }),
    );
}

/** The verdict comes first, and alone decides the exit code. */
async function followWithHunks(terminal: Terminal, run: RunHandle, budget: Duration | undefined): Promise<number> {
  const exitCode = await follow(terminal.withoutJson(), [run], { from: 0 });
  const info = await run.info();
  const isJudged = info.verdict !== undefined && exitCode !== INTERRUPTED;
  const hunks = isJudged ? await tryHunks(terminal, run, budget).catch(reportFailure(terminal)) : undefined;
  await terminal.result({ ...info, hunks }, () => hunks && showHunks(terminal, run, hunks));
  return exitCode;
}

function reportFailure(terminal: Terminal) {
  return (error: unknown): undefined => {
    if (!(error instanceof RefusedError) || wasInterrupted()) throw error;
    terminal.notice(["yellow", `The hunks could not be tried. ${error.message}`]);
  };
}

function showSettings(terminal: Terminal): CheckOptions["onSettings"] {
  return ({ defaults, found, registries }) => {
    const names = Object.keys(defaults?.defaults ?? {});
    if (names.length > 0) terminal.notice(["dim", `Defaults from the base's ${DEFAULTS_FILE}: ${names.join(", ")}`]);
    if (found)
      terminal.notice(["dim", `Checking with the base's tests: ${describeCheck(found)}  (--check names another)`]);
    if (registries) showRegistries(terminal, registries);
  };
}
