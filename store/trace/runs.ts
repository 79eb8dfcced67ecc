import { z } from "zod";
import { UsageError } from "../../core/errors.ts";
import { RunSpec } from "../../core/run/run.ts";
import { oneLine } from "../../core/text.ts";
import type { Store } from "../store.ts";

/** The part of a run that never changes. */
export interface Run {
  id: string;
  name: string;
  /** The first run of its tree of forks. */
  rootId: string;
  spec: RunSpec;
  /** It was asked for as `last` outside any project that has runs. */
  isElsewhere?: boolean;
}

export async function findRun(store: Store, id: string): Promise<Run | undefined> {
  const [row] = await store.database.rows(
    z.object({ name: z.string(), root_id: z.string(), spec: z.string() }),
    "select name, root_id, spec from drover.runs where id = $1",
    [id],
  );
  return row && { id, name: row.name, rootId: row.root_id, spec: await store.blobs.readJson(row.spec, RunSpec) };
}

/** Takes an id, a unique prefix, or `last` for the newest run of the project that holds the current directory. */
export async function resolveRun(store: Store, name: string): Promise<Run> {
  if (name === "last") {
    const last = await (await import("./last-run.ts")).lastRun(store);
    const run = last && (await findRun(store, last.id));
    if (run) return { ...run, isElsewhere: last.isElsewhere };
    throw new UsageError("There are no runs yet. Start one with `drover run`.");
  }
  const matches = await store.database.column(
    z.string(),
    // A chosen id has no short form, or `order-1` would find `order-12` once the first is gone.
    `select id from drover.runs where $1 <> '' and starts_with(id, $1) and (id = $1 or id ~ '^[0-9a-f]{8}(-|$)')
     order by id limit 5`,
    [oneLine(name)],
  );
  const [first] = matches;
  if (matches.length > 1 && first !== name) {
    throw new UsageError(`"${name}" could be ${matches.join(" or ")}. Give more of the id.`);
  }
  const run = first && (await findRun(store, first));
  if (run) return run;
  if (name.includes("@"))
    throw new UsageError(`This takes a whole run, not a step. Leave out the @ in "${oneLine(name)}".`);
  throw new UsageError(`There is no run "${oneLine(name)}" in this store. \`drover list\` shows those that it holds.`);
}

const RunHead = z.object({ id: z.string(), head: z.number(), status: z.string() });
export type RunHead = z.infer<typeof RunHead>;

/** Of those that exist. */
export function readHeads({ database }: Store, ids: string[]): Promise<RunHead[]> {
  return database.rows(RunHead, "select id, head, status from drover.runs where id = any($1)", [ids]);
}

/** Whether the run was started with this `request`. */
export async function wasStartedWith(store: Store, id: string, request: string): Promise<boolean> {
  return (await store.database.run("select from drover.runs where id = $1 and request = $2", [id, request])) > 0;
}
