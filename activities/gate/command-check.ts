import { runInNewContext } from "node:vm";
import { type CommandCheck, DEFAULT_CHECK_TIMEOUT, type Evidence } from "../../core/check.ts";
import { durationMs, formatDuration } from "../../core/duration.ts";
import { errorCode } from "../../core/errors.ts";
import { clip } from "../../core/text.ts";
import { bash, outputText } from "../workspace/bash.ts";
import type { Workspace } from "../workspace/workspaces.ts";

export type Observation = Pick<Evidence, "passed" | "actual" | "exitCode" | "output">;

/** Patterns see this much of each stream: its start and its end. */
const MATCHED_BYTES = 16 * 1024 * 1024;
const STORED_LENGTH = 100_000;
const PATTERN_TIMEOUT_MS = 1000;

export async function observeCommand(fork: Workspace, check: CommandCheck, signal: AbortSignal): Promise<Observation> {
  const timeoutMs = durationMs(check.timeout ?? DEFAULT_CHECK_TIMEOUT);
  const result = await fork.run({ ...bash(check.run), timeoutMs, signal, keepBytes: MATCHED_BYTES });
  const { exitCode, timedOut } = result;
  const streams = { stdout: outputText(result.stdout), stderr: outputText(result.stderr) };
  const output = clip([streams.stdout, streams.stderr].filter(Boolean).join("\n"), STORED_LENGTH);
  if (timedOut) return { passed: false, actual: `timed out after ${formatDuration(timeoutMs)}`, output };

  const mismatches = (["stdout", "stderr"] as const).flatMap((name) => {
    const pattern = check[name];
    const problem = pattern === undefined ? undefined : mismatch(pattern, streams[name]);
    return problem === undefined ? [] : [`${name} ${problem}`];
  });
  const passed = exitCode === (check.exitCode ?? 0) && mismatches.length === 0;
  return { passed, actual: [`exit code ${exitCode}`, ...mismatches].join(", "), exitCode, output };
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
    if (errorCode(error) !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
    return "could not be matched: the pattern takes too long, so simplify it";
  }
}
