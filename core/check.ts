import { z } from "zod";
import { Duration } from "./duration.ts";
import { errorMessage } from "./errors.ts";
import { Hash } from "./json.ts";
import { fields, ProgramText } from "./parse.ts";
import { oneLine } from "./text.ts";

export const DEFAULT_CHECK_TIMEOUT = "30m";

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

export const WorkspacePath = ProgramText.refine(
  (path) => !path.startsWith("/") && !path.split("/").includes(".."),
  "must be a path inside the workspace, relative to it",
);

const CommandCheck = fields({
  type: z.literal("command"),
  run: ProgramText.describe("A bash command, run from the project root."),
  exitCode: z.int().min(0).max(255).optional().describe("The expected exit code. Default: 0."),
  stdout: Pattern.optional().describe("A JavaScript regular expression that standard output must match."),
  stderr: Pattern.optional().describe("The same for standard error."),
  timeout: Duration.optional().describe(`Such as "90s". Default: ${DEFAULT_CHECK_TIMEOUT}.`),
});
export type CommandCheck = z.infer<typeof CommandCheck>;

const FileCheck = fields({
  type: z.literal("file"),
  path: WorkspacePath.describe("Relative to the project root. With no other field, the file must exist."),
  contains: z.string().min(1).optional().describe("Text that the file must contain, literally."),
  sha256: z
    .string()
    .regex(/^[0-9a-fA-F]{64}$/, "expected 64 hex digits")
    .optional(),
  changed: z.boolean().optional().describe("Whether the file must differ from how it was at the start."),
  absent: z.boolean().optional().describe("The path must not exist."),
}).refine(
  ({ absent, contains, sha256 }) => !absent || (contains === undefined && sha256 === undefined),
  "a file that is absent has no content to check",
);
export type FileCheck = z.infer<typeof FileCheck>;

/** A claim that the runtime can test with no model. */
export const Check = z.discriminatedUnion("type", [CommandCheck, FileCheck], {
  error: 'expected a check, such as { "type": "command", "run": "npm test" } or { "type": "file", "path": "a.txt" }',
});
export type Check = z.infer<typeof Check>;

/** What the runtime saw when it ran one check on one tree. */
export const Evidence = z.object({
  check: Check,
  tree: Hash,
  passed: z.boolean(),
  actual: z.string(),
  collectedAt: z.string(),
  durationMs: z.number(),
  exitCode: z.number().optional(),
  /** The command's standard output, then its standard error. */
  output: z.string().optional(),
});
export type Evidence = z.infer<typeof Evidence>;

export function describeCheck(check: Check): string {
  return oneLine(check.type === "command" ? check.run : `file ${check.path}`);
}

export function expectationOf(check: Check): string {
  if (check.type === "command") {
    const patterns = (["stdout", "stderr"] as const).flatMap((stream) =>
      check[stream] === undefined ? [] : [`${stream} matches /${check[stream]}/`],
    );
    return [`exit code ${check.exitCode ?? 0}`, ...patterns].join(", ");
  }
  return [
    check.absent ? "absent" : "exists",
    ...(check.contains === undefined ? [] : [`contains ${JSON.stringify(oneLine(check.contains))}`]),
    ...(check.sha256 === undefined ? [] : [`has SHA-256 ${check.sha256}`]),
    ...(check.changed === undefined ? [] : [check.changed ? "changed" : "not changed"]),
  ].join(", ");
}
