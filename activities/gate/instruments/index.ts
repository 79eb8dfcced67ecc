import {
  type CheckObservation,
  ObservationError,
  type SandboxInstruments,
  type StoreInstruments,
} from "../../../core/gate/observation.ts";
import type { Hash } from "../../../core/json.ts";
import { fromRoot } from "../../../core/task/folder.ts";
import type { Task } from "../../../core/task/task.ts";
import { sameContent, toBytePath } from "../../../core/tree.ts";
import type { BlobBatch } from "../../../store/blobs/blobs.ts";
import { digest } from "../../../store/blobs/hash.ts";
import { resolveInTree, subtreeOf } from "../../../store/blobs/trees.ts";
import { contentDiffers } from "../../../store/trace/comparison.ts";
import { readField } from "../../shared-state/gate.ts";
import type { StepContext } from "../../step/context.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { look } from "./browser.ts";
import { type ControlOptions, mismatch, runCommand } from "./command.ts";
import { request } from "./http.ts";
import { query } from "./postgres.ts";
import type { Call } from "./program.ts";

export function storeInstruments(context: StepContext, folder: string, tree: Hash, isStart?: true): StoreInstruments {
  const { store, draft } = context;
  const find = async (snapshot: Hash, given: string) => {
    const [workspace, path] = [await store.trees.workspace(snapshot), toBytePath(fromRoot(folder, given))];
    return (await resolveInTree(store.trees, workspace, path)) ?? store.trees.lookup(workspace, path);
  };
  return {
    entryAt: (path) => find(tree, path),
    read: async ({ hash }) => (await store.blobs.read(hash)).toString(),
    async hasChanged(path) {
      const [before, after] = [await find(draft.state.baseline, path), await find(tree, path)];
      return !sameContent(before, after) || contentDiffers(store, subtreeOf(before), subtreeOf(after));
    },
    field: (wanted) => readField(context, wanted, isStart),
  };
}

interface Surroundings extends ControlOptions {
  task: Task;
  folder: string;
  isOwners: boolean;
  /** Takes the artifacts. */
  batch: BlobBatch;
  signal: AbortSignal;
  secrets: Record<string, string | undefined>;
}

export function sandboxInstruments(copy: Workspace, surroundings: Surroundings): SandboxInstruments {
  const { batch, signal } = surroundings;
  const attach: Call["attach"] = async (name, mediaType, content) => {
    return { name, mediaType, hash: await batch.put(typeof content === "string" ? Buffer.from(content) : content) };
  };
  return {
    run: (command, timeoutMs) => runCommand(copy, command, { ...surroundings, timeoutMs }),
    request: (args, timeoutMs) => request(copy, args, { timeoutMs, signal, attach }),
    query: (asked, timeoutMs) => query(copy, { ...asked, ...surroundings, timeoutMs }),
    look: (page, timeoutMs) => look(copy, page, { timeoutMs, signal, attach }),
    attach,
    mismatch,
    digest,
  };
}

/** Whatever is wrong with a check's subject is a failure of the check. */
export function asFailure(error: unknown): CheckObservation {
  if (error instanceof ObservationError) return { passed: false, actual: error.message };
  throw error;
}
