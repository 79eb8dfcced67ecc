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

const PARTLY_LOST = "Only the start and the end of so long an output are kept. For all of it, send it to a file.";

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
  const status = timedOut
    ? `Timed out after ${timeoutSeconds} s, and was killed.`
    : exceeded
      ? "It was killed."
      : `Exit code ${exitCode}.`;
  const report = (out: string, errors: string) =>
    [status, out.trimEnd(), stderr && `stderr:\n${errors.trimEnd()}`].filter(Boolean).join("\n");
  const [out, errors] = [withoutColours(stdout), withoutColours(stderr)];
  // A short stream leaves its share to the other.
  const shown = (text: string, other: string) =>
    clip(text, MAX_RESULT_LENGTH - Math.min(other.length, MAX_RESULT_LENGTH / 2));
  const [text, whole] = [report(shown(out, errors), shown(errors, out)), report(out, errors)];
  const isPartlyLost = [result.stdout, result.stderr].some(
    ({ head, tail, totalBytes }) => head.length + tail.length < totalBytes,
  );
  return {
    text: isPartlyLost ? `${text}\n[${PARTLY_LOST}]` : text,
    uncut: text === whole ? undefined : whole,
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
