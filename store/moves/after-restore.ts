import { z } from "zod";
import { Task } from "../../core/task/task.ts";
import type { Store } from "../store.ts";
import { Draft } from "../trace/draft.ts";
import { readQueue, removeFromQueue } from "../trace/queue.ts";
import { findRun } from "../trace/runs.ts";
import { headPosition, type Position } from "../trace/steps.ts";
import { withActionUnderWay } from "./crossing.ts";
import { endRevert } from "./travel.ts";

/**
 * A run may have gone on after the backup, and the store knows nothing of that. So each that could have acted outside
 * is paused until its owner has looked, and its model is told. Returns them, and the unfinished runs that just go on.
 */
export async function pauseOutsideActors(store: Store, takenAt: string): Promise<{ paused: string[]; live: string[] }> {
  const sql = "select id from drover.runs where status in ('running', 'waiting', 'paused') order by created_at";
  const found = { paused: new Array<string>(), live: new Array<string>() };
  for (const id of await store.database.column(z.string(), sql)) {
    const run = await findRun(store, id);
    if (run === undefined) continue;
    const head = await headPosition(store, run);
    const mayHaveActed = !head.state.isErased && canActOutside(await store.blobs.readJson(head.state.task, Task));
    found[mayHaveActed ? "paused" : "live"].push(id);
    if (mayHaveActed) await pause(store, head, takenAt);
  }
  return found;
}

async function pause(store: Store, head: Position, takenAt: string): Promise<void> {
  const draft = new Draft(store, await withActionUnderWay(store, head));
  const { state } = draft;
  const warning = `was restored from a backup of ${takenAt}. What it did outside after that is not on record`;
  const left = state.undo.length > 0 ? await endRevert(store, draft, { head }) : [];
  const dropped = left.length > 0 ? ` Its revert is left to you:\n${left.join("\n")}` : "";
  const reason = `It ${warning}, and could be done again. Look there before you resume it.${dropped}`;
  draft.emit({ type: "restored", reason });
  if (state.journal === null && state.ending === null)
    await draft.tell(`This run ${warning}. Before you act outside, find out whether that has been done already.`);
  // A resume that was sent before the backup must not lift this pause.
  for (const { runId, requestId, intervention } of await readQueue(store, [head.run.id]))
    if (intervention.type === "resume") draft.inTransaction((queries) => removeFromQueue(queries, runId, requestId));
  await draft.commit(head.run, { kind: "pause", intent: { reason }, outcome: {} });
}

/** A task's own code can, through its tools and the runs that it touches. */
function canActOutside({ grants, program, mcp = {} }: Task): boolean {
  return Boolean(grants?.network?.length) || program !== undefined || Object.values(mcp).some(({ url }) => url);
}

/**
 * The feed of events goes by the numbers of transactions, and a new server's are lower than the old one's. They are
 * made to fit, in the same order: otherwise no reader would get these steps, or any after them, until it caught up.
 */
export async function renumberTransactions({ database }: Store): Promise<void> {
  await database.run(
    `update drover.steps set transaction = floor(transaction::text::numeric * room / (newest + 1))::text::xid8
     from (select max(transaction::text::numeric) as newest, pg_current_xact_id()::text::numeric as room
           from drover.steps) as numbers
     where newest >= room`,
  );
}
