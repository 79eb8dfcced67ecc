import { DEFAULT_TIMEOUT_SECONDS, type ToolArguments, type ToolOutcome } from "../../core/run/tool-call.ts";
import { clip, withoutColours } from "../../core/text.ts";
import { bash, outputText } from "../workspace/bash.ts";
import type { Workspace } from "../workspace/workspace.ts";

/** Of one result in the prompt: about 8,000 tokens. */
export const MAX_RESULT_LENGTH = 30_000;

const UNTRANSLATED_PATH =
  "On this machine, a program or script cannot name the workspace, the home directory or /tmp by an absolute path. " +
  "Use a relative path, $HOME or $TMPDIR.";

export async function runBash(
  workspace: Workspace,
  { command, timeoutSeconds = DEFAULT_TIMEOUT_SECONDS }: ToolArguments<"bash">,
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
