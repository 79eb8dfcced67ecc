import { UsageError } from "../../core/errors.ts";
import { choiceOf } from "../../core/run/run.ts";
import { combine } from "../../store/moves/combine.ts";
import { draftMerge } from "../../store/moves/merge.ts";
import { resolveRun, type Run } from "../../store/trace/runs.ts";
import { headPosition } from "../../store/trace/steps.ts";
import type { ClientContext } from "../context.ts";
import { chooseModel, keysFor, saveKeys } from "../tasks/models.ts";
import { launch, newRunId } from "./start.ts";

export interface MergeOptions {
  /** Has an agent settle conflicts and mend what the gate finds. Without it, a merge needs no model and no key. */
  resolve?: boolean;
  /** That agent's. Default: the first run's. */
  model?: string;
}

export async function mergeRuns(
  context: ClientContext,
  ids: [string, string],
  { resolve, model }: MergeOptions,
): Promise<Run> {
  if (model !== undefined && !resolve) throw new UsageError("A merge uses a model only with --resolve. Add that.");
  await context.requireWorker();
  const { store } = context;
  const [a, b] = [await resolveRun(store, ids[0]), await resolveRun(store, ids[1])];
  const batch = store.blobs.batch();
  const merge = await combine(store, await headPosition(store, a), await headPosition(store, b));
  const kept = choiceOf(a.spec, model);
  const choice = model === undefined ? kept : await chooseModel(batch, model, kept.modelOptions);
  const drafted = await draftMerge(store, batch, { merge, resolver: resolve ? choice : undefined });
  const run = { ...drafted.run, id: newRunId(drafted.run.name) };
  await batch.flush();
  await saveKeys(context, [run.id], await keysFor(context, { ...run.spec, task: await drafted.draft.task() }, a.id));
  await launch(context, { ...drafted, run });
  return run;
}
