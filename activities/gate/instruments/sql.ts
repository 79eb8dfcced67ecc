import { isDeepStrictEqual } from "node:util";
import type pg from "pg";
import { durationMs } from "../../../core/duration.ts";
import { databaseOf, type DatabaseSource, MAX_ROWS, SQL_TIMEOUT, type SqlCheck } from "../../../core/gate/check.ts";
import { clip, oneLine, plural } from "../../../core/text.ts";
import { digest } from "../../../store/blobs/hash.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { connectToService, readRows, type Row } from "./postgres.ts";
import type { Observation, ObserveContext } from "./types.ts";

const EXCERPT_LENGTH = 4000;
const LONGEST_TIMEOUT_MS = 2 ** 30;

export async function observeSql(copy: Workspace, check: SqlCheck, context: ObserveContext): Promise<Observation> {
  const { task, batch, signal } = context;
  const source = databaseOf(task, check.database);
  if (source === undefined) throw new Error(`The check's database should have been found: ${check.database}`);
  const timeoutMs = Math.min(durationMs(check.timeout ?? SQL_TIMEOUT), LONGEST_TIMEOUT_MS);
  const connection = "env" in source ? outside(source.env, context) : await inside(copy, source, context, timeoutMs);
  if (typeof connection === "string") return { passed: false, actual: connection };

  const isTrusted = "service" in source || (task.checks ?? []).some((owners) => isDeepStrictEqual(owners, check));
  const rows = await readRows({ connection, query: check.query, isTrusted, timeoutMs, signal });
  if ("problem" in rows) return { passed: false, actual: oneLine(rows.problem, 1000) };
  if (rows.length > MAX_ROWS) return { passed: false, actual: `more than ${plural(MAX_ROWS, "row")}` };

  const difference = typeof check.rows === "number" ? undefined : differenceOf(check.rows, rows);
  const lines = rows.map((row) => JSON.stringify(row));
  const hash = await batch.put(Buffer.from(`[${lines.join(",\n ")}]\n`));
  return {
    passed: typeof check.rows === "number" ? rows.length === check.rows : difference === undefined,
    actual: [plural(rows.length, "row"), difference].filter(Boolean).join(", "),
    output: clip(lines.join("\n"), EXCERPT_LENGTH),
    artifacts: [{ name: "rows.json", mediaType: "application/json", hash }],
  };
}

function outside(variable: string, { secrets }: ObserveContext): pg.ClientConfig | string {
  const connectionString = secrets[variable];
  if (!connectionString) return `the owner's variable ${variable} was not set`;
  if (!/^postgres(ql)?:\/\//.test(connectionString)) return `the owner's variable ${variable} is not a postgres:// URL`;
  return { connectionString };
}

async function inside(
  copy: Workspace,
  { service, user = "postgres", password = "", database = user }: Extract<DatabaseSource, { service: string }>,
  { task, signal }: ObserveContext,
  timeoutMs: number,
): Promise<pg.ClientConfig | string> {
  const port = task.services?.find(({ name }) => name === service)?.port;
  // The relay outlives the query, so that a slow one is reported as slow.
  const socket = port && (await connectToService(copy, port, { timeoutMs: timeoutMs + 30_000, signal }));
  if (!socket) return `could not connect to the service ${service}`;
  // The driver insists on connecting its stream itself.
  const stream = Object.assign(socket, { connect: () => process.nextTick(() => socket.emit("connect")) });
  // As a function, even an empty password keeps the driver from sending the worker's PGPASSWORD into the sandbox.
  return { stream: () => stream, user, database, password: () => password, ssl: false };
}

/** Order does not count, and duplicates do. */
function differenceOf(expected: Row[], actual: Row[]): string | undefined {
  const [missing, extra] = [firstUnmatched(expected, actual), firstUnmatched(actual, expected)];
  const shown = (row: Row) => oneLine(JSON.stringify(row), 300);
  const parts = [missing && `without ${shown(missing)}`, extra && `with the unexpected ${shown(extra)}`];
  return parts.filter(Boolean).join(", ") || undefined;
}

function firstUnmatched(rows: Row[], others: Row[]): Row | undefined {
  const unused = new Map<string, number>();
  for (const key of others.map(digest)) unused.set(key, (unused.get(key) ?? 0) + 1);
  return rows.find((row) => {
    const key = digest(row);
    const count = unused.get(key) ?? 0;
    unused.set(key, count - 1);
    return count <= 0;
  });
}
