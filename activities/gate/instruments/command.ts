import { runInNewContext } from "node:vm";
import { durationMs, formatDuration } from "../../../core/duration.ts";
import { errorCode } from "../../../core/errors.ts";
import { type CommandCheck, DEFAULT_CHECK_TIMEOUT, type Evidence } from "../../../core/gate/check.ts";
import { countTests } from "../../../core/gate/test-results.ts";
import { folderOf, fromRoot } from "../../../core/task/folder.ts";
import { clip, withoutColours } from "../../../core/text.ts";
import { bash, outputText } from "../../workspace/bash.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { type ControlFile, readMarkers } from "../control/rewrite.ts";
import { junitFoldersOf, PRINT_WRITTEN, readReport, withReportHooks } from "../reports/index.ts";

export type Observation = Omit<Evidence, "check" | "tree" | "collectedAt" | "durationMs">;

/** Patterns see this much of each stream: its start and its end. */
const MATCHED_BYTES = 16 * 1024 * 1024;
const REPORT_BYTES = 64 * 1024 * 1024;
const STORED_LENGTH = 100_000;
const PATTERN_TIMEOUT_MS = 1000;
/** The command may have left a FIFO where its report should be. */
const FILE_TIMEOUT_MS = 30_000;
const HELPER = { isAtRoot: true, timeoutMs: FILE_TIMEOUT_MS, keepBytes: REPORT_BYTES } as const;

/** With `controlFiles`, this is a negative control: those files are written first. If it `isNarrow`, only they are run. */
export async function observeCommand(
  copy: Workspace,
  check: CommandCheck,
  { signal, controlFiles, isNarrow }: { signal: AbortSignal; controlFiles?: ControlFile[]; isNarrow?: boolean },
): Promise<Observation> {
  const helper = async (argv: string[], stdin?: Buffer) =>
    outputText((await copy.run({ argv, stdin, signal, ...HELPER })).stdout);
  const folder = folderOf(check, copy.folder);
  const reportPath = check.report === undefined ? undefined : `./${fromRoot(folder, check.report)}`;
  for (const { path, content } of controlFiles ?? []) {
    await helper(["bash", "-c", 'chmod u+w "$0"; cat > "$0"', `./${path}`], Buffer.from(content));
  }
  // A report that was there before is not this run's.
  if (reportPath !== undefined) await helper(["rm", "-f", reportPath]);
  const junitFolders = reportPath === undefined ? junitFoldersOf(check.run) : undefined;
  if (junitFolders) await helper(junitFolders.clear);

  const timeoutMs = durationMs(check.timeout ?? DEFAULT_CHECK_TIMEOUT);
  const { argv, stdin } = bash(check.run);
  const planted = controlFiles?.map(({ path }) => path);
  const switched = withReportHooks(argv, isNarrow ? planted : [], folder);
  const result = await copy.run({ argv: switched, isAtRoot: true, stdin, timeoutMs, signal, keepBytes: MATCHED_BYTES });
  const { exitCode, timedOut } = result;
  const streams = {
    stdout: withoutColours(outputText(result.stdout)),
    stderr: withoutColours(outputText(result.stderr)),
  };
  const printed = [streams.stdout, streams.stderr].filter(Boolean).join("\n");
  const seen = {
    output: clip(printed, STORED_LENGTH),
    control: planted && readMarkers(printed, planted),
  };
  if (timedOut) return { passed: false, actual: `timed out after ${formatDuration(timeoutMs)}`, ...seen };

  const junit = reportPath === undefined ? undefined : await helper(["cat", reportPath]);
  const found = junitFolders && (await helper(junitFolders.print));
  const report = readReport({ printed, written: await helper(PRINT_WRITTEN), junit, found, folder });
  const problems = (["stdout", "stderr"] as const).flatMap((name) => {
    const pattern = check[name];
    const problem = pattern === undefined ? undefined : mismatch(pattern, streams[name]);
    return problem === undefined ? [] : [`${name} ${problem}`];
  });
  if (junit !== undefined && report === undefined) problems.push(`no JUnit report with tests at ${check.report}`);
  const hasExitCode = exitCode === (check.exitCode ?? 0);
  return {
    passed: hasExitCode && problems.length === 0,
    onlyExitCode: (!hasExitCode && problems.length === 0) || undefined,
    actual: [`exit code ${exitCode}`, ...problems, ...(report ? [countTests(report)] : [])].join(", "),
    exitCode,
    report,
    obstacles: !hasExitCode && result.metUntranslatedPath ? [{ type: "fixed-path" }] : undefined,
    ...seen,
  };
}

/** The pattern may be an agent's, and a timeout in `vm` is the one way to interrupt a regular expression. */
function mismatch(pattern: string, text: string): string | undefined {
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
