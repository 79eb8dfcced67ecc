import { randomUUID } from "node:crypto";
import { RefusedError } from "../../core/errors.ts";
import { EMPTY_LEDGER } from "../../core/gate/plan.ts";
import { isWithin } from "../../core/paths.ts";
import { ErasedError } from "../../core/run/privacy.ts";
import { requireAgent } from "../../core/run/run.ts";
import type { RunState } from "../../core/run/state.ts";
import { hasPassed } from "../../core/run/status.ts";
import type { ContentOf } from "../../core/run/step.ts";
import { type MoreGrants, moreGrantsPrompt, widened } from "../../core/sandbox/grants.ts";
import { type TaskDefinition, toTask } from "../../core/task/definition.ts";
import { union } from "../../core/task/merge.ts";
import { followUpPrompt } from "../../core/task/prompt.ts";
import type { Task } from "../../core/task/task.ts";
import { WAKE_SIGNAL } from "../../core/temporal/names.ts";
import { displayPath } from "../../core/tree.ts";
import { mergeTrees } from "../../store/diff/merge.ts";
import { selectChanges } from "../../store/diff/select.ts";
import { transplantCaches } from "../../store/ecosystems/caches.ts";
import { restartedState } from "../../store/shared-state/runs.ts";
import { Draft } from "../../store/trace/draft.ts";
import type { Run } from "../../store/trace/runs.ts";
import type { Position } from "../../store/trace/steps.ts";
import { queueOf } from "../../store/workers.ts";
import { mergeBase } from "../changes/index.ts";
import { applyRequestOf, userFolderOf } from "../changes/run-changes.ts";
import type { ClientContext } from "../context.ts";
import { keysFor, saveKeys } from "../tasks/models.ts";
import { checkedGrants, requireWithinCeiling } from "./grant.ts";
import { handOver } from "./hand-over.ts";
import { type ImportControls, importFolder } from "./start.ts";
import { settledHead } from "./watch.ts";

export interface ContinueOptions extends ImportControls {
  /** Added to the run's checks, which must go on passing. */
  checks?: TaskDefinition["checks"];
  /** Added to the run's grants. */
  grants?: MoreGrants;
  /** First merge in the edits that the owner has made in the workspace since. */
  sync?: boolean;
}

