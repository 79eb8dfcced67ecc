import { randomBytes } from "node:crypto";
import { z } from "zod";
import type { TaskDefinition } from "../../core/definition.ts";
import { UsageError } from "../../core/errors.ts";
import { NO_USAGE } from "../../core/limits.ts";
import { fields, parseInput } from "../../core/parse.ts";
import { BASELINE, headOf } from "../../core/progress.ts";
import { changedTaskPrompt } from "../../core/prompt.ts";
import { type Branches, FORK_UPDATE, workflowOptions } from "../../core/protocol.ts";
import { choiceOf, type RunSpec } from "../../core/run.ts";
import { hasEnded, hasPassed, statusOf } from "../../core/state.ts";
import { MAX_TASK_BYTES, type Task } from "../../core/task.ts";
import { Draft } from "../../store/draft.ts";
import { limitsOf } from "../../store/first-step.ts";
import type { Run } from "../../store/runs.ts";
import { headPosition, positionAt } from "../../store/trace.ts";
import { branchFrom } from "../../store/travel.ts";
import type { Context } from "./context.ts";
import { chooseModel, keysFor, saveKeys } from "./models.ts";
import { prepareTask } from "./prepare-task.ts";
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
  /** Each branch pauses after this many model turns and their tool calls. */
  turns?: number;
}

const ForkRequest = fields({
  at: z.number().optional(),
  count: z.int().min(1).max(256).default(1),
  steer: z.string().regex(/\S/, "must not be empty").max(MAX_TASK_BYTES).optional(),
  model: z.string().optional(),
  task: z.custom<object>().optional(),
  turns: z.int().nonnegative().optional(),
});

/** Writes one row and one step for each branch, whatever the size of the run, then starts their workflows. */
export async function forkRun(context: Context, parent: Run, options: ForkOptions): Promise<Run[]> {
  const { store } = context;
  const { at, count, steer, turns, ...changes } = parseInput(ForkRequest, options, "The fork");
  const [point, head] = await Promise.all([positionAt(store, parent, at), headPosition(store, parent)]);
  const { seq } = point.step;
  const draft = new Draft(store, point);
  const task = changes.task && (await prepareTask(context, draft.batch, { definition: changes.task }));
  const model = changes.model ?? task?.model;
  const kept = choiceOf(parent.spec, model);
  const modelOptions = task?.modelOptions ?? kept.modelOptions;
  const choice = model === undefined ? { ...kept, modelOptions } : await chooseModel(draft.batch, model, modelOptions);
  const notes = await branchFrom(store, draft, head);

  const { state } = draft;
  Object.assign(state, { rules: {}, usage: NO_USAGE, budgetStart: NO_USAGE, pause: null, pauseAtTurn: turns ?? null });
  // Work that has passed stays passed, unless the branch is given something new to do.
  if (state.ending && (!hasPassed(state.ending.status) || steer !== undefined || task !== undefined)) {
    Object.assign(state, { ending: null, verdict: null, rejections: 0 });
  }
  if (task) await replaceTask(draft, task);
  if (steer !== undefined) await draft.tell(steer);
  const keys = state.ending ? undefined : await keysFor(context, { ...choice, task: await draft.task() }, parent.id);

  const spec: RunSpec = {
    site: parent.spec.site,
    ...choice,
    parent: { run: parent.id, seq },
    ancestors: ancestorsUpTo(parent, seq),
  };
  const name = task?.name ?? parent.name;
  const runs = Array.from({ length: count }, () => ({ id: newRunId(name), name, rootId: parent.rootId, spec }));
  await saveKeys(
    context,
    runs.map(({ id }) => id),
    keys,
  );
  const first = await draft.create(runs, {
    kind: "fork",
    intent: { run: parent.id, seq, steer, model: spec.model },
    outcome: { notes },
  });
  const branches = runs.map(({ id }) => ({ runId: id, head: headOf(first) }));
  await startBranches(context, { id: parent.id, isLive: !hasEnded(statusOf(head.state)) }, branches);
  return runs;
}

/** The fork point may be a step that the parent itself only shares. */
function ancestorsUpTo({ id, spec }: Run, seq: number): RunSpec["ancestors"] {
  const holder = spec.ancestors.findIndex(({ upToSeq }) => upToSeq >= seq);
  const older = holder < 0 ? spec.ancestors : spec.ancestors.slice(0, holder);
  return [...older, { runId: spec.ancestors[holder]?.runId ?? id, upToSeq: seq }];
}

/** The conversation and the files stay, so what made those files must stay too. */
async function replaceTask(draft: Draft, task: Task): Promise<void> {
  const old = await draft.task();
  const fixed = (["setup", "exclude"] as const).find(
    (field) => JSON.stringify(old[field]) !== JSON.stringify(task[field]),
  );
  if (fixed) {
    throw new UsageError(
      `A fork keeps its parent's files, so its task cannot change \`${fixed}\`. Start a new run for that.`,
    );
  }
  const isCode = task.program?.hasRun === true;
  if (isCode !== (old.program?.hasRun === true)) {
    throw new UsageError(
      "A fork cannot turn an agent's run into one of code, or the reverse. Start a new run for that.",
    );
  }
  const { state } = draft;
  // Scripts that the input named are not found again.
  const program = task.program && { ...task.program, scripts: { ...old.program?.scripts, ...task.program.scripts } };
  state.task = await draft.batch.putJson({ ...task, program });
  state.limits = limitsOf(task);
  if (isCode) {
    if (state.next.type !== "setup")
      state.next = { type: "baseline", summary: BASELINE.summary, isCounterfactual: true };
    return;
  }
  const gist = ({ prompt, output, checks, services }: Task) => JSON.stringify([prompt, output, checks, services]);
  if (gist(old) === gist(task)) return;
  await draft.tell(changedTaskPrompt(task));
  if (state.next.type !== "setup") state.next = BASELINE;
}

async function startBranches(
  context: Context,
  parent: { id: string; isLive: boolean },
  branches: Branches,
): Promise<void> {
  const { workflow } = await context.temporal();
  const { WorkflowNotFoundError, WorkflowUpdateFailedError } = await import("@temporalio/client");
  try {
    if (parent.isLive) return await workflow.getHandle(parent.id).executeUpdate(FORK_UPDATE, { args: [branches] });
  } catch (error) {
    // The parent has closed since its head was read.
    if (!(error instanceof WorkflowNotFoundError || error instanceof WorkflowUpdateFailedError)) throw error;
  }
  const id = `${parent.id}-forks-${randomBytes(4).toString("hex")}`;
  await workflow.execute("fork", { ...workflowOptions(context.store.id, id), args: [branches] });
}
