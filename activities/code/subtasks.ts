import { z } from "zod";
import { RefusedError } from "../../core/errors.ts";
import { Json, JsonObject } from "../../core/json.ts";
import { fields } from "../../core/parse.ts";
import { statusOf } from "../../core/run/machine.ts";
import { joinedSeal } from "../../core/run/privacy.ts";
import type { ModelChoice } from "../../core/run/run.ts";
import { hasPassed } from "../../core/run/status.ts";
import { toolAnswer, toolError } from "../../core/run/tool-call.ts";
import { excessOver, writablePaths } from "../../core/sandbox/grants.ts";
import { DEFAULT_TENANT } from "../../core/shared-state.ts";
import { toTask } from "../../core/task/definition.ts";
import { withRootPaths } from "../../core/task/folder.ts";
import { HoldRule, type Task } from "../../core/task/task.ts";
import { oneLine } from "../../core/text.ts";
import { compileSchema } from "../../store/json-schema.ts";
import { mergeFiles } from "../../store/moves/combine.ts";
import { firstStep, startStep } from "../../store/moves/first-step.ts";
import { Draft } from "../../store/trace/draft.ts";
import { commonPoint } from "../../store/trace/lineage.ts";
import type { Run } from "../../store/trace/runs.ts";
import type { Position } from "../../store/trace/steps.ts";
import type { StepContext } from "../step/context.ts";
import { siteOf, withRealPaths } from "../workspace/site.ts";
import { exportedTask } from "./program.ts";
import { runsTool, type Target } from "./runs/access.ts";
import { absorbChild, childId, modelFor, startChildren } from "./runs/children.ts";
import { allEnd, headsThatMeet, untilRuns } from "./runs/observe.ts";

export const spawn = runsTool({
  name: "spawn",
  input: fields({ task: JsonObject, input: Json.optional(), hold: z.array(HoldRule).max(100).optional() }),
  load: "work",
  async run(context, { task: given, input, hold }) {
    const { store, draft, worker, position } = context;
    const parent = await draft.task();
    const task = edited(await subtaskOf(context, parent, given), given.name ?? given.export, parent);
    const problem = task.input && compileSchema(task.input, "input")(input);
    if (problem) return toolError(`The sub-task's input does not fit its schema: ${problem}.`);

    // A name is stored in the open, and a sealed run may have put a secret into the prompt.
    const name = oneLine(task.name ?? draft.privacy.inTheOpen(task.prompt, "sub-task"), 200);
    const choice = await modelOf(context, task);
    const { id: owner, rootId, spec } = position.run;
    const id = childId(context, name);
    const child: Run = {
      id,
      name,
      rootId,
      spec: { site: spec.site, ...choice, parent: { run: owner, seq: draft.seq }, relation: "sub-task", ancestors: [] },
    };
    const first = await firstStep(store, store.blobs.batch(), {
      task,
      input,
      tree: draft.tree,
      site: spec.site,
      origin: { ...draft.state.origin, seq: 0 },
      parent: { id: owner, state: draft.state },
    });
    // The parent's supervisors watch over its sub-tasks too.
    first.emit({ type: "rules-set", rules: { ...draft.state.rules, ...(hold?.length ? { [owner]: hold } : {}) } });

    const keys = await worker.credentials.load(owner);
    if (keys) await worker.credentials.save(id, keys);
    await startChildren(context, { runs: [child], first, content: startStep(task.prompt, input) });
    return toolAnswer(`Started ${id}.`, id);
  },
});

/** With the changes that a counterfactual fork has made to the sub-tasks of this name. */
function edited(task: Task, name: unknown, { program }: Task): Task {
  return (program?.edits ?? [])
    .filter(({ subtask }) => subtask === name)
    .reduce(
      (old, { prompt = old.prompt, append, model = old.model }) => ({
        ...old,
        model,
        prompt: append ? `${prompt}\n\n${append}` : prompt,
      }),
      task,
    );
}

