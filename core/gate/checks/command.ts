import { z } from "zod";
import { errorMessage } from "../../errors.ts";
import { fields, ProgramText, WorkspacePath } from "../../parse.ts";
import { allowsTool } from "../../offered-tools.ts";
import { oneLine } from "../../text.ts";
import { Duration, durationMs, formatDuration } from "../../units.ts";
import { countTests } from "../test-results.ts";
import { checkType, describeFolder, folder } from "./check-type.ts";

const TIMEOUT = "30m";

const Pattern = z
  .string()
  .max(2000)
  .superRefine((source, context) => {
    try {
      RegExp(source, "m");
    } catch (error) {
      context.addIssue({ code: "custom", message: errorMessage(error) });
    }
  });

const CommandCheck = fields({
  type: z.literal("command"),
  run: ProgramText,
  folder: folder.describe("From the root. Default: where commands start."),
  exitCode: z.int().min(0).max(255).optional().describe("Default: 0."),
  stdout: Pattern.optional().describe("A JS regex to match."),
  stderr: Pattern.optional(),
  timeout: Duration.optional().describe(`Such as 90s. Default: ${TIMEOUT}.`),
  report: WorkspacePath.optional().describe("Glob of the JUnit XML it writes."),
  retries: z.int().min(0).max(10).optional(),
});
export type CommandCheck = z.infer<typeof CommandCheck>;

export const commandCheck = checkType(CommandCheck, {
  harmlessFields: "type run folder exitCode stdout stderr timeout report retries",
  describe: (check) => oneLine(check.run) + describeFolder(check),
  expects: ({ exitCode = 0, stdout, stderr }) => [
    `exit code ${exitCode}`,
    stdout && `stdout matches /${stdout}/`,
    stderr && `stderr matches /${stderr}/`,
  ],
  isOffered: (task) => allowsTool(task, "bash") || Boolean(task.checks?.some(({ type }) => type === "command")),
  command: (check) => check,
  runsIn: "sandbox",
  async observe(check, { run, mismatch }) {
    const timeoutMs = durationMs(check.timeout ?? TIMEOUT);
    const { streams, obstacles, ...seen } = await run(check, timeoutMs);
    if (!streams) return { passed: false, actual: `timed out after ${formatDuration(timeoutMs)}`, ...seen };
    const { exitCode, report } = seen;
    const problems = (["stdout", "stderr"] as const).flatMap((name) => {
      const problem = check[name] === undefined ? undefined : mismatch(check[name], streams[name]);
      return problem === undefined ? [] : [`${name} ${problem}`];
    });
    if (check.report !== undefined && !report) problems.push(`no JUnit report with tests at ${check.report}`);
    const hasExitCode = exitCode === (check.exitCode ?? 0);
    return {
      passed: hasExitCode && problems.length === 0,
      onlyExitCode: (!hasExitCode && problems.length === 0) || undefined,
      actual: [`exit code ${exitCode}`, ...problems, ...(report ? [countTests(report)] : [])].join(", "),
      obstacles: hasExitCode ? undefined : obstacles,
      ...seen,
    };
  },
});
