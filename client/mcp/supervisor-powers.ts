import { RefusedError } from "../../core/errors.ts";
import { MCP_CLIENT } from "../../core/model/agent.ts";
import { wouldLift } from "../../core/run/hold.ts";
import { ToolIntent } from "../../core/run/tool-call.ts";
import { Task } from "../../core/task/task.ts";
import { oneLine } from "../../core/text.ts";
import type { Store } from "../../store/store.ts";
import { describeRuns, resolveRun } from "../../store/trace/runs.ts";
import { headPosition } from "../../store/trace/steps.ts";
import type { Context } from "../sdk/context.ts";
import { type ForkOptions, forkRun } from "../sdk/fork.ts";

// An agent never approves its own intents. Nothing tells one MCP client from another, so the store alone decides.

export async function requireMayApprove(store: Store, runId: string, intentId: string): Promise<void> {
  const run = await resolveRun(store, runId);
  const { hold, rules, task } = (await headPosition(store, run)).state;
  if (hold?.id !== intentId)
    throw new RefusedError(
      `Intent ${oneLine(intentId)} is not held: ${hold ? `the one that waits now is ${hold.id}` : "nothing is"}.`,
    );
  const refusal = (cause: string) => new RefusedError(`${cause} You may deny it, or ask the run's owner to answer it.`);
  // A fork goes on with the calls that its parent had made, whatever its own model is.
  if ((await describeRuns(store, { rootId: run.rootId })).some(({ model }) => model === MCP_CLIENT))
    throw refusal("An MCP client drives this run or one of its tree of forks, so the intent may be your own.");
  const held = {
    reason: hold.reason,
    intent: await store.blobs.readJson(hold.intent, ToolIntent),
    task: await store.blobs.readJson(task, Task),
  };
  if (wouldLift(Object.values(rules).flat(), held))
    throw refusal("This waits for someone else: another supervisor holds it, or it is in a branch that you started.");
}

/**
 * Whoever starts a branch can dictate what it does. So the branch keeps all its parent's rules, and the task's own
 * become the owner's, which no supervisor can lift. Returns the branches' ids.
 */
export async function forkForSupervisor(context: Context, name: string, options: ForkOptions): Promise<string[]> {
  const { store } = context;
  const parent = await resolveRun(store, name);
  const { state } = await headPosition(store, parent);
  const { approve = [] } = await store.blobs.readJson(state.task, Task);
  const rules = { ...state.rules, ...(approve.length > 0 && { "the task's owner": approve }) };
  return (await forkRun(context, parent, options, rules)).map(({ id }) => id);
}
