import { z } from "zod";
import { fields, ProgramText } from "../../parse.ts";
import { clip, oneLine, plural } from "../../text.ts";
import { Duration, durationMs } from "../../units.ts";
import type { Row } from "../observation.ts";
import { checkType, databaseOf } from "./check-type.ts";

const TIMEOUT = "30s";
const MAX_ROWS = 10_000;
const EXCERPT_LENGTH = 4000;

const SqlCheck = fields({
  type: z.literal("sql"),
  database: z.string().min(1).max(100).describe("The name of one of the task's databases."),
  query: ProgramText.max(100_000).describe("One read-only Postgres query."),
  rows: z
    .union([z.int().min(0).max(MAX_ROWS), z.array(z.record(z.string(), z.unknown())).max(MAX_ROWS)], {
      error: `expected a number of rows up to ${MAX_ROWS}, or a list of rows such as [{ "id": 1 }]`,
    })
    .describe('How many rows it must return, or those rows in any order, such as [{ "id": 1, "name": "a" }].'),
  timeout: Duration.optional().describe(`Default: ${TIMEOUT}.`),
});

export const sqlCheck = checkType(SqlCheck, {
  harmlessFields: "type database query rows timeout",
  describe: ({ database, query }) => oneLine(`${database}: ${query}`),
  expects: ({ rows }) => [typeof rows === "number" ? plural(rows, "row") : shown(rows)],
  isOffered: ({ databases = {} }) => Object.keys(databases).length > 0,
  problem({ database: name }, task) {
    const source = databaseOf(task, name);
    if (source === undefined) {
      const known = Object.keys(task.databases ?? {}).join(", ");
      return `the task has no database "${oneLine(name)}" (its \`databases\` are: ${known || "none"})`;
    }
    if ("env" in source || task.services?.some(({ name, port }) => name === source.service && port)) return undefined;
    return `database "${name}" needs a service named "${source.service}", with a port, among the task's \`services\``;
  },
  readsOutside: ({ database }, task) => "env" in (databaseOf(task, database) ?? {}),
  runsIn: "sandbox",
  async observe(check, { query, attach, digest }) {
    const rows = await query({ ...check, maxRows: MAX_ROWS }, durationMs(check.timeout ?? TIMEOUT));
    if (rows.length > MAX_ROWS) return { passed: false, actual: `more than ${plural(MAX_ROWS, "row")}` };
    const [missing, extra] =
      typeof check.rows === "number" ? [] : [unmatched(check.rows, rows, digest), unmatched(rows, check.rows, digest)];
    const differences = [missing && `without ${shown(missing)}`, extra && `with the unexpected ${shown(extra)}`];
    const lines = rows.map((row) => JSON.stringify(row));
    return {
      passed: typeof check.rows === "number" ? rows.length === check.rows : !missing && !extra,
      actual: [plural(rows.length, "row"), ...differences].filter(Boolean).join(", "),
      output: clip(lines.join("\n"), EXCERPT_LENGTH),
      artifacts: [await attach("rows.json", "application/json", `[${lines.join(",\n ")}]\n`)],
    };
  },
});

function shown(rows: Row | Row[]): string {
  return oneLine(JSON.stringify(rows), 300);
}

/** The first of `rows` that `others` lacks. Order does not count, and duplicates do. */
function unmatched(rows: Row[], others: Row[], digest: (row: Row) => string): Row | undefined {
  const unused = new Map<string, number>();
  for (const key of others.map(digest)) unused.set(key, (unused.get(key) ?? 0) + 1);
  return rows.find((row) => {
    const key = digest(row);
    const count = unused.get(key) ?? 0;
    unused.set(key, count - 1);
    return count <= 0;
  });
}