/** The request came through Temporal, so whatever gives power is taken from the parent or checked against it. */
async function subtaskOf(context: StepContext, parent: Task, given: JsonObject): Promise<Task> {
  const { position } = context;
  const { program } = parent;
  const name = given.export;
  const exported = program && typeof name === "string" ? await exportedTask(context, program, name) : undefined;
  const defined = exported ?? toTask({ ...given, program: undefined }, "The sub-task");
  const own = withRootPaths(defined, position.run.spec.site.folder);
  // The files are the parent's, so its services and MCP servers come along, and its grants and secrets
  // unless the sub-task asks for less, and its role and tools unless it names others.
  const task = {
    services: parent.services,
    mcp: parent.mcp,
    secrets: parent.secrets,
    system: parent.system,
    builtinTools: parent.builtinTools,
    ...own,
    ...teamFields(parent, own, { isExported: exported !== undefined }),
    grants: { ...parent.grants, ...own.grants },
  };
  const isInherited = (mine: object = {}, theirs: object = {}) =>
    JSON.stringify({ ...theirs, ...mine }) === JSON.stringify(theirs);
  const { home } = siteOf(position.run.spec).host;
  const hasWiderSetup = !exported && own.setup?.length && writablePaths(parent.grants ?? {});
  const excess = [
    ...excessOver(withRealPaths(parent.grants ?? {}, home), withRealPaths(task.grants, home)),
    ...(task.secrets ?? []).filter((each) => !parent.secrets?.includes(each)).map((each) => `secrets: ${each}`),
    ...(hasWiderSetup ? ["setup, which can write all of the workspace"] : []),
    ...(["databases", "hidden", "mcp"] as const).filter((field) => !isInherited(task[field], parent[field])),
  ];
  if (excess.length > 0) throw new RefusedError(`A sub-task cannot have more than its parent: ${excess.join("; ")}.`);
  // What the owner wants to approve cannot be done by way of a sub-task instead.
  return { ...task, approve: [...(parent.approve ?? []), ...(own.approve ?? [])] };
}

export async function modelOf(
  context: StepContext,
  { model, modelOptions }: Pick<Task, "model" | "modelOptions">,
): Promise<ModelChoice> {
  const { spec } = context.position.run;
  if (modelOptions?.baseUrl !== undefined && modelOptions.baseUrl !== spec.modelOptions.baseUrl) {
    throw new RefusedError("A sub-task cannot send its parent's keys to another baseUrl.");
  }
  const choice = await modelFor(context, spec, model);
  return { ...choice, modelOptions: { ...choice.modelOptions, ...modelOptions } };
}

export const join = runsTool({
  name: "join",
  input: fields({ run: z.string(), takeFiles: z.boolean() }),
  until: (context, { run }) => untilRuns(context, allEnd([run])),
  async run(context, { run: id, takeFiles }) {
    const { blobs } = context.store;
    const [end] = await headsThatMeet(context, allEnd([id]));
    if (end === undefined) throw new Error(`Run ${id} has no head.`);
    const { ending, verdict } = end.state;
    const status = statusOf(end.state);
    const passed = hasPassed(status);
    joinState(context.draft, end);
    await absorbChild(context, end);
    if (passed && takeFiles) await takeFilesOf(context, end);
    return toolAnswer(`${id} is ${status}.`, {
      id,
      status,
      passed,
      summary: ending?.summary ?? "",
      ...(ending?.output !== undefined && { output: await blobs.readJson(ending.output, Json) }),
      ...(verdict !== null && { verdict: await blobs.readJson(verdict, Json) }),
    });
  },
});

/** Only work that began on this run's files was done within its grants. */
async function takeFilesOf({ store, position, draft }: StepContext, end: Target): Promise<void> {
  const { id } = end.run;
  const common = await commonPoint(store, position, end);
  if (common === undefined)
    throw new RefusedError(`Run ${id} did not begin on this run's files. Join it with takeFiles: false.`);
  const { tree, conflicts } = await mergeFiles(store, { base: common.step.tree, ours: position, theirs: end });
  const paths = oneLine(conflicts.map(({ path }) => path).join(", "), 2000);
  if (conflicts.length > 0) throw new RefusedError(`The changes of ${id} conflict with this run's: ${paths}`);
  draft.tree = tree;
}

/**
 * A sub-task works in its parent's scope. A request for one comes through Temporal, so only a task that the owner's
 * file exports may have a role of its own.
 */
function teamFields(parent: Task, own: Task, { isExported }: { isExported: boolean }): Pick<Task, "role" | "state"> {
  const place = ({ state }: Task) => state && JSON.stringify([state.tenant ?? DEFAULT_TENANT, state.scope]);
  if (own.state && place(own) !== place(parent))
    throw new RefusedError("A sub-task shares its parent's `state`, and cannot name another scope or tenant.");
  if (parent.state && !isExported && own.role !== undefined && own.role !== parent.role)
    throw new RefusedError("A sub-task with a `role` of its own must be exported from the task's file.");
  return { role: own.role ?? parent.role, state: parent.state && { ...parent.state, fields: own.state?.fields } };
}

/** A sub-task's writes are its parent's work, and its result may quote the secrets that it read. */
function joinState(draft: Draft, { run, state: { shared, seal } }: Position): void {
  const { state } = draft;
  if (state.shared && shared && run.spec.relation === "sub-task")
    draft.record({ shared: { ...state.shared, written: [...new Set([...state.shared.written, ...shared.written])] } });
  draft.emit({ type: "sealed", seal: joinedSeal(state.seal, seal) });
}
