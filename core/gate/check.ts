import { z } from "zod";
import { Duration } from "../duration.ts";
import { errorMessage } from "../errors.ts";
import { Hash } from "../json.ts";
import { fields, ProgramText, WorkspacePath } from "../parse.ts";
import { Connection, relayedPorts } from "../sandbox/hosts.ts";
import { HTTP_TIMEOUT, HttpUrl, LOOPBACK_URL, REQUEST_FIELDS } from "../sandbox/http.ts";
import { Obstacle } from "../sandbox/obstacles.ts";
import { StateCheck } from "../shared-state.ts";
import { oneLine, plural } from "../text.ts";
import { TEST_EVIDENCE_FIELDS } from "./test-results.ts";

export const DEFAULT_CHECK_TIMEOUT = "30m";
export const SQL_TIMEOUT = "30s";
export const SCREENSHOT_TIMEOUT = "10s";
export const MAX_ROWS = 10_000;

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

const folder = WorkspacePath.optional().describe(
  `The check's folder, from the workspace's root, which is ".". Default: where commands start.`,
);

const CommandCheck = fields({
  type: z.literal("command"),
  run: ProgramText.describe("A bash command, run in the check's folder."),
  folder,
  exitCode: z.int().min(0).max(255).optional().describe("The expected exit code. Default: 0."),
  stdout: Pattern.optional().describe("A JavaScript regular expression that standard output must match."),
  stderr: Pattern.optional().describe("The same for standard error."),
  timeout: Duration.optional().describe(`Such as "90s". Default: ${DEFAULT_CHECK_TIMEOUT}.`),
  report: WorkspacePath.optional().describe("A JUnit XML file that the command writes, with its tests' results."),
  retries: z.int().min(0).max(10).optional().describe("How often to run it again if it fails. Default: 0."),
});
export type CommandCheck = z.infer<typeof CommandCheck>;

const FileCheck = fields({
  type: z.literal("file"),
  path: WorkspacePath.describe("Relative to the check's folder. With no other field, the file must exist."),
  folder,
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

const HttpCheck = fields({
  type: z.literal("http"),
  ...REQUEST_FIELDS,
  status: z.int().min(100).max(599).describe("The expected status. Redirects are not followed."),
  schema: z.record(z.string(), z.unknown()).optional().describe("A JSON Schema that the response's body must fit."),
  timeout: Duration.optional().describe(`Default: ${HTTP_TIMEOUT}.`),
});
export type HttpCheck = z.infer<typeof HttpCheck>;

const SqlCheck = fields({
  type: z.literal("sql"),
  database: z.string().min(1).max(100).describe("The name of one of the task's databases."),
  query: ProgramText.max(100_000).describe("One read-only Postgres query."),
  rows: z
    .union([z.int().min(0).max(MAX_ROWS), z.array(z.record(z.string(), z.unknown())).max(MAX_ROWS)], {
      error: `expected a number of rows up to ${MAX_ROWS}, or a list of rows such as [{ "id": 1 }]`,
    })
    .describe('How many rows it must return, or those rows in any order, such as [{ "id": 1, "name": "a" }].'),
  timeout: Duration.optional().describe(`Default: ${SQL_TIMEOUT}.`),
});
export type SqlCheck = z.infer<typeof SqlCheck>;

const ScreenshotCheck = fields({
  type: z.literal("screenshot"),
  url: HttpUrl.regex(LOOPBACK_URL, "must be on localhost").describe("A page of one of this run's services."),
  selector: ProgramText.max(2000).optional().describe("A CSS selector of an element that must be visible."),
  text: ProgramText.max(2000).optional().describe("Text that must be visible, inside that element if one is named."),
  timeout: Duration.optional().describe(`How long to wait for it to appear. Default: ${SCREENSHOT_TIMEOUT}.`),
}).refine(
  ({ selector, text }) => selector !== undefined || text !== undefined,
  "needs a selector or a text: a picture alone proves nothing",
);
export type ScreenshotCheck = z.infer<typeof ScreenshotCheck>;

/** A claim that the runtime can test with no model. */
export const Check = z.discriminatedUnion(
  "type",
  [CommandCheck, FileCheck, HttpCheck, SqlCheck, ScreenshotCheck, StateCheck],
  {
    error:
      'expected a check of type command, file, http, sql, screenshot or state, such as { "type": "command", "run": "npm test" }',
  },
);
export type Check = z.infer<typeof Check>;

const DatabaseSource = z.union(
  [
    /** A Postgres outside the sandbox. The variable holds its URL, in the environment of whoever starts the run. */
    fields({ env: z.string().regex(/^[A-Za-z_]\w*$/, "expected the name of a variable, not its value") }),
    /** A Postgres that is one of the task's services. */
    fields({
      service: z.string(),
      user: ProgramText.optional(),
      password: ProgramText.optional(),
      database: ProgramText.optional(),
    }),
  ],
  { error: "expected { env: VARIABLE } or { service: NAME }, the latter with any of user, password and database" },
);
export type DatabaseSource = z.infer<typeof DatabaseSource>;

/** The fields of a task that its checks refer to. */
export const CHECK_FIELDS = { databases: z.record(z.string(), DatabaseSource).optional() };

/** As much of a task as collecting evidence needs. */
export interface CheckSetting {
  databases?: Record<string, DatabaseSource>;
  services?: { name: string; port?: number }[];
  checks?: Check[];
  state?: object;
  grants?: { network?: string[]; fetchOnly?: string[] };
}

export function databaseOf({ databases = {} }: CheckSetting, name: string): DatabaseSource | undefined {
  return Object.hasOwn(databases, name) ? databases[name] : undefined;
}

/** Whether the result can change while the tree does not, so that an earlier one says nothing about the present. */
export function readsOutside(check: Check, task: CheckSetting): boolean {
  if (check.type === "state") return true;
  if (check.type === "sql") return "env" in (databaseOf(task, check.database) ?? {});
  if (check.type !== "http" && check.type !== "screenshot") return false;
  const { origin, port, protocol } = new URL(check.url);
  const { network = [], fetchOnly = [] } = task.grants ?? {};
  const isRelayed = relayedPorts([...network, ...fetchOnly]).includes(
    Number(port || (protocol === "http:" ? 80 : 443)),
  );
  return isRelayed || !LOOPBACK_URL.test(origin);
}

/** A file that shows what a check saw: a picture, a response, rows. */
export const Artifact = z.object({ name: z.string(), mediaType: z.string(), hash: Hash });
export type Artifact = z.infer<typeof Artifact>;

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
  ...TEST_EVIDENCE_FIELDS,
  connections: z.array(Connection).optional(),
  /** At the start, what the sandbox kept from it. Its failure then says nothing about the files. */
  obstacles: z.array(Obstacle).optional(),
  artifacts: z.array(Artifact).optional(),
});
export type Evidence = z.infer<typeof Evidence>;

