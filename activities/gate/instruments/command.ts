import { runInNewContext } from "node:vm";
import { errorCode } from "../../../core/errors.ts";
import type { CommandRun } from "../../../core/gate/observation.ts";
import { fromRoot } from "../../../core/task/folder.ts";
import { clip, withoutColours } from "../../../core/text.ts";
import { bash, outputText } from "../../workspace/bash.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { type ControlFile, readMarkers } from "../control/rewrite.ts";
import { junitFoldersOf, PRINT_WRITTEN, readReport, withReportHooks } from "../reports/index.ts";
import type { Call } from "./program.ts";

/** Patterns see this much of each stream: its start and its end. */
const MATCHED_BYTES = 16 * 1024 * 1024;
const REPORT_BYTES = 64 * 1024 * 1024;
const STORED_LENGTH = 100_000;
const PATTERN_TIMEOUT_MS = 1000;
/** The command may have left a FIFO where its report should be. */
const FILE_TIMEOUT_MS = 30_000;
const HELPER = { isAtRoot: true, timeoutMs: FILE_TIMEOUT_MS, keepBytes: REPORT_BYTES } as const;

export interface ControlOptions {
  /** For a negative control. These are written first. */
  controlFiles?: ControlFile[];
  /** Runners that can are told to leave out every other test file. */
  only?: string[];
}

export async function runCommand(
  copy: Workspace,
  command: { run: string; report?: string },
  { folder, timeoutMs, signal, controlFiles, only }: ControlOptions & Omit<Call, "attach"> & { folder: string },
): Promise<CommandRun> {
  const helper = async (argv: string[], stdin?: Buffer) =>
    outputText((await copy.run({ argv, stdin, signal, ...HELPER })).stdout);
  const reportPath = command.report === undefined ? undefined : `./${fromRoot(folder, command.report)}`;
  for (const { path, content } of controlFiles ?? []) {
    await helper(["bash", "-c", 'chmod u+w "$0"; cat > "$0"', `./${path}`], Buffer.from(content));
  }
  // A report that was there before is not this run's.
  if (reportPath !== undefined) await helper(["rm", "-f", reportPath]);
  const junitFolders = reportPath === undefined ? junitFoldersOf(command.run) : undefined;
  if (junitFolders) await helper(junitFolders.clear);

  const { argv, stdin } = bash(command.run);
  const paths = controlFiles?.map(({ path }) => path);
  const hooked = withReportHooks(argv, only, folder);
  const result = await copy.run({ argv: hooked, isAtRoot: true, stdin, timeoutMs, signal, keepBytes: MATCHED_BYTES });
  const streams = {
    stdout: withoutColours(outputText(result.stdout)),
    stderr: withoutColours(outputText(result.stderr)),
  };
  const printed = [streams.stdout, streams.stderr].filter(Boolean).join("\n");
  const seen = { output: clip(printed, STORED_LENGTH), control: paths && readMarkers(printed, paths) };
  if (result.timedOut) return seen;

  const junit = reportPath === undefined ? undefined : await helper(["cat", reportPath]);
  const found = junitFolders && (await helper(junitFolders.print));
  const report = readReport({ printed, written: await helper(PRINT_WRITTEN), junit, found, folder });
  const obstacles = result.metUntranslatedPath ? [{ type: "fixed-path" as const }] : undefined;
  return { ...seen, streams, exitCode: result.exitCode, report, obstacles };
}

/** The pattern may be an agent's, and a timeout in `vm` is the one way to interrupt a regular expression. */
export function mismatch(pattern: string, text: string): string | undefined {
  try {
    const matches: unknown = runInNewContext(
      "RegExp(pattern, 'm').test(text)",
      { pattern, text },
      { timeout: PATTERN_TIMEOUT_MS },
    );
    return matches === true ? undefined : "does not match";
  } catch (error) {
    const isTooCostly =
      errorCode(error) === "ERR_SCRIPT_EXECUTION_TIMEOUT" || /^(Range|Syntax)Error/.test(String(error));
    if (!isTooCostly) throw error;
    return "could not be matched: the pattern takes too long, so simplify it";
  }
}
