import { randomUUID } from "node:crypto";
import { EMPTY_LEDGER, type Ledger } from "../../core/gate/plan.ts";
import type { Hash, Json } from "../../core/json.ts";
import { initialState } from "../../core/run/machine.ts";
import type { OutsideEffect } from "../../core/run/outside.ts";
import { ErasedError, privacyOf } from "../../core/run/privacy.ts";
import { requireAgent, type Site } from "../../core/run/run.ts";
import type { RunState } from "../../core/run/state.ts";
import type { ContentOf } from "../../core/run/step.ts";
import { grantsPrompt } from "../../core/sandbox/grants.ts";
import { union } from "../../core/task/merge.ts";
import { type Project, systemPrompt, taskPrompt } from "../../core/task/prompt.ts";
import { type Service, type Task } from "../../core/task/task.ts";
import { displayPath, toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { EMPTY_TREE, resolveInTree, subtreeOf } from "../blobs/trees.ts";
import { instructionsFor } from "../instructions/project.ts";
import { sharedStateSetup } from "../shared-state/runs.ts";
import type { Store } from "../store.ts";
import { toolsFor } from "../tool-catalogue.ts";
import { Draft } from "../trace/draft.ts";
import { excludedPaths, type Position } from "../trace/steps.ts";

interface NewRunRequest {
  task: Task;
  input: Json | undefined;
  tree: Hash;
  site: Pick<Site, "folder" | "environment">;
  origin: RunState["origin"];
  /** Paths that the agent is told it does not have. Default: all that the origin lacks. */
  excluded?: string[];
  /** The run whose sub-task or successor this is. */
  parent?: { id: string; state: RunState };
}

/** Step 0 of a run, whether the owner starts it or another run does. */
export async function firstStep(store: Store, batch: BlobBatch, beginning: NewRunRequest): Promise<Draft> {
  const { task, input, origin } = beginning;
  const tree = await withWritablePaths(store, batch, beginning);
  const setup = await sharedStateSetup(store, task, beginning.parent);
  batch.keyId = () => privacyOf(setup.state).keyId;
  const state = initialState(task, {
    task: await batch.putJson(task),
    origin,
    baseline: tree,
    ledger: await batch.putJson(EMPTY_LEDGER),
    budgetId: randomUUID(),
    ...setup.state,
  });
  const draft = new Draft(store, { tree, state }, batch);
  if (task.change) return draft;
  if (task.program?.hasRun) {
    await draft.journal({ value: input });
    return draft;
  }
  const text = systemPrompt(task, await describeProject(store, beginning));
  await draft.append({ role: "system", text, tools: toolsFor(task) });
  await draft.append({
    role: "user",
    text: [taskPrompt(task, input), ...grantsPrompt(task), ...setup.prompt].join("\n\n"),
  });
  return draft;
}

/** The kernel can grant only what exists, so a granted path that is missing is made: a file if it has an extension. */
async function withWritablePaths({ trees }: Store, batch: BlobBatch, { task, tree }: NewRunRequest): Promise<Hash> {
  for (const granted of (task.grants?.write ?? []).filter((path) => path !== ".")) {
    const path = toBytePath(`workspace/${granted}`);
    const parents = path.split("/").map((_, index, names) => names.slice(0, index + 1).join("/"));
    const found = await Promise.all(parents.map((parent) => trees.lookup(tree, parent)));
    if (found.at(-1) || found.some((entry) => entry && entry.type !== "directory")) continue;
    const common = { name: "", mtimeMicros: Date.now() * 1000 };
    const entry: TreeEntry = /[^/]\.\w+$/.test(granted)
      ? { ...common, type: "file", mode: 0o644, hash: await batch.put(Buffer.alloc(0)), size: 0 }
      : { ...common, type: "directory", mode: 0o755, hash: EMPTY_TREE };
    tree = await trees.edit(batch, tree, [[path, entry]]);
  }
  return tree;
}

export async function describeProject(
  store: Store,
  { tree, site, origin, excluded }: Pick<NewRunRequest, "tree" | "site" | "origin" | "excluded">,
): Promise<Project> {
  excluded ??= (await excludedPaths(store, origin)).map(displayPath);
  const { folder, environment } = site;
  const { trees } = store;
  const workspace = await trees.workspace(tree);
  const namesIn = async (path: string) =>
    (await trees.list(subtreeOf(await resolveInTree(trees, workspace, toBytePath(path))))).map(
      ({ name, type }) => displayPath(name) + (type === "directory" ? "/" : ""),
    );
  const instructions = await instructionsFor(store, tree, [folder ?? "."]);
  const start = folder === undefined ? undefined : { folder, names: await namesIn(folder) };
  return { names: await namesIn("."), start, instructions, excluded, notes: environment?.notes };
}

/** Files for a new run, with what they are judged against and delivered against. */
export interface Files {
  tree: Hash;
  baseline: Hash;
  origin: RunState["origin"];
}

interface Succession {
  task: Task;
  input?: Json;
  files: Files;
  /** The run that is taken over, or the first of two. */
  after: Position;
  outside: OutsideEffect[];
  rules: RunState["rules"];
  ledger?: Ledger;
  services?: Service[];
  attempts?: number;
}

/** Step 0 of a run that takes over other runs' files. Their setup is done, and their work is not its baseline. */
export async function draftSuccessor(store: Store, batch: BlobBatch, succession: Succession): Promise<Draft> {
  const { task, input, files, after, outside, rules, ledger = EMPTY_LEDGER, services = [], attempts } = succession;
  const { run, state: head } = after;
  if (head.isErased) throw new ErasedError();
  requireAgent(run, "Its files are in your folder, where `drover run` starts from them.");
  const draft = await firstStep(store, batch, {
    task,
    input,
    tree: files.tree,
    site: run.spec.site,
    origin: { ...files.origin, seq: 0 },
    parent: { id: run.id, state: head },
  });
  const { shared } = draft.state;
  draft.emit({
    type: "merged",
    head,
    baseline: files.baseline,
    ledger: await batch.putJson(ledger),
    outside: await draft.putOutside(union(outside, []) ?? []),
    // It is judged on the earlier writes too.
    shared: shared && head.shared ? { ...shared, start: head.shared.start, written: head.shared.written } : shared,
    services,
    rules,
    attempts,
  });
  return draft;
}

export function startStep(prompt: string, input?: Json): ContentOf<"start"> {
  return { kind: "start", intent: { prompt, input }, outcome: { leftOut: [] } };
}
