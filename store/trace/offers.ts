import { randomBytes } from "node:crypto";
import { z } from "zod";
import { ToolCall } from "../../core/model/message.ts";
import type { Queries } from "../database.ts";
import type { Position } from "./steps.ts";

// How an MCP client's call reaches a worker. An offer is for the turn after one step, and lapses if the head moves.

/** For an outside agent's call. Nine letters and digits suit every provider that a fork may go on with. */
export function newCallId(): string {
  return randomBytes(5).toString("hex").slice(1);
}

/** Does nothing if another client's call is there first. */
export async function offerCall(queries: Queries, { run, step }: Position, call: ToolCall): Promise<void> {
  await queries.run(
    `insert into drover.offers as old values ($1, $2, $3)
     on conflict (run_id) do update set seq = excluded.seq, call = excluded.call where old.seq < excluded.seq`,
    [run.id, step.seq, JSON.stringify(call)],
  );
}

export async function offeredCall(queries: Queries, { run, step }: Position): Promise<ToolCall | undefined> {
  const sql = "select call from drover.offers where run_id = $1 and seq = $2";
  const [row] = await queries.rows(z.object({ call: z.string() }), sql, [run.id, step.seq]);
  return row && ToolCall.parse(JSON.parse(row.call));
}

/** An offer is not sealed as a step can be, so none is kept. */
export async function dropOffer(queries: Queries, { run, step }: Position): Promise<void> {
  await queries.run("delete from drover.offers where run_id = $1 and seq <= $2", [run.id, step.seq]);
}
