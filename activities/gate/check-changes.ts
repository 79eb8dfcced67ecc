import type { Evidence } from "../../core/gate/check.ts";
import { failuresOf } from "../../core/gate/test-results.ts";
import type { Hash } from "../../core/json.ts";
import { fromRoot } from "../../core/task/folder.ts";
import { toBytePath } from "../../core/tree.ts";
import { textOf } from "../../store/diff/lines.ts";
import type { EvidenceCollector } from "./collector.ts";
import type { PreparedCheck } from "./prepared-check.ts";
import { scriptsOf } from "./protection/manifests.ts";
import { type CommandPaths, commandPathsOf } from "./protection/paths.ts";
import { type Restoration, restore } from "./protection/restore.ts";

/** One check's runs on the starting files and on the agent's. */
export interface Trial {
  collector: EvidenceCollector;
  subject: PreparedCheck;
  start: Evidence;
  end: Evidence;
}

/** Sorts the run's changes into what this check judges, what it judges by, and what the owner will not get. */
export async function sortChanges({ collector, subject, start, end }: Trial): Promise<Restoration> {
  const { store, draft } = subject.context;
  const changes = await restore(store, draft.batch, {
    imported: draft.state.origin.tree,
    baseline: draft.state.baseline,
    tree: await subject.withStartCaches(draft.tree, await collector.cachesFor(subject)),
    folder: subject.folder,
    globs: subject.task,
    commandPaths: await pathsOfCommand(subject),
    runsTests: (start.report ?? end.report) !== undefined,
    wantsNewTests: !start.passed && failuresOf(start.report).length === 0,
  });
  await draft.batch.flush();
  // A request or a query is worth repeating only if something that could answer for the work has changed.
  const matters = changes.reverts.some(({ reason }) => reason === "protected" || subject.command);
  return matters ? changes : { ...changes, tree: draft.tree, reverts: [] };
}

export async function pathsOfCommand(subject: PreparedCheck): Promise<CommandPaths> {
  const { command, folder, context } = subject;
  const manifest = await readFile(subject, context.draft.state.baseline, fromRoot(folder, "package.json"));
  return commandPathsOf(command?.run ?? "", scriptsOf(manifest), folder);
}

/** Empty if the workspace has no such file. */
export async function readFile({ context: { store } }: PreparedCheck, tree: Hash, path: string): Promise<string> {
  return textOf(store, await store.trees.lookup(tree, `workspace/${toBytePath(path)}`));
}
