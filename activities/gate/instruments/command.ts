import { runInNewContext } from "node:vm";
import { errorCode } from "../../../core/errors.ts";
import type { CommandRun } from "../../../core/gate/observation.ts";
import { fromRoot } from "../../../core/task/folder.ts";
import { clip } from "../../../core/text.ts";
import { bash, outputText } from "../../workspace/bash.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { junitFilesOf, keepingHooks, PRINT_WRITTEN, withHooks } from "../runners/commands.ts";
import type { ControlFile } from "../runners/index.ts";
import { readResults } from "../runners/results.ts";
import { readMarkers } from "../runners/shared/markers.ts";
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
  for (const { path, content } of controlFiles ?? []) {
    await helper(["bash", "-c", 'chmod u+w "$0"; cat > "$0"', `./${path}`], Buffer.from(content));
  }
  const hasReport = command.report !== undefined;
  const junitFiles = junitFilesOf(command.run, command.report && fromRoot(folder, command.report));
  // A report that was there before is not this run's.
  if (junitFiles) await helper(junitFiles.clear);

  const { argv, stdin } = bash(keepingHooks(command.run));
  const hooked = withHooks(argv, { command: command.run, folder, only, isControl: controlFiles !== undefined });
  const result = await copy.run({ argv: hooked, isAtRoot: true, stdin, timeoutMs, signal, keepBytes: MATCHED_BYTES });
  const printed = { stdout: outputText(result.stdout), stderr: outputText(result.stderr) };
  const junit = junitFiles && !result.timedOut ? await helper(junitFiles.print) : "";
  const written = await helper(PRINT_WRITTEN);
  const { report, streams, output } = readResults({
    command: command.run,
    ...printed,
    written,
    junit,
    hasReport,
    folder,
  });
  const paths = controlFiles?.map(({ path }) => path);
  // Gradle prints no error's message.
  const control = paths && readMarkers([printed.stdout, printed.stderr, junit].join("\n"), paths);
  const seen = { output: clip(output, STORED_LENGTH), control };
  if (result.timedOut) return seen;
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
