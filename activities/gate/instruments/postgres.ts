import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import pg from "pg";
import { errorCode, errorMessage } from "../../../core/errors.ts";
import { type CheckSetting, databaseOf, type DatabaseSource } from "../../../core/gate/checks/check-type.ts";
import { ObservationError, type Row } from "../../../core/gate/observation.ts";
import { oneLine } from "../../../core/text.ts";
import { toBytePath } from "../../../core/tree.ts";
import { formatDuration } from "../../../core/units.ts";
import { holdFolder } from "../../../store/files/held-folder.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import type { RelayInput } from "./inside/relay.ts";
import { type Call, runProgram } from "./program.ts";

const MAX_RESULT_BYTES = 16 * 1024 * 1024;
const LONGEST_TIMEOUT_MS = 2 ** 30;

interface QueryRequest extends Omit<Call, "attach"> {
  database: string;
  query: string;
  maxRows: number;
  task: CheckSetting;
  /** The values of the task's `secretVariables`. */
  secrets: Record<string, string | undefined>;
  /** Only the owner's queries may run outside under a role that can do more than read the application's tables. */
  isOwners: boolean;
}

const INSPECTION = `
  select exists (select from pg_catalog.pg_class join pg_catalog.pg_namespace space on space.oid = relnamespace
                 where nspname = 'drover' and relname = 'steps') as "isStore",
         exists (select from pg_catalog.pg_roles
                 where pg_catalog.pg_has_role(session_user, oid, 'member')
                   and (rolsuper or rolreplication
                        or pg_catalog.has_table_privilege(oid, 'pg_catalog.pg_authid', 'select')
                        or rolname in ('pg_read_server_files', 'pg_write_server_files',
                                       'pg_execute_server_program', 'pg_signal_backend'))) as "isPowerful"`;

const TOO_POWERFUL =
  "the database's role can read password hashes or server files, or end other sessions, so it runs only the owner's " +
  "own queries. For an agent's, the owner must connect as a role that has just GRANT SELECT on the tables";

const CONNECTION_PROBLEMS: Record<string, string> = {
  "28P01": "the password is wrong",
  "28000": "the role does not exist or may not connect",
  "3D000": "the database does not exist",
  ECONNREFUSED: "nothing listens at its address",
  ENOENT: "nothing listens at its address",
  ENOTFOUND: "its host is unknown",
};

export async function query(copy: Workspace, given: QueryRequest): Promise<Row[]> {
  const request = { ...given, timeoutMs: Math.min(given.timeoutMs, LONGEST_TIMEOUT_MS) };
  const source = databaseOf(request.task, request.database);
  if (source === undefined) throw new Error(`The check's database should have been found: ${request.database}`);
  return "env" in source
    ? readRows(outside(source.env, request), request)
    : readRows(await inside(copy, source, request), { ...request, isOwners: true });
}

function outside(variable: string, { secrets }: QueryRequest): pg.ClientConfig {
  const connectionString = secrets[variable] ?? "";
  if (/^postgres(ql)?:\/\//.test(connectionString)) return { connectionString };
  const problem = connectionString ? "is not a postgres:// URL" : "was not set";
  throw new ObservationError(`the owner's variable ${variable} ${problem}`);
}

async function inside(
  copy: Workspace,
  { service, user = "postgres", password = "", database = user }: Extract<DatabaseSource, { service: string }>,
  { task, signal, timeoutMs }: QueryRequest,
): Promise<pg.ClientConfig> {
  const port = task.services?.find(({ name }) => name === service)?.port;
  // The relay outlives the query, so that a slow one is reported as slow.
  const socket = port && (await connectToService(copy, port, { timeoutMs: timeoutMs + 30_000, signal }));
  if (!socket) throw new ObservationError(`could not connect to the service ${service}`);
  // The driver insists on connecting its stream itself.
  const stream = Object.assign(socket, { connect: () => process.nextTick(() => socket.emit("connect")) });
  // As a function, even an empty password keeps the driver from sending the worker's PGPASSWORD into the sandbox.
  return { stream: () => stream, user, database, password: () => password, ssl: false };
}

/** An error never quotes the connection's settings. */
async function readRows(connection: pg.ClientConfig, request: QueryRequest): Promise<Row[]> {
  const { timeoutMs, signal } = request;
  signal.throwIfAborted();
  let client: pg.Client | undefined;
  let isConnected = false;
  let whyCut: string | undefined;
  const cut = (reason?: string) => {
    whyCut ??= reason;
    client?.connection.stream.destroy();
  };
  const cancel = () => cut();
  const timer = setTimeout(cut, timeoutMs, `timed out after ${formatDuration(timeoutMs)}`);
  signal.addEventListener("abort", cancel);
  try {
    client = new pg.Client({ ...connection, types: { getTypeParser: parserFor } }).on("error", () => {});
    await client.connect();
    isConnected = true;
    let receivedBytes = 0;
    client.connection.stream.on("data", (chunk: Buffer) => {
      if ((receivedBytes += chunk.length) > MAX_RESULT_BYTES)
        cut(`the rows are over ${MAX_RESULT_BYTES / 2 ** 20} MiB`);
    });
    return await inReadOnlyTransaction(client, request);
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof ObservationError) throw error;
    throw new ObservationError(oneLine(whyCut ?? (isConnected ? queryProblem(error) : connectionProblem(error)), 1000));
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", cancel);
    // Nothing is ever committed: the end of the connection rolls back.
    await client?.end();
  }
}

