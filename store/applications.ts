import { existsSync, realpathSync } from "node:fs";
import { z } from "zod";
import { Hash } from "../core/json.ts";
import type { Queries } from "./database.ts";

/** One `apply`. While it is `writing`, each path is as in `before` or as in `after`: an undo passes through that too. */
const Application = z.object({
  id: z.string(),
  applied: Hash,
  before: Hash,
  after: Hash,
  state: z.enum(["writing", "applied", "undone"]),
});
export type Application = z.infer<typeof Application>;

interface ApplyTarget {
  /** A real path. */
  directory: string;
  runId: string;
}

export async function beginApplication(
  queries: Queries,
  entry: ApplyTarget & Omit<Application, "state"> & { seq: number },
): Promise<void> {
  await queries.run(
    `insert into drover.applications (id, directory, run_id, seq, applied, before, after, state)
     values ($1, $2, $3, $4, $5, $6, $7, 'writing')`,
    [entry.id, entry.directory, entry.runId, entry.seq, entry.applied, entry.before, entry.after],
  );
}

export async function setApplicationState(queries: Queries, id: string, state: Application["state"]): Promise<void> {
  await queries.run("update drover.applications set state = $2 where id = $1", [id, state]);
}

/** The run's newest application to the folder that has not been undone. */
export async function lastApplication(queries: Queries, target: ApplyTarget): Promise<Application | undefined> {
  const sql = `select * from drover.applications
               where directory = $1 and run_id = $2 and state <> 'undone' order by position desc limit 1`;
  return (await queries.rows(Application, sql, [target.directory, target.runId]))[0];
}

/** The tree that was last applied in full from any of these runs, at a step within the given bounds. */
export async function lastAppliedTree(
  queries: Queries,
  search: { directory: string; fromSeq: number; runs: { runId: string; upToSeq?: number }[] },
): Promise<Hash | undefined> {
  const [applied] = await queries.column(
    Hash,
    `select applied from drover.applications
     join unnest($3::text[], $4::integer[]) as run(id, up_to_seq) on run_id = run.id
     where directory = $1 and state = 'applied' and seq >= $2 and (up_to_seq is null or seq <= up_to_seq)
     order by position desc limit 1`,
    [search.directory, search.fromSeq, search.runs.map((run) => run.runId), search.runs.map((run) => run.upToSeq)],
  );
  return applied;
}

/** Moves the runs' applications to where their folder is now, from its first place and from any that is gone. */
export async function followMove(
  queries: Queries,
  move: { runIds: string[]; from: string; to: string },
): Promise<void> {
  if (!existsSync(move.to)) return;
  const to = realpathSync.native(move.to);
  const sql = "select distinct directory from drover.applications where run_id = any($1) and directory <> $2";
  const old = await queries.column(z.string(), sql, [move.runIds, to]);
  for (const directory of old.filter((path) => path === move.from || !existsSync(path))) {
    const update = "update drover.applications set directory = $3 where run_id = any($1) and directory = $2";
    await queries.run(update, [move.runIds, directory, to]);
  }
}
