import { randomUUID } from "node:crypto";
import { parseInput } from "../../core/parse.ts";
import { Grants, MoreGrants, moreGrantsPrompt, widened } from "../../core/sandbox/grants.ts";
import type { Store } from "../store.ts";
import type { Draft } from "../trace/draft.ts";

/**
 * Keeps a request in the store while `deliver` passes its id on. Others may reach Temporal's port, so the grants themselves
 * must not come through it.
 */
export async function withGrantRequest<Result>(
  { database }: Store,
  { runId, grants }: { runId: string; grants: MoreGrants },
  deliver: (request: string) => Promise<Result>,
): Promise<Result> {
  const id = randomUUID();
  await database.run("insert into drover.grant_requests values ($1, $2, $3)", [id, runId, JSON.stringify(grants)]);
  try {
    return await deliver(id);
  } finally {
    await database.run("delete from drover.grant_requests where id = $1", [id]);
  }
}

/** What a request asks for. It is used up when the draft commits. */
export async function takeGrantRequest(
  { database }: Store,
  draft: Draft,
  { runId, request }: { runId: string; request: string },
): Promise<MoreGrants | undefined> {
  const where = "from drover.grant_requests where id = $1 and run_id = $2";
  const [grants] = await database.column(MoreGrants, `select grants ${where}`, [request, runId]);
  draft.inTransaction((queries) => queries.run(`delete ${where}`, [request, runId]));
  return grants;
}

/** Adds to the grants of a draft's task, and tells the model. What the sandbox had stopped is due again. */
export async function addGrants(draft: Draft, more: MoreGrants): Promise<void> {
  const task = await draft.task();
  const grants = parseInput(Grants, widened(task.grants, more), "The run's grants");
  draft.emit({ type: "granted", task: await draft.batch.putJson({ ...task, grants }) });
  if (!task.program?.hasRun) draft.notify(moreGrantsPrompt(more));
}
