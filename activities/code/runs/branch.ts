import { listConflicts, RefusedError } from "../../../core/errors.ts";
import type { RunArguments } from "../../../core/run/other-runs.ts";
import { crossedPrompt, crossing } from "../../../core/run/outside.ts";
import { toolAnswer, type ToolOutcome } from "../../../core/run/tool-call.ts";
import type { SubtaskEdit } from "../../../core/task/program.ts";
import { combine, requireReviewed } from "../../../store/moves/combine.ts";
import { draftFork } from "../../../store/moves/fork.ts";
import { draftMerge } from "../../../store/moves/merge.ts";
import { draftSuccessor, type Files } from "../../../store/moves/successor.ts";
import { Draft } from "../../../store/trace/draft.ts";
import { startOf } from "../../../store/trace/lineage.ts";
import type { Run } from "../../../store/trace/runs.ts";
import { inputOf } from "../../../store/trace/steps.ts";
import type { Attempt } from "../../step/context.ts";
import { targetOf } from "./access.ts";
import { childId, lendKeys, modelFor, startChildren } from "./children.ts";
import { discard } from "./control.ts";

// New runs out of old ones. Each keeps its source's task and supervisors' rules, so none is a way around them.

export async function fork(attempt: Attempt, args: RunArguments<"fork_run">): Promise<ToolOutcome> {
  const { store } = attempt.runtime;
  const { at, count, steer, edits } = args;
  const head = await targetOf(attempt, args.run);
  const { name, rootId } = head.run;
  const choice = await modelFor(attempt, head.run.spec, args.model);
  const plan = { head, at, choice, steer, rules: head.state.rules };
  const { draft: first, spec, content } = await draftFork(store, store.blobs.batch(), plan);
  if (edits) await editSubtasks(attempt, first, edits);
  const runs = Array.from({ length: count }, (_, index) => ({ id: childId(attempt, name, index), name, rootId, spec }));
  const ids = runs.map(({ id }) => id);
  if (!first.state.ending) await lendKeys(attempt, ids, args.run);
  await startChildren(attempt, { runs, first, content });
  return toolAnswer(`Started ${ids.join(", ")}.`, ids);
}

async function editSubtasks({ draft }: Attempt, branch: Draft, edits: SubtaskEdit[]): Promise<void> {
  const task = await branch.task();
  const { program } = task;
  if (!program?.hasRun) throw new RefusedError("Only a task written as code has sub-tasks to edit.");
  const scripts = { ...(await draft.task()).program?.scripts, ...program.scripts };
  const edited = { ...program, scripts, edits: [...(program.edits ?? []), ...edits] };
  branch.state.task = await branch.batch.putJson({ ...task, program: edited });
}

export async function handOff(attempt: Attempt, args: RunArguments<"hand_off_run">): Promise<ToolOutcome> {
  const { store } = attempt.runtime;
  const live = await targetOf(attempt, args.run);
  const task = await new Draft(store, live).task();
  if (task.program?.hasRun) throw new RefusedError("A task written as code has no conversation to hand off. Fork it.");
  // All that can be refused comes before the run is cancelled.
  const start = await startOf(store, live);
  const choice = await modelFor(attempt, live.run.spec, args.model);
  const onto = args.onto === undefined ? undefined : await targetOf(attempt, args.onto);
  if (onto) requireReviewed(onto);
  const moved = onto && (await combine(store, onto, start));
  if (moved?.conflicts.length)
    throw new RefusedError(
      `The run's setup conflicts with the files of ${args.onto}.\n${listConflicts(moved.conflicts)}`,
    );
  const { name, rootId, spec } = live.run;
  const id = childId(attempt, name);
  // On a second try the old run's keys are gone, and the new one has them already.
  if ((await attempt.runtime.credentials.load(id)) === undefined) await lendKeys(attempt, [id], args.run);
  const end = await discard(attempt, args.run);

  const files: Files = moved ?? { tree: end.step.tree, baseline: end.state.baseline, origin: end.state.origin };
  const outside = await new Draft(store, end).outside();
  const input = await inputOf(store, end.run);
  const first = await draftSuccessor(store, store.blobs.batch(), { task, input, files, outside, after: end });
  first.state.rules = end.state.rules;
  const { notes } = crossing(outside, []);
  const intro = `You are taking over from an earlier conversation. The files hold ${onto ? "another agent's work, which must go on working" : "its work so far"}.`;
  await first.tell([intro, args.note, notes.length > 0 && crossedPrompt(notes)].filter(Boolean).join("\n\n"));

  const source = onto ?? end;
  const parent = { run: source.run.id, seq: source.step.seq };
  const run: Run = {
    id,
    name,
    rootId: onto?.run.rootId ?? rootId,
    spec: { site: spec.site, ...choice, parent, relation: "hand-off", ancestors: [] },
  };
  const intent = { prompt: task.prompt, input };
  await startChildren(attempt, { runs: [run], first, content: { kind: "start", intent, outcome: { leftOut: [] } } });
  return toolAnswer(`Started ${id}.`, id);
}

export async function merge(attempt: Attempt, args: RunArguments<"merge_runs">): Promise<ToolOutcome> {
  const { store } = attempt.runtime;
  const [a, b] = [await targetOf(attempt, args.run), await targetOf(attempt, args.other)];
  const resolver = args.resolve ? await modelFor(attempt, a.run.spec, args.model) : undefined;
  const request = { merge: await combine(store, a, b), resolver };
  const { draft: first, run, content } = await draftMerge(store, store.blobs.batch(), request);
  // One supervisor may have other rules for each run.
  for (const [by, rules] of resolver ? [a, b].flatMap(({ state }) => Object.entries(state.rules)) : [])
    first.state.rules[by] = [...(first.state.rules[by] ?? []), ...rules];
  const id = childId(attempt, run.name);
  await lendKeys(attempt, [id], args.run);
  await startChildren(attempt, { runs: [{ ...run, id }], first, content });
  return toolAnswer(`Started ${id}.`, id);
}