/** Keeps the conversation and the files, and starts the gate and the budget afresh. Returns the step that it added. */
export async function continueRun(
  context: ClientContext,
  run: Run,
  request: ContinueOptions & { prompt: string },
): Promise<number> {
  const { store } = context;
  requireAgent(run, "Run `drover check` again, or give an agent the work with `drover run`.");
  await context.requireWorker();
  const head = await settledHead(context, run);
  if (head.state.ending === null) throw notEnded(run);
  if (head.state.isErased) throw new ErasedError();
  const taskQueue = await queueOf(store, run.id);
  const draft = new Draft(store, head);
  const { state, batch } = draft;
  // A revert to the run's end may still have compensations to run.
  if (state.undo.length > 0) throw notEnded(run);
  const old = await draft.task();
  if (old.program?.hasRun) {
    throw new RefusedError(
      `Run ${run.id} is a task written as code, with no conversation to continue. Fork it with --task.`,
    );
  }
  const grants = checkedGrants(context, request.grants);
  const task = toTask(
    {
      ...old,
      prompt: request.prompt,
      checks: [...(old.checks ?? []), ...(request.checks ?? [])],
      grants: grants ? widened(old.grants, grants) : old.grants,
    },
    "The follow-up",
  );
  task.checks = union(task.checks, []);
  await requireWithinCeiling(context, { taskQueue, grants: task.grants });
  const keys = await keysFor(context, { ...run.spec, task });
  const { edited, leftOut, origin } = request.sync
    ? await sync(context, { head, draft, task }, request)
    : { edited: [], leftOut: [], origin: state.origin };

  await draft.tell(followUpPrompt(task, edited));
  if (grants) draft.notify(moreGrantsPrompt(grants));
  // Work that did not pass is no starting point: a test that it weakened would count as the owner's from then on.
  const passed = hasPassed(head.state.ending.status);
  let start = passed ? draft.tree : state.baseline;
  // The old baseline gets the owner's edits, which win any conflict. What setup installed stays.
  if (!passed && request.sync)
    start = (await mergeTrees(store, { base: state.origin.tree, ours: origin.tree, theirs: start })).tree;
  // Nor are the builds of work that did.
  const { builtAtMs } = await draft.ledger();
  const caches = { source: state.baseline, origin: origin.tree, withBuilds: true, builtAtMs };
  const baseline = await transplantCaches(store, batch, { tree: start, ...caches });
  if (draft.tree === start) draft.tree = baseline;
  draft.emit({
    type: "continued",
    task: await batch.putJson(task),
    ledger: await batch.putJson(EMPTY_LEDGER),
    shared: passed ? await restartedState(store, draft, run.id) : state.shared,
    budgetId: randomUUID(),
    origin,
    baseline,
  });

  // One that does not answer is reported before anything is written.
  await context.temporal();
  await saveKeys(context, [run.id], keys);
  const intent = { prompt: task.prompt, sync: request.sync ?? false, grants };
  const committed = await draft.commit(run, { kind: "continue", intent, outcome: { leftOut } });
  if (committed === undefined) throw notEnded(run);
  // The last workflow may not have closed yet. The signal then has it go on.
  await handOver(context, ({ workflow }) =>
    workflow.signalWithStart("run", { workflowId: run.id, taskQueue, args: [{}], signal: WAKE_SIGNAL }),
  );
  return committed.step.seq;
}

function notEnded({ id }: Run): RefusedError {
  return new RefusedError(
    `Run ${id} has not ended. Wait for it, resume it or cancel it first, or fork it with --steer.`,
  );
}

/** Merges the owner's folder into the draft. From here on, that folder is what `diff` and `apply` start from. */
async function sync(
  context: ClientContext,
  { head, draft, task }: { head: Position; draft: Draft; task: Task },
  controls: ImportControls,
): Promise<ContentOf<"continue">["outcome"] & { edited: string[]; origin: RunState["origin"] }> {
  const { store } = context;
  const { trees } = store;
  const { batch } = draft;
  const lineage = { ...(await applyRequestOf(store, head)), directory: await userFolderOf(store, head) };
  const imported = await importFolder(context, batch, {
    ...controls,
    directory: lineage.directory,
    folder: head.run.spec.site.folder,
    task,
  });
  await batch.flush();
  const theirs = await trees.workspace(imported.tree);
  const base = await mergeBase(store, lineage);
  const merge = await mergeTrees(store, { base, ours: lineage.result, theirs });

  const { files } = await selectChanges(store, { before: base, after: theirs, rules: theirs, imported: imported.tree });
  const edited = files.map(({ path }) => displayPath(path));
  // Where both sides rebuilt an ignored file, the run's own will do.
  const conflicts = merge.conflicts.filter(({ path }) => edited.some((file) => isWithin(file, path)));
  if (conflicts.length > 0) {
    const lines = conflicts.slice(0, 20).map(({ path, reason }) => `\n  ${path}: ${reason}`);
    throw new RefusedError(
      `Your edits conflict with the run's. Undo yours in these files, or continue without --sync.${lines.join("")}`,
    );
  }
  const home = await trees.lookup(draft.tree, "home");
  const workspace = await trees.lookup(imported.tree, "workspace");
  draft.tree = await trees.edit(batch, imported.tree, [
    ["home", home],
    ["workspace", workspace?.type === "directory" ? { ...workspace, hash: merge.tree } : workspace],
  ]);
  const origin = { tree: imported.tree, seq: head.step.seq + 1, excluded: imported.excluded };
  return { edited, leftOut: imported.leftOut, origin };
}
