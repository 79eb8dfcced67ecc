import { listConflicts, MergeConflictError, RefusedError } from "../../core/errors.ts";
import { EMPTY_LEDGER, type Ledger, merkleRoot, type PlanStep } from "../../core/gate/plan.ts";
import type { Script } from "../../core/model/script.ts";
import { apply } from "../../core/run/machine.ts";
import { joinedSeal } from "../../core/run/privacy.ts";
import type { ModelChoice, RunSpec } from "../../core/run/run.ts";
import type { RunState } from "../../core/run/state.ts";
import type { ContentOf } from "../../core/run/step.ts";
import { mergedTask, union } from "../../core/task/merge.ts";
import { clip, oneLine } from "../../core/text.ts";
import { toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { digest } from "../blobs/hash.ts";
import { mergeState } from "../shared-state/branches.ts";
import type { Store } from "../store.ts";
import { comparisonFrom, patchText } from "../trace/comparison.ts";
import { Draft } from "../trace/draft.ts";
import type { Run } from "../trace/runs.ts";
import { type Combination, requireReviewed } from "./combine.ts";
import { draftSuccessor, startStep } from "./first-step.ts";

/** Takes the model's place in a merge that has no agent: it hands the files to the gate, and that is all. */
const HAND_IN: Script = { turns: [{ calls: [{ tool: "finish", args: { summary: "" } }] }] };

/** Step 0 of a new run on the merged files. With no `resolver`, a conflict throws. */
export async function draftMerge(
  store: Store,
  batch: BlobBatch,
  { merge, resolver, rules = {} }: { merge: Combination; resolver?: ModelChoice; rules?: RunState["rules"] },
): Promise<{ draft: Draft; run: Omit<Run, "id">; content: ContentOf<"start"> }> {
  const { ours, theirs } = merge;
  if (ours.run.id === theirs.run.id) throw new RefusedError(`Both names mean run ${ours.run.id}. Name two runs.`);
  requireReviewed(ours);
  requireReviewed(theirs);
  if (!resolver && merge.conflicts.length > 0) throw new MergeConflictError(merge.conflicts);
  const [left, right] = [new Draft(store, ours), new Draft(store, theirs)];
  const tasks = [await left.task(), await right.task()] as const;
  const name = `merge ${oneLine(ours.run.name, 60)} + ${oneLine(theirs.run.name, 60)}`;
  const goals = tasks.map(({ prompt }, index) => `Task ${index + 1}:\n${clip(prompt, 20_000)}`);
  const task = {
    ...mergedTask(...tasks, ["Merge the work of two tasks, so that both are done.", ...goals].join("\n\n")),
    name,
  };

  const outside = [...(await left.outside()), ...(await right.outside())];
  // The task and the outside effects may quote either run's secrets.
  const seal = joinedSeal(ours.state.seal, theirs.state.seal);
  const draft = await draftSuccessor(store, batch, {
    task,
    files: merge,
    after: { ...ours, state: apply(ours.state, { type: "sealed", seal }) },
    outside,
    rules,
    ledger: mergedLedger([await left.ledger(), await right.ledger()]),
    services: [...new Map([...theirs.state.services, ...ours.state.services].map((s) => [s.name, s])).values()],
    attempts: resolver ? undefined : 1,
  });
  await mergeState(store, draft, merge);
  if (resolver) await briefResolver(store, draft, merge);
  else draft.tree = merge.tree;

  const spec: RunSpec = {
    site: ours.run.spec.site,
    ...(resolver ?? { model: "script:merge", modelOptions: {}, script: await batch.putJson(HAND_IN) }),
    parent: { run: ours.run.id, seq: ours.step.seq },
    merged: { run: theirs.run.id, seq: theirs.step.seq },
    relation: "merge",
    ancestors: [],
  };
  const prompt = `merge ${ours.run.id}@${ours.step.seq} and ${theirs.run.id}@${theirs.step.seq}`;
  return { draft, run: { name, rootId: ours.run.rootId, spec }, content: startStep(prompt) };
}

/** Both plans, whose checks the gate runs again on the merged files. One that acted outside keeps its record. */
function mergedLedger(ledgers: [Ledger, Ledger]): Ledger {
  const steps = new Map<string, PlanStep>();
  const proved = new Set<string>();
  for (const ledger of ledgers) {
    for (const step of ledger.plan?.steps ?? []) {
      const key = digest(step.check);
      const isTaken = [...steps.values()].some(({ id }) => id === step.id);
      const kept = steps.get(key) ?? { ...step, id: isTaken ? `${step.id.slice(0, 50)}-${steps.size + 1}` : step.id };
      steps.set(key, kept);
      if (ledger.proved.includes(step.id)) proved.add(kept.id);
    }
  }
  const all = [...steps.values()];
  const changesBehaviour = ledgers.some(({ plan }) => plan?.changesBehaviour) || undefined;
  return {
    ...EMPTY_LEDGER,
    plan: all.length > 0 ? { root: merkleRoot(all, digest), steps: all, changesBehaviour } : null,
    proved: [...proved],
    withdrawn: union(ledgers[0].withdrawn, ledgers[1].withdrawn) ?? [],
    actions: { ...ledgers[1].actions, ...ledgers[0].actions },
  };
}

async function briefResolver(store: Store, draft: Draft, { conflicts, theirs, base }: Combination): Promise<void> {
  const intro =
    "The files hold both tasks' changes, merged line by line. Any plans that they had are committed as yours.";
  if (conflicts.length === 0)
    return draft.tell(`${intro} Nothing conflicted. Call finish, and mend what the gate finds.`);
  const comparison = await comparisonFrom(store, theirs, base);
  const versions: [string, TreeEntry | undefined][] = [];
  for (const { path } of conflicts)
    versions.push([toBytePath(path), await store.trees.lookup(comparison.after, toBytePath(path))]);
  const after = await store.trees.edit(draft.batch, comparison.before, versions);
  const copies = versions.map(([path, entry]): (typeof versions)[number] => [`home/theirs/${path}`, entry]);
  draft.tree = await store.trees.edit(draft.batch, draft.tree, copies);
  await draft.batch.flush();
  await draft.tell(
    [
      intro,
      `These conflict, and hold only task 1's version. Task 2's is under ~/theirs.\n${listConflicts(conflicts)}`,
      `Work task 2's changes into them:\n${await patchText(store, { ...comparison, after })}`,
    ].join("\n\n"),
  );
}
