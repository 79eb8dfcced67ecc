import { z } from "zod";
import { listConflicts, RefusedError } from "../../../core/errors.ts";
import { ModelName } from "../../../core/model/model.ts";
import { fields, MessageText } from "../../../core/parse.ts";
import { effectsBetween } from "../../../core/run/outside.ts";
import { describeEffects, outsideEffectsPrompt } from "../../../core/run/revert.ts";
import { selvesOf } from "../../../core/run/run.ts";
import { toolAnswer } from "../../../core/run/tool-call.ts";
import { SubtaskEdit } from "../../../core/task/program.ts";
import { HoldRule } from "../../../core/task/task.ts";
import { combine, requireReviewed } from "../../../store/moves/combine.ts";
import { asCrossed } from "../../../store/moves/crossing.ts";
import { draftSuccessor, type Files, startStep } from "../../../store/moves/first-step.ts";
import { draftFork } from "../../../store/moves/fork.ts";
import { draftMerge } from "../../../store/moves/merge.ts";
import { Draft } from "../../../store/trace/draft.ts";
import { startOf } from "../../../store/trace/lineage.ts";
import type { Run } from "../../../store/trace/runs.ts";
import { inputOf } from "../../../store/trace/steps.ts";
import type { StepContext } from "../../step/context.ts";
import { MAX_RUNS, reachableRun, runsTool } from "./access.ts";
import { childId, modelFor, shareKeys, startChildren } from "./children.ts";
import { discard } from "./control.ts";

// New runs out of old ones. Each keeps its source's task and supervisors' rules, so none is a way around them.

const run = z.string();
const model = ModelName.optional();

export const forkRun = runsTool({
  name: "fork_run",
  input: fields({
    run,
    at: z.int().nonnegative().optional(),
    count: z.int().min(1).max(MAX_RUNS).default(1),
    steer: MessageText.optional(),
    model,
    edits: z.array(SubtaskEdit).max(100).optional(),
    repeatOutside: z.boolean().optional(),
    hold: z.array(HoldRule).max(100).optional(),
  }),
  async run(context, args) {
    const { store } = context;
    const { at, count, steer, edits, repeatOutside, hold } = args;
    const head = await reachableRun(context, args.run);
    const { name, rootId } = head.run;
    const choice = await modelFor(context, head.run.spec, args.model);
    const rules = { ...head.state.rules, ...(hold && { [context.position.run.id]: hold }) };
    const plan = { head, at, choice, steer, rules, repeatOutside };
    const { draft: first, spec, content } = await draftFork(store, store.blobs.batch(), plan);
    if (edits) await editSubtasks(context, first, edits);
    const ids = Array.from({ length: count }, (_, index) => childId(context, name, index));
    const runs = ids.map((id) => ({ id, name, rootId, spec }));
    if (!first.state.ending) await shareKeys(context, ids, args.run);
    await startChildren(context, { runs, first, content });
    return toolAnswer(`Started ${ids.join(", ")}.`, ids);
  },
});

async function editSubtasks({ draft }: StepContext, branch: Draft, edits: SubtaskEdit[]): Promise<void> {
  const task = await branch.task();
  const { program } = task;
  if (!program?.hasRun) throw new RefusedError("Only a task written as code has sub-tasks to edit.");
  const scripts = { ...(await draft.task()).program?.scripts, ...program.scripts };
  const edited = { ...program, scripts, edits: [...(program.edits ?? []), ...edits] };
  branch.record({ task: await branch.batch.putJson({ ...task, program: edited }) });
}

export const handOffRun = runsTool({
  name: "hand_off_run",
  input: fields({ run, note: MessageText.optional(), onto: run.optional(), model }),
  async run(context, args) {
    const { store } = context;
    const live = await reachableRun(context, args.run);
    const task = await new Draft(store, live).task();
    if (task.program?.hasRun)
      throw new RefusedError("A task written as code has no conversation to hand off. Fork it.");
    // All that can be refused comes before the run is cancelled.
    const start = await startOf(store, live);
    const choice = await modelFor(context, live.run.spec, args.model);
    const onto = args.onto === undefined ? undefined : await reachableRun(context, args.onto);
    if (onto) requireReviewed(onto);
    const moved = onto && (await combine(store, onto, start));
    if (moved?.conflicts.length)
      throw new RefusedError(
        `The run's setup conflicts with the files of ${args.onto}.\n${listConflicts(moved.conflicts)}`,
      );
    const { name, rootId, spec } = live.run;
    const id = childId(context, name);
    // On a second try the old run's keys are gone, and the new one has them already.
    if ((await context.worker.credentials.load(id)) === undefined) await shareKeys(context, [id], args.run);
    const end = await discard(context, args.run);

    const files: Files = moved ?? { tree: end.step.tree, baseline: end.state.baseline, origin: end.state.origin };
    const outside = await new Draft(store, end).outside();
    const input = await inputOf(store, end.run);
    const { rules } = end.state;
    const first = await draftSuccessor(store, store.blobs.batch(), { task, input, files, outside, rules, after: end });
    const notes = describeEffects(asCrossed(effectsBetween(outside, []).staying, "stays"), selvesOf(end.run));
    const intro = `You are taking over from an earlier conversation. The files hold ${onto ? "another agent's work, which must go on working" : "its work so far"}.`;
    await first.tell([intro, args.note, notes.length > 0 && outsideEffectsPrompt(notes)].filter(Boolean).join("\n\n"));

    const source = onto ?? end;
    const parent = { run: source.run.id, seq: source.step.seq };
    const run: Run = {
      id,
      name,
      rootId: onto?.run.rootId ?? rootId,
      spec: { site: spec.site, ...choice, parent, relation: "hand-off", ancestors: [] },
    };
    await startChildren(context, { runs: [run], first, content: startStep(task.prompt, input) });
    return toolAnswer(`Started ${id}.`, id);
  },
});

export const mergeRuns = runsTool({
  name: "merge_runs",
  input: fields({ run, other: run, resolve: z.boolean().optional(), model }),
  async run(context, args) {
    const { store } = context;
    const [a, b] = [await reachableRun(context, args.run), await reachableRun(context, args.other)];
    const resolver = args.resolve ? await modelFor(context, a.run.spec, args.model) : undefined;
    // One supervisor may have other rules for each run.
    const rules: Record<string, HoldRule[]> = {};
    for (const [by, own] of resolver ? [a, b].flatMap(({ state }) => Object.entries(state.rules)) : [])
      rules[by] = [...(rules[by] ?? []), ...own];
    const request = { merge: await combine(store, a, b), resolver, rules };
    const { draft: first, run, content } = await draftMerge(store, store.blobs.batch(), request);
    const id = childId(context, run.name);
    await shareKeys(context, [id], args.run);
    await startChildren(context, { runs: [{ ...run, id }], first, content });
    return toolAnswer(`Started ${id}.`, id);
  },
});