export function describeCheck(check: Check): string {
  switch (check.type) {
    case "command":
      return oneLine(check.run) + describeFolder(check);
    case "file":
      return oneLine(`file ${check.path}`) + describeFolder(check);
    case "http":
      return oneLine(`${check.method ?? "GET"} ${check.url}`);
    case "sql":
      return oneLine(`${check.database}: ${check.query}`);
    case "screenshot":
      return oneLine(`screenshot of ${check.url}`);
    case "state":
      return `state ${check.key}`;
  }
}

export function describeFolder({ folder }: Pick<CommandCheck, "folder">): string {
  return folder === undefined ? "" : folder === "." ? " (at the root)" : ` (in ${oneLine(folder)})`;
}

export function expectationOf(check: Check): string {
  return demandsOf(check).filter(Boolean).join(", ");
}

function demandsOf(check: Check): (string | false | undefined)[] {
  const quoted = (text: string) => JSON.stringify(oneLine(text));
  switch (check.type) {
    case "command":
      return [
        `exit code ${check.exitCode ?? 0}`,
        check.stdout && `stdout matches /${check.stdout}/`,
        check.stderr && `stderr matches /${check.stderr}/`,
      ];
    case "file":
      return [
        check.absent ? "absent" : "exists",
        check.contains && `contains ${quoted(check.contains)}`,
        check.sha256 && `has SHA-256 ${check.sha256}`,
        check.changed !== undefined && (check.changed ? "changed" : "not changed"),
      ];
    case "http":
      return [`status ${check.status}`, check.schema && "a body that fits the schema"];
    case "sql":
      return [typeof check.rows === "number" ? plural(check.rows, "row") : oneLine(JSON.stringify(check.rows), 300)];
    case "screenshot":
      return [`${[check.text && quoted(check.text), check.selector].filter(Boolean).join(" in ")} is visible`];
    case "state":
      return [
        check.equals === undefined ? "has a value" : `equals ${oneLine(JSON.stringify(check.equals), 300)}`,
        check.changed !== undefined && `${check.changed ? "" : "not "}written by this run`,
      ];
  }
}
