import { createReadStream, createWriteStream } from "node:fs";
import { PassThrough } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGunzip, createGzip } from "node:zlib";
import { z } from "zod";
import { errorCode, RefusedError } from "../../core/errors.ts";
import type { Queries } from "../../store/database.ts";

// A dump holds only rows: tables and roles are made to suit the server that they come to. Drover reads and writes it
// itself, since not every Postgres comes with a pg_dump, and that would have to match the server's version.

const Heading = z.object({ table: z.string(), columns: z.array(z.string()) });
type Heading = z.infer<typeof Heading>;
/** Each value in Postgres's own text form. */
const Row = z.array(z.string().nullable());
type Row = z.infer<typeof Row>;
/** One line of JSON. A table's heading comes before its rows. */
export type DumpLine = Heading | Row;

/** The first two are made anew, and the rest is of use only to the processes that wrote it. */
const LEFT_OUT = ["migrations", "store", "writes", "workers", "execs", "exec_output", "grant_requests"];
/** A row can have a quarter of a megabyte. */
const ROWS_AT_ONCE = 200;
const LOAD_CHARACTERS = 4_000_000;
const ROOT_KEY = "alter table drover.runs alter constraint runs_root_id_fkey";

const Table = z.object({
  name: z.string(),
  columns: z.array(z.object({ name: z.string(), type: z.string(), sequence: z.string().nullable() })),
});
type Table = z.infer<typeof Table>;

/** From the catalog, so that a new table or column needs no change here. Runs come first, since others refer to them. */
function readTables(queries: Queries): Promise<Table[]> {
  return queries.rows(
    Table,
    `select relname as name, json_agg(json_build_object(
              'name', attname, 'type', format_type(atttypid, atttypmod),
              'sequence', pg_get_serial_sequence(format('drover.%I', relname), attname)) order by attnum) as columns
     from pg_class join pg_attribute on attrelid = pg_class.oid and attnum > 0 and not attisdropped
     where relnamespace = 'drover'::regnamespace and relkind = 'r' and relname <> all($1::text[])
     group by pg_class.oid, relname order by relname <> 'runs', pg_class.oid`,
    [LEFT_OUT],
  );
}

/** `queries` is a transaction that sees one moment, and every scope of shared state. */
export async function writeDump(queries: Queries, path: string): Promise<void> {
  // A server's own defaults could round numbers, or write dates that another reads differently.
  await queries.run("select set_config('datestyle', 'ISO', true), set_config('extra_float_digits', '3', true)");
  async function* pages() {
    for (const { name, columns } of await readTables(queries)) {
      yield `${JSON.stringify({ table: name, columns: columns.map((column) => column.name) } satisfies Heading)}\n`;
      await queries.run(
        `declare dumped no scroll cursor for
         select json_build_array(${columns.map((column) => `"${column.name}"::text`).join()})::text as line
         from drover."${name}"`,
      );
      for (let lines; (lines = await queries.column(z.string(), `fetch ${ROWS_AT_ONCE} from dumped`)).length > 0;)
        yield `${lines.join("\n")}\n`;
      await queries.run("close dumped");
    }
  }
  await pipeline(pages, createGzip({ level: 1 }), createWriteStream(path, { mode: 0o600 }));
}

export async function* readDump(path: string): AsyncGenerator<DumpLine> {
  const text = new PassThrough({ encoding: "utf8" });
  // A failure reaches the reader through `text`.
  pipeline(createReadStream(path), createGunzip(), text).catch(() => {});
  const Line = z.union([Row, Heading]);
  try {
    for await (const line of linesOf(text)) yield Line.parse(JSON.parse(line));
  } catch (cause) {
    const problem = errorCode(cause) === "ENOENT" ? "is missing" : "cannot be read, or is damaged";
    throw new RefusedError(`${path} ${problem}. Copy the backup whole, and try again.`, { cause });
  }
}

/** Splits at line feeds alone, as Node's own reader does not. */
export async function* linesOf(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let rest = "";
  for await (const chunk of chunks) {
    const lines = chunk.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    yield* lines;
  }
}

/** Into empty tables, in a transaction. A column that the dump lacks gets its default. */
export async function loadDump(queries: Queries, lines: AsyncIterable<DumpLine>): Promise<void> {
  const tables = await readTables(queries);
  // A fork's row may come pages before its root's.
  await queries.run(`${ROOT_KEY} deferrable initially deferred`);
  let [insert, page, characters] = ["", new Array<Row>(), 0];
  const flush = async () => {
    if (page.length > 0) await queries.run(insert, [JSON.stringify(page)]);
    [page, characters] = [[], 0];
  };
  for await (const line of lines) {
    if (!Array.isArray(line)) {
      await flush();
      insert = insertionFor(line, tables);
      continue;
    }
    page.push(line);
    characters += line.reduce((sum, value) => sum + (value?.length ?? 0), 0);
    if (characters > LOAD_CHARACTERS) await flush();
  }
  await flush();
  await queries.run("set constraints all immediate");
  await queries.run(`${ROOT_KEY} not deferrable`);
  for (const { name, columns } of tables) {
    for (const column of columns.filter(({ sequence }) => sequence !== null))
      await queries.run(`select setval($1, max("${column.name}")) from drover."${name}"`, [column.sequence]);
  }
}

/** Only names that the catalog has get into the statement. */
function insertionFor(heading: Heading, tables: Table[]): string {
  const { columns = [] } = tables.find(({ name }) => name === heading.table) ?? {};
  const values = heading.columns.map((name, index) => {
    const column = columns.find((each) => each.name === name);
    if (column) return `(item ->> ${index})::${column.type}`;
    throw new RefusedError(`The backup has a column ${heading.table}.${name} that this store lacks. Upgrade Drover.`);
  });
  return `insert into drover."${heading.table}" (${heading.columns.map((name) => `"${name}"`).join()})
          overriding system value select ${values.join()} from jsonb_array_elements($1::jsonb) as item`;
}