async function inReadOnlyTransaction(client: pg.Client, request: QueryRequest): Promise<Row[]> {
  await client.query(
    `begin read only; set local timezone = 'UTC'; set local statement_timeout = ${Math.ceil(request.timeoutMs)}`,
  );
  const [found] = (await client.query<{ isStore: boolean; isPowerful: boolean }>(INSPECTION)).rows;
  if (found?.isStore !== false) throw new ObservationError("this is Drover's own database, which no check may read");
  if (found.isPowerful && !request.isOwners) throw new ObservationError(TOO_POWERFUL);
  // A cursor takes only a query, never COPY, DO or CALL, and a prepared statement is only ever one statement.
  await client.query({ name: "check", text: `declare result no scroll cursor for ${request.query}` });
  return (await client.query<Row>(`fetch ${request.maxRows + 1} from result`)).rows;
}

function queryProblem(error: unknown): string {
  const isSyntax = errorCode(error) === "42601";
  return `the query failed: ${errorMessage(error)}${isSyntax ? " (it must be a single SELECT)" : ""}`;
}

/** The driver's own messages name the host and the user. */
function connectionProblem(error: unknown): string {
  const code = errorCode(error) ?? "";
  return `could not connect to the database: ${CONNECTION_PROBLEMS[code] ?? `check its settings ${code}`.trim()}`;
}

const { builtins } = pg.types;
const AS_JSON: number[] = [builtins.BOOL, builtins.JSON, builtins.JSONB];
const NUMBERS: number[] = [
  builtins.INT2,
  builtins.INT4,
  builtins.INT8,
  builtins.FLOAT4,
  builtins.FLOAT8,
  builtins.NUMERIC,
];

/** Booleans, numbers and JSON become what a task file can write. All else stays the text that Postgres prints. */
function parserFor(type: number): (text: string) => unknown {
  if (AS_JSON.includes(type))
    return (text) => (type === Number(builtins.BOOL) ? text === "t" : (JSON.parse(text) as unknown));
  return NUMBERS.includes(type) ? numberIfExact : (text) => text;
}

/** Rounding could make two different values compare as equal. */
function numberIfExact(text: string): number | string {
  const shortest = /^-?\d+\.\d+$/.test(text) && text.length < 100 ? text.replace(/\.?0+$/, "") : text;
  const number = Number(text);
  return Number.isFinite(number) && String(number) === shortest ? number : text;
}

/**
 * A connection from the worker to a port of the sandbox's own loopback, or undefined if none could be made. The
 * sandbox connects to the worker, so the worker never follows a path that the agent could have replaced.
 */
async function connectToService(
  copy: Workspace,
  port: number,
  limits: { timeoutMs: number; signal: AbortSignal },
): Promise<Socket | undefined> {
  const input: RelayInput = { port, socketName: randomUUID() };
  using folder = holdFolder(toBytePath(copy.tmpDirectory));
  // A socket's path may have about 100 bytes, and the folder's own may have more. `listen` binds at once.
  const server = folder.at(input.socketName, (path) => createServer().listen(String(path)));
  try {
    await once(server, "listening");
    const accepted = once(server, "connection") as Promise<[Socket]>;
    const ended = runProgram(copy, { program: "relay", input, ...limits }).then(() => []);
    const [socket] = await Promise.race([accepted, ended]);
    return socket;
  } finally {
    server.close();
  }
}
