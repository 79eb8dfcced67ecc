import type { Command } from "@commander-js/extra-typings";
import { UsageError } from "../../../core/errors.ts";
import { describeCheck } from "../../../core/gate/check.ts";
import { grantFlags } from "../../../core/sandbox/obstacles.ts";
import { shellWord, shortId } from "../../../core/text.ts";
import type { Terminal } from "../../display/terminal.ts";
import type { InitResult } from "../../sdk/init.ts";
import { repeatable } from "../arguments.ts";
import { importing, reportWaiting } from "../follow.ts";
import { grantsFrom, withGrantFlags } from "../grant-flags.ts";
import { connected, type Invocation, JSON_FLAG } from "../invocation.ts";
import { showUnapproved, trustedFile } from "../task-flags.ts";

const SHOWN_LINES = 15;

export function addInitCommand(program: Command): void {
  withGrantFlags(program.command("init").description("try the project's checks in the sandbox, and write drover.yaml"))
    .option("--workspace <dir>", "the project's folder (default: the repository that you are in)")
    .option("--check <command>", "a command that must pass (repeatable; default: the project's tests)", repeatable)
    .option("--setup <command>", "a command to run once, before the agent starts (repeatable)", repeatable)
    .option("--trust", "instead, approve all that drover.yaml asks for, as it is now")
    .option(...JSON_FLAG)
    .action((options) => {
      const { workspace, trust, json: _, ...additions } = options;
      if (trust && Object.keys(additions).length > 0)
        throw new UsageError("--trust approves drover.yaml as it is. Add to it with another `drover init`.");
      return connected(options, async (invocation) => {
        if (trust) return approve(invocation, workspace);
        const { drover, terminal } = invocation;
        await trustedFile(invocation, { workspace });
        const { workspacePath } = await (await import("../../tasks/location.ts")).locateWorkspace(workspace);
        const grants = await grantsFrom(terminal, options, workspacePath);
        const request = { workspace, checks: options.check, setup: options.setup, grants };
        const result = await importing(terminal, (controls) =>
          drover.init({ ...request, ...controls, onWaiting: reportWaiting(terminal) }),
        );
        await terminal.result(result, () => showInit(terminal, result));
        return result.problem === undefined ? 0 : 1;
      });
    });
}

async function approve({ drover, terminal }: Invocation, workspace: string | undefined): Promise<void> {
  const file = await drover.projectFile({ workspace });
  if (file === undefined) throw new UsageError("This project has no drover.yaml to approve. `drover init` writes one.");
  await drover.trust(file);
  await terminal.result({ path: file.path, approved: file.unapproved }, () => {
    terminal.line(`Approved ${file.path}, until it changes.`);
    for (const line of showUnapproved(file)) terminal.line(line);
  });
}

function showInit(terminal: Terminal, { path, written, run, checks, problem, needs = {} }: InitResult): void {
  if (problem !== undefined) {
    terminal.line(["yellow", problem]);
    const [flags, again] = [grantFlags(needs), process.argv.slice(2).map(shellWord).join(" ")];
    if (flags) terminal.line(`To allow that in every run: drover ${again} ${flags}`);
    return terminal.line(`Nothing was written. \`drover log ${shortId(run)} --full\` has the whole output.`);
  }
  for (const { check, passed, actual, output } of checks) {
    terminal.line(passed ? ["green", "  ✓ "] : ["red", "  ✗ "], describeCheck(check), ["dim", `  ${actual}`]);
    const end = output?.trimEnd().split(/\r?\n/).slice(-SHOWN_LINES) ?? [];
    for (const line of end) terminal.line(["dim", `    │ ${line}`]);
  }
  terminal.line(written ? `Wrote ${path}. Later runs take their defaults from it.` : `${path} stays as it is.`);
  if (checks.some(({ passed, failing }) => !passed && failing.length > 0))
    terminal.line("A run will have to mend the failing tests. To let them go on failing, add `tolerate: failing`.");
}
