import { z } from "zod";
import { fields, ProgramText } from "../../core/parse.ts";
import { MAX_RESULT_LENGTH, type ToolOutcome } from "../../core/run/tool-call.ts";
import { clip, withoutColours } from "../../core/text.ts";
import { tool } from "../step/tool.ts";
import { bash, outputText } from "../workspace/bash.ts";
import type { Workspace } from "../workspace/workspace.ts";

const DEFAULT_TIMEOUT_SECONDS = 600;

const UNTRANSLATED_PATH =
  "On this machine, a program or script cannot name the workspace, the home directory or /tmp by an absolute path. " +
  "Use a relative path, $HOME or $TMPDIR.";

export const BashArguments = fields({
  command: ProgramText,
  timeoutSeconds: z.number().positive().max(86_400).optional().describe(`Default: ${DEFAULT_TIMEOUT_SECONDS}.`),
});

export const bashTool = tool({
  name: "bash",
  description:
    "Run a command in a new shell with no input. `cd` and variables do not carry over, and background processes end with it.",
  input: BashArguments,
  changesFiles: true,
  run: async ({ files, signal }, args) => runBash(await files.workspace(), args, signal),
});

export async function runBash(
  workspace: Workspace,
  { command, timeoutSeconds = DEFAULT_TIMEOUT_SECONDS }: z.infer<typeof BashArguments>,
  signal: AbortSignal,
): Promise<ToolOutcome> {
  const result = await workspace.run({ ...bash(command), timeoutMs: timeoutSeconds * 1000, signal });
  const { exitCode, timedOut, exceeded } = result;
  const [stdout, stderr] = [outputText(result.stdout), outputText(result.stderr)];
  // A short stream leaves its share to the other.
  const shown = (text: string, other: string) =>
    clip(withoutColours(text), MAX_RESULT_LENGTH - Math.min(other.length, MAX_RESULT_LENGTH / 2));
  const text = [
    timedOut
      ? `Timed out after ${timeoutSeconds} s, and was killed.`
      : exceeded
        ? "It was killed."
        : `Exit code ${exitCode}.`,
    shown(stdout, stderr).trimEnd(),
    stderr && `stderr:\n${shown(stderr, stdout).trimEnd()}`,
  ];
  return {
    text: text.filter(Boolean).join("\n"),
    isError: timedOut || exceeded !== undefined || exitCode !== 0,
    exitCode,
    timedOut,
    stdout,
    stderr,
    exceeded,
    refusals: exceeded
      ? [`The command went past its limit on ${exceeded}. The task's limits.${exceeded} would allow more.`]
      : result.metUntranslatedPath
        ? [UNTRANSLATED_PATH]
        : undefined,
  };
}
