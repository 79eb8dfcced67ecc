import { z } from "zod";
import { toTask, withProgram } from "../../core/definition.ts";
import { RefusedError } from "../../core/errors.ts";
import { excessOver } from "../../core/grants.ts";
import { Json } from "../../core/json.ts";
import { addUsage } from "../../core/limits.ts";
import type { CodeArguments } from "../../core/program.ts";
import { choiceOf, type ModelChoice, runIdFor } from "../../core/run.ts";
import { hasEnded, hasPassed, statusOf } from "../../core/state.ts";
import type { Task } from "../../core/task.ts";
import { oneLine } from "../../core/text.ts";
import { toolAnswer, toolError, type ToolOutcome } from "../../core/tools.ts";
import { displayPath } from "../../core/tree.ts";
import { sha256 } from "../../store/blobs.ts";
import { Draft } from "../../store/draft.ts";
import { mergeTrees } from "../../store/files/merge.ts";
import { firstStep } from "../../store/first-step.ts";
import { compileSchema } from "../../store/json-schema.ts";
import { exportsOf } from "../../store/programs.ts";
import { findRun, type Run } from "../../store/runs.ts";
import { headPosition, type Position, positionAt } from "../../store/trace.ts";
import type { Attempt } from "../steps/attempt.ts";

const MAX_CHILDREN = 1000;

/** Writes the sub-task's first step in the same transaction as the parent's, so it exists exactly once. */
export async function spawn(attempt: Attempt, { task: given, input }: CodeArguments<"spawn">): Promise<ToolOutcome> {
  const { draft, runtime, position } = attempt;
  const { store } = runtime;
  const parent = await draft.task();
  const task = await subtaskOf(attempt, parent, given);
  const problem = task.input && compileSchema(task.input, "input")(input);
  if (problem) return toolError(`The sub-task's input does not fit its schema: ${problem}.`);
  if (draft.state.children.length >= MAX_CHILDREN)
    return toolError(`A run may have ${MAX_CHILDREN} sub-tasks that it has not joined.`);

  const name = oneLine(task.name ?? task.prompt, 200);
  const choice = modelOf(attempt, parent, task);
  const { id: owner, rootId, spec } = position.run;
  const id = runIdFor(name, sha256(attempt.idempotencyKey).slice(0, 8));
  const child: Run = {
    id,
    name,
    rootId,
    spec: {
      site: spec.site,
      ...choice,
      owner,
      parent: { run: owner, seq: draft.seq },
      relation: "sub-task",
      ancestors: [],
    },
  };
  const { origin } = draft.state;
  const excluded = (await store.blobs.readJson(origin.excluded, z.array(z.string()))).map(displayPath);
  const first = await firstStep(store, store.blobs.batch(), {
    task,
    input,
    tree: draft.tree,
    origin: { ...origin, seq: 0 },
    excluded,
  });

  const keys = await runtime.credentials.load(owner);
  if (keys) await runtime.credentials.save(id, keys);
  draft.alongside((queries) =>
    first.create([child], { kind: "start", intent: { prompt: task.prompt, input }, outcome: { leftOut: [] } }, queries),
  );
  draft.state.children = [...draft.state.children, id];
  attempt.starts.push(id);
  return toolAnswer(`Started ${id}.`, id);
}

/** The request came through Temporal, so whatever gives power is taken from the parent or checked against it. */
async function subtaskOf({ runtime }: Attempt, parent: Task, given: CodeArguments<"spawn">["task"]): Promise<Task> {
  const { program } = parent;
  const name = given.export;
  const exported =
    program && typeof name === "string" ? (await exportsOf(runtime.store, program)).get(name) : undefined;
  const definition =
    exported && program && typeof name === "string"
      ? withProgram(exported, { ...program, export: name })
      : { ...given, program: undefined };
  const own = toTask(definition, "The sub-task");
  // The files are the parent's, so its services come along, and its grants unless the sub-task asks for less.
  const task = { services: parent.services, ...own, grants: { ...parent.grants, ...own.grants } };
  const isInherited = (mine: object = {}, theirs: object = {}) =>
    JSON.stringify({ ...theirs, ...mine }) === JSON.stringify(theirs);
  const excess = [
    ...excessOver(parent.grants ?? {}, task.grants),
    ...(["databases", "hidden"] as const).filter((field) => !isInherited(task[field], parent[field])),
  ];
  if (excess.length > 0) throw new RefusedError(`A sub-task cannot have more than its parent: ${excess.join("; ")}.`);
  // What the owner wants to approve cannot be done by way of a sub-task instead.
  return { ...task, approve: [...(parent.approve ?? []), ...(own.approve ?? [])] };
}

export function modelOf(
  { position }: Attempt,
  parent: Task,
  { model, modelOptions }: Pick<Task, "model" | "modelOptions">,
): ModelChoice {
  const { spec } = position.run;
  const choice = choiceOf(spec, model);
  if (modelOptions?.baseUrl !== undefined && modelOptions.baseUrl !== spec.modelOptions.baseUrl) {
    throw new RefusedError("A sub-task cannot send its parent's keys to another baseUrl.");
  }
  const script = choice.script ?? parent.program?.scripts[choice.model];
  if (choice.model.startsWith("script:") && script === undefined) {
    throw new RefusedError(
      `${choice.model} was not loaded with the task. Name it in full in the task's file or its input.`,
    );
  }
  return { ...choice, script, modelOptions: { ...choice.modelOptions, ...modelOptions } };
}

export async function join(attempt: Attempt, { run: id, takeFiles }: CodeArguments<"join">): Promise<ToolOutcome> {
  const { draft, runtime, position } = attempt;
  const { store } = runtime;
  const run = await findRun(store, id);
  if (run?.spec.owner === undefined || run.rootId !== position.run.rootId)
    return toolError(`This run has no sub-task ${oneLine(id)}.`);
  const end = await endOf(attempt, run);
  const { ending, verdict, usage } = end.state;
  const status = statusOf(end.state);
  const passed = hasPassed(status);

  if (draft.state.children.includes(id)) {
    draft.state.children = draft.state.children.filter((child) => child !== id);
    draft.state.usage = addUsage(draft.state.usage, { ...usage, steps: 0, turns: 0, activeMs: 0 });
    await draft.addOutside(await new Draft(store, end).outside());
  }
  if (passed && takeFiles) {
    const base = (await positionAt(store, run, 0)).step.tree;
    const { tree, conflicts } = await mergeTrees(store, { base, ours: draft.tree, theirs: end.step.tree });
    // Caches in the two homes may well differ. The parent's stay.
    const named = conflicts
      .filter(({ path }) => path.startsWith("workspace/"))
      .map(({ path }) => path.slice("workspace/".length));
    if (named.length > 0)
      return toolError(`The changes of ${id} conflict with this run's: ${oneLine(named.join(", "), 2000)}`);
    draft.tree = tree;
  }
  return toolAnswer(`${id} is ${status}.`, {
    id,
    status,
    passed,
    summary: ending?.summary ?? "",
    ...(ending?.output !== undefined && { output: await store.blobs.readJson(ending.output, Json) }),
    ...(verdict !== null && { verdict: await store.blobs.readJson(verdict, Json) }),
  });
}

async function endOf({ runtime, signal }: Attempt, run: Run): Promise<Position> {
  using news = await runtime.notifications.subscribe(run.id);
  for (; ; await news.changed()) {
    signal.throwIfAborted();
    const head = await headPosition(runtime.store, run);
    if (hasEnded(statusOf(head.state))) return head;
  }
}
