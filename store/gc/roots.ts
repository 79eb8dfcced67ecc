import { z } from "zod";
import type { Queries } from "../database.ts";
import type { Marks } from "./marks.ts";

/** Those that are collected themselves, and one whose hashes are fingerprints. */
const NOT_ROOTS = ["blobs", "links", "outer_repositories", "state_log"].map((name) => `drover.${name}`);

/** `hasRunId`: its rows belong to a run, and go with it. */
const Table = z.object({ name: z.string(), hasRunId: z.boolean(), hashColumns: z.array(z.string()) });

/** From the catalog, so that a new table or column needs no change here. Names are quoted for SQL. */
export function readTables(queries: Queries): Promise<z.infer<typeof Table>[]> {
  return queries.rows(
    Table,
    `select format('drover.%I', relname) as name, relname = 'applications' or bool_or(attname = 'run_id' and conname is not null) as "hasRunId",
            coalesce(array_agg(format('%I', attname)) filter (where atttypid = 'drover.hash'::regtype), '{}') as "hashColumns"
     from pg_class join pg_attribute on attrelid = pg_class.oid
     left join pg_constraint on conrelid = attrelid and conkey = array[attnum] and confrelid = 'drover.runs'::regclass
     where relnamespace = 'drover'::regnamespace and relkind = 'r' group by relname`,
  );
}

/** Keeps every hash in every row, but for the rows of the runs that are `leftOut`. */
export async function markTables(queries: Queries, marks: Marks, leftOut: string[]): Promise<void> {
  for (const { name, hasRunId, hashColumns } of await readTables(queries)) {
    if (hashColumns.length === 0 || NOT_ROOTS.includes(name)) continue;
    const run = hasRunId ? "run_id" : name === "drover.runs" ? "id" : "null";
    await queries.run(
      `declare roots no scroll cursor for select array_remove(array[${hashColumns.join()}]::text[], null) as hashes
       from ${name} where not exists (select from unnest($1::text[]) as left_out where left_out = ${run})`,
      [leftOut],
    );
    for (;;) {
      const rows = await queries.rows(z.object({ hashes: z.array(z.string()) }), "fetch 2000 from roots");
      if (rows.length === 0) break;
      await marks.keep(
        rows.flatMap(({ hashes }) => hashes),
        { areRecords: true },
      );
    }
    await queries.run("close roots");
  }
}
