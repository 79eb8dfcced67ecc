import { UsageError } from "../../core/errors.ts";
import { MCP_CLIENT, NO_CLIENT } from "../../core/model/agent.ts";
import { BASELINE, withoutObstacles } from "../../core/run/machine.ts";
import type { ModelChoice, RunSpec } from "../../core/run/run.ts";
import type { RunState } from "../../core/run/state.ts";
import { hasPassed } from "../../core/run/status.ts";
import type { ContentOf } from "../../core/run/step.ts";
import { describeGrants, type MoreGrants, moreGrantsPrompt } from "../../core/sandbox/grants.ts";
import { NO_USAGE } from "../../core/task/limits.ts";
import { changedTaskPrompt } from "../../core/task/prompt.ts";
import type { Task } from "../../core/task/task.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import type { Store } from "../store.ts";
import { Draft } from "../trace/draft.ts";
import type { Run } from "../trace/runs.ts";
import { type Position, positionAt } from "../trace/steps.ts";
import { limitsOf } from "./first-step.ts";
import { addGrants } from "./grants.ts";
import { branchFrom, guardLanding, withActionUnderWay } from "./travel.ts";

interface ForkPlan {
  head: Position;
  /** Default: the head. */
  at?: number;
  choice: ModelChoice;
  steer?: string;
  task?: Task;
  /** Added to those of the task. */
  grants?: MoreGrants;
  turns?: number;
  /** Supervisors' rules that the branches keep. Default: none. */
  rules?: RunState["rules"];
}

/** The first step of a fork's branches, whoever asks for them. It costs the same whatever the size of the run. */
export async function draftFork(
  store: Store,
  batch: BlobBatch,
  { head, at, choice, steer, task, grants, turns, rules = {} }: ForkPlan,
): Promise<{ draft: Draft; spec: RunSpec; content: ContentOf<"fork"> }> {
  const parent = head.run;
  const point = at === undefined ? head : await positionAt(store, parent, at);
  const { seq } = point.step;
  const draft = new Draft(store, point, batch);
  const notes = await branchFrom(store, draft, await withActionUnderWay(store, head));

  const { state } = draft;
  Object.assign(state, { rules, usage: NO_USAGE, stepsBefore: 0, pause: null, pauseAtTurn: turns ?? null });
  // Wherever it branches off, it draws on what its parent has left now.
  const { budgetId, outerBudgets, limits } = head.state;
  Object.assign(state, { budgetId, outerBudgets, limits });
  // Work that has passed stays passed, unless the branch is given something new to do.
  if (state.ending && (!hasPassed(state.ending.status) || steer !== undefined || task !== undefined)) {
    Object.assign(state, { ending: null, verdict: null, rejections: 0 });
  }
  await guardLanding(draft, point.state);
  if (task) await replaceTask(draft, task);
  if (grants) await addGrants(draft, grants);
  if (steer !== undefined) await draft.tell(steer);
  if (choice.model === MCP_CLIENT && state.ending === null) state.pause = NO_CLIENT;

  const spec: RunSpec = {
    site: parent.spec.site,
    ...choice,
    parent: { run: parent.id, seq },
    relation: "fork",
    ancestors: ancestorsUpTo(parent, seq),
  };
  const intent = { run: parent.id, seq, steer, model: spec.model, grants };
  return { draft, spec, content: { kind: "fork", intent, outcome: { notes } } };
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
  const fixed = (["setup", "exclude", "state", "role", "mcp"] as const).find(
    (field) => JSON.stringify(old[field]) !== JSON.stringify(task[field]),
  );
  if (fixed) {
    throw new UsageError(
      `A fork keeps its parent's files, state and tools, so its task cannot change \`${fixed}\`. Start a new run for that.`,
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
  state.next = withoutObstacles(state.next);
  if (isCode) {
    if (state.next.type !== "setup")
      state.next = { type: "baseline", summary: BASELINE.summary, isCounterfactual: true };
    return;
  }
  const had = describeGrants(old.grants ?? {});
  if (task.grants && describeGrants(task.grants).some((grant) => !had.includes(grant)))
    draft.notify(moreGrantsPrompt(task.grants));
  const gist = ({ prompt, output, checks, services }: Task) => JSON.stringify([prompt, output, checks, services]);
  if (gist(old) === gist(task)) return;
  await draft.tell(changedTaskPrompt(task));
  if (state.next.type !== "setup") state.next = BASELINE;
}
