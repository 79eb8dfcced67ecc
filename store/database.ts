import { addAbortListener } from "node:events";
import { fileURLToPath } from "node:url";
import pg from "pg";
import type { z } from "zod";
import { errorCode, RefusedError } from "../core/errors.ts";
import { Connection, isUnresolvedDatabase } from "./connection.ts";

/** The number of files in migrations/. Knowing it spares every command the loading of the migration tool. */
export const SCHEMA_VERSION = 8;

const UNDEFINED_TABLE = "42P01";

/** The pool, or one connection inside a transaction. */
export class Queries {
  constructor(private readonly connection: pg.Pool | pg.ClientBase) {}

  /** Returns the number of rows touched. */
  async run(text: string, values: unknown[] = []): Promise<number> {
    return (await this.connection.query(prepared(text, values))).rowCount ?? 0;
  }

  async rows<Row>(schema: z.ZodType<Row>, text: string, values: unknown[] = []): Promise<Row[]> {
    return (await this.connection.query(prepared(text, values))).rows.map((row) => schema.parse(row));
  }

  /** For a statement with one column. */
  async column<Value>(schema: z.ZodType<Value>, text: string, values: unknown[] = []): Promise<Value[]> {
    const { rows } = await this.connection.query<unknown[]>({ ...prepared(text, values), rowMode: "array" });
    return rows.map(([value]) => schema.parse(value));
  }
}

const statementNames = new Map<string, string>();

/** Planning costs more than running for the statements of a step, so each is prepared once per connection. */
function prepared(text: string, values: unknown[]): pg.QueryConfig {
  const name = statementNames.get(text) ?? `drover-${statementNames.size}`;
  statementNames.set(text, name);
  return { name, text, values };
}

export class Database extends Queries {
  private constructor(
    readonly url: string,
    private readonly pool: pg.Pool,
  ) {
    super(pool);
  }

  /** Connects, and brings the schema up to date. */
  static async open(url: string): Promise<Database> {
    const pool = new pg.Pool({ connectionString: url, Client: Connection, idleTimeoutMillis: 60_000 });
    // A broken connection also fails the query that uses it, and the pool replaces it.
    pool.on("error", () => {});
    try {
      await migrate(pool, url);
    } catch (error) {
      await pool.end();
      throw error;
    }
    return new Database(url, pool);
  }

  async transaction<Result>(work: (queries: Queries) => Promise<Result>): Promise<Result> {
    const client = await this.pool.connect();
    try {
      await client.query("begin");
      const result = await work(new Queries(client));
      await client.query("commit");
      client.release();
      return result;
    } catch (error) {
      // Closing the connection rolls back, and also works when the connection is what failed.
      client.release(true);
      throw error;
    }
  }

  close(): Promise<void> {
    return this.pool.end();
  }
}

/**
 * Waits for a lock that dies with its process. It has a connection of its own, because waiters that filled the pool
 * would starve the holder.
 */
export async function withAdvisoryLock<Result>(
  databaseUrl: string,
  { name, signal }: { name: string; signal?: AbortSignal },
  work: (connection: Queries) => Promise<Result>,
): Promise<Result> {
  const client = new Connection({ connectionString: databaseUrl });
  await client.connect();
  try {
    {
      using _ = signal && addAbortListener(signal, () => void client.end());
      await client
        .query("select pg_advisory_lock(hashtextextended($1, 0))", [name])
        .finally(() => signal?.throwIfAborted());
    }
    return await work(new Queries(client));
  } finally {
    await client.end();
  }
}

async function migrate(pool: pg.Pool, databaseUrl: string): Promise<void> {
  const version = await storedVersion(pool);
  if (version === SCHEMA_VERSION) return;
  if (version > SCHEMA_VERSION) {
    throw new RefusedError(
      `This store has format ${version}, and this Drover reads up to ${SCHEMA_VERSION}. Upgrade Drover.`,
    );
  }
  const { runner } = await import("node-pg-migrate");
  const dbClient = await new Connection({ connectionString: databaseUrl }).connect();
  await runner({
    dbClient,
    dir: fileURLToPath(new URL("migrations", import.meta.url)),
    ignorePattern: ".*\\.d\\.ts",
    direction: "up",
    schema: "drover",
    createSchema: true,
    migrationsTable: "migrations",
    advisoryLockMode: "wait",
    singleTransaction: true,
    log: () => {},
  }).finally(() => dbClient.end());
}

async function storedVersion(pool: pg.Pool): Promise<number> {
  try {
    return (await pool.query("select from drover.migrations")).rowCount ?? 0;
  } catch (error) {
    if (errorCode(error) === UNDEFINED_TABLE) return 0;
    throw error;
  }
}

/** Whether Postgres is down, restarting or out of reach: a failure that waiting can cure. */
export function isDatabaseUnavailable(error: unknown): boolean {
  const code = errorCode(error) ?? "";
  if (/^(08|57P|25P03|ECONN|EPIPE|ETIMEDOUT|EHOSTUNREACH|53300)/.test(code) || isUnresolvedDatabase(error)) return true;
  const { message, syscall } = Object(error) as { message?: string; syscall?: string };
  // The last is how it turns a new connection away while its disk is full.
  return syscall === "connect" || /^Connection terminated|not queryable|^could not write init file/.test(message ?? "");
}

/** Whether a batch of blobs was refused because `gc` may have taken some of them. Doing the work again cures it. */
export function isBatchExpired(error: unknown): boolean {
  return errorCode(error) === "DR001";
}

const POSTGRES_DISK_FULL = "53100";

export function isDiskFull(error: unknown): boolean {
  return ["ENOSPC", "EDQUOT", POSTGRES_DISK_FULL].includes(errorCode(error) ?? "");
}
