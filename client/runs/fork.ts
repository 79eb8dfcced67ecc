import { randomBytes } from "node:crypto";
import type { Client } from "@temporalio/client";
import { z } from "zod";
import { fields, parseInput } from "../../core/parse.ts";
import { budgetsOf } from "../../core/run/budget.ts";
import { statusOf } from "../../core/run/machine.ts";
import { choiceOf } from "../../core/run/run.ts";
import type { RunState } from "../../core/run/state.ts";
import { hasEnded } from "../../core/run/status.ts";
import type { MoreGrants } from "../../core/sandbox/grants.ts";
import type { TaskDefinition } from "../../core/task/definition.ts";
import { MAX_TASK_BYTES } from "../../core/task/task.ts";
import { quoted } from "../../core/temporal/details.ts";
import { headOf } from "../../core/temporal/head.ts";
import { FORK_UPDATE } from "../../core/temporal/names.ts";
import type { Branches } from "../../core/temporal/protocol.ts";
import { draftFork } from "../../store/moves/fork.ts";
import type { Run } from "../../store/trace/runs.ts";
import { headPosition } from "../../store/trace/steps.ts";
import { queueOf } from "../../store/workers.ts";
import type { ClientContext } from "../context.ts";
import { chooseModel, keysFor, requirePriceUnder, saveKeys } from "../tasks/models.ts";
import { prepareTask } from "../tasks/prepare.ts";
import { checkedGrants, requireWithinCeiling } from "./grant.ts";
import { handOver, writeRun } from "./hand-over.ts";
import { newRunId } from "./start.ts";

export interface ForkOptions {
  /** The step to branch after. Default: the head. */
  at?: number;
  /** Default: 1. At most 256. */
  count?: number;
  /** A message for the model. Tool calls that were still to run are answered as not run. */
  steer?: string;
  model?: string;
  /** Takes the place of the run's task. */
  task?: TaskDefinition<unknown, unknown>;
  /** Added to the grants of the task. */
  grants?: MoreGrants;
  /** Each branch pauses after this many model turns and their tool calls. */
  turns?: number;
}

const ForkRequest = fields({
  at: z.number().optional(),
  count: z.int().min(1, "must be 1 or more").max(256, "must be 256 or less").default(1),
  steer: z.string().regex(/\S/, "must not be empty").max(MAX_TASK_BYTES).optional(),
  model: z.string().optional(),
  task: z.custom<object>().optional(),
  grants: z.unknown().optional(),
  turns: z.int().nonnegative().optional(),
});

/** Writes one row and one step for each branch, whatever the size of the run, then starts their workflows. */
export async function forkRun(
  context: ClientContext,
  parent: Run,
  options: ForkOptions,
  rules?: RunState["rules"],
): Promise<Run[]> {
  const { store } = context;
  const { count, model: named, task: definition, ...given } = parseInput(ForkRequest, options, "The fork");
  await context.requireWorker();
  const grants = checkedGrants(context, given.grants);
  const [head, taskQueue] = await Promise.all([headPosition(store, parent), queueOf(store, parent.id)]);
  const batch = store.blobs.batch();
  const request = { location: parent.spec.site, defaults: "all but the model" } as const;
  const task = definition && (await prepareTask(context, batch, { ...request, definition }));
  const model = named ?? task?.model;
  const kept = choiceOf(parent.spec, model);
  const modelOptions = task?.modelOptions ?? kept.modelOptions;
  const choice = model === undefined ? { ...kept, modelOptions } : await chooseModel(batch, model, modelOptions);
  const { draft, spec, content } = await draftFork(store, batch, { ...given, head, choice, task, grants, rules });
  if (grants ?? task) await requireWithinCeiling(context, { taskQueue, grants: (await draft.task()).grants });
  const keys = draft.state.ending
    ? undefined
    : await keysFor(context, { ...choice, task: await draft.task() }, parent.id);
  if (keys) await requirePriceUnder(budgetsOf(draft.state), { ...choice, task: await draft.task(), keys });

  const name = task?.name ?? parent.name;
  const runs = Array.from({ length: count }, () => ({ id: newRunId(name), name, rootId: parent.rootId, spec }));
  const ids = runs.map(({ id }) => id);
  await saveKeys(context, ids, keys);
  const first = await writeRun(context, ids[0] ?? "", () => draft.create(runs, content));
  const branches = ids.map((runId) => ({ runId, head: first && headOf(first) }));
  const isLive = !hasEnded(statusOf(head.state));
  await handOver(context, (client) => startBranches(client, { taskQueue, id: parent.id, isLive }, branches));
  return runs;
}

async function startBranches(
  { workflow }: Client,
  parent: { id: string; taskQueue: string; isLive: boolean },
  branches: Branches,
): Promise<void> {
  const { WorkflowNotFoundError, WorkflowUpdateFailedError } = await import("@temporalio/client");
  try {
    if (parent.isLive) return await workflow.getHandle(parent.id).executeUpdate(FORK_UPDATE, { args: [branches] });
  } catch (error) {
    // The parent has closed since its head was read.
    if (!(error instanceof WorkflowNotFoundError || error instanceof WorkflowUpdateFailedError)) throw error;
  }
  const id = `${parent.id}-forks-${randomBytes(4).toString("hex")}`;
  const staticSummary = `Forks of ${quoted(parent.id)}, which had ended`;
  await workflow.execute("fork", { workflowId: id, taskQueue: parent.taskQueue, args: [branches], staticSummary });
}
