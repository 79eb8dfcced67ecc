import { z } from "zod";
import { Hash } from "../core/json.ts";
import { RUN_CHANNEL } from "./notifications.ts";
import type { Store } from "./store.ts";

// A command of the owner's and its output travel through the store, so that Temporal's port gives access to neither.

const Exec = z.object({ runId: z.string(), seq: z.number(), argv: z.array(z.string()), tree: Hash.nullish() });
type Exec = z.infer<typeof Exec>;

const Chunk = z.object({ position: z.number(), stream: z.enum(["stdout", "stderr"]), content: z.custom<Buffer>() });
type Chunk = z.infer<typeof Chunk>;

export async function createExec(store: Store, id: string, { runId, seq, argv, tree }: Exec): Promise<void> {
  const sql = "insert into drover.execs (id, run_id, seq, argv, tree) values ($1, $2, $3, $4, $5)";
  await store.database.run(sql, [id, runId, seq, argv, tree]);
}

/** Gives the command to the first caller only. */
export async function claimExec(store: Store, id: string): Promise<Exec | undefined> {
  const sql = `update drover.execs set claimed = true where id = $1 and not claimed returning run_id as "runId", seq, argv, tree`;
  return (await store.database.rows(Exec, sql, [id]))[0];
}

export async function sendChunk(store: Store, id: string, { position, stream, content }: Chunk): Promise<void> {
  await store.database.run(
    `insert into drover.exec_output values ($1, $2, $3, $4) returning pg_notify('${RUN_CHANNEL}', exec_id)`,
    [id, position, stream, content],
  );
}

export async function unreadChunks(store: Store, id: string): Promise<number> {
  return store.database.run("select from drover.exec_output where exec_id = $1", [id]);
}

/** Removes what it returns. */
export function takeChunks(store: Store, id: string): Promise<Chunk[]> {
  return store.database.rows(
    Chunk,
    `with taken as (delete from drover.exec_output where exec_id = $1 returning position, stream, content)
     select * from taken order by position`,
    [id],
  );
}

export async function deleteExec(store: Store, id: string): Promise<void> {
  await store.database.run("delete from drover.execs where id = $1", [id]);
}

export async function pulse(store: Store, id: string): Promise<void> {
  await store.database.run("update drover.execs set pulse = pulse + 1 where id = $1", [id]);
}

export async function readPulse(store: Store, id: string): Promise<number | undefined> {
  return (await store.database.column(z.number(), "select pulse from drover.execs where id = $1", [id]))[0];
}
