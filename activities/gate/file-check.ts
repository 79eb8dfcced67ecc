import type { FileCheck } from "../../core/gate/check.ts";
import type { Hash } from "../../core/json.ts";
import { fromRoot } from "../../core/task/folder.ts";
import { sameContent, toBytePath, type TreeEntry } from "../../core/tree.ts";
import { resolveInTree, subtreeOf } from "../../store/blobs/trees.ts";
import type { Store } from "../../store/store.ts";
import { contentDiffers } from "../../store/trace/comparison.ts";
import type { Observation } from "./instruments/command.ts";

const MAX_SEARCHED_BYTES = 64 * 1024 * 1024;

/** Reads the stored tree itself, so no program of the agent's has a say. */
export async function observeFile(
  store: Store,
  check: FileCheck,
  { folder, ...trees }: { tree: Hash; baseline: Hash; folder: string },
): Promise<Observation> {
  const path = toBytePath(fromRoot(folder, check.path));
  const find = async (snapshot: Hash) => {
    const workspace = await store.trees.subtree(snapshot, "workspace");
    // A link that leads nowhere is still there.
    return (await resolveInTree(store.trees, workspace, path)) ?? store.trees.lookup(workspace, path);
  };
  const entry = await find(trees.tree);
  const problems = check.absent
    ? [entry && "exists"]
    : [entry ? await contentProblem(store, check, entry) : "does not exist"];
  if (check.changed !== undefined) {
    const before = await find(trees.baseline);
    const changed = !sameContent(before, entry) || (await contentDiffers(store, subtreeOf(before), subtreeOf(entry)));
    if (changed !== check.changed) problems.push(changed ? "changed" : "not changed");
  }
  const actual = problems.filter(Boolean).join(", ");
  return { passed: actual === "", actual: actual || "as expected" };
}

async function contentProblem(
  store: Store,
  { contains, sha256 }: FileCheck,
  entry: TreeEntry,
): Promise<string | undefined> {
  if (contains === undefined && sha256 === undefined) return undefined;
  if (entry.type !== "file")
    return entry.type === "link" ? "is a link that leads to no file in the workspace" : "is a folder";
  if (sha256 !== undefined && sha256.toLowerCase() !== entry.hash) return `has SHA-256 ${entry.hash}`;
  if (contains === undefined) return undefined;
  if (entry.size > MAX_SEARCHED_BYTES) return `is over ${MAX_SEARCHED_BYTES / 2 ** 20} MiB, too large to search`;
  const withLf = (text: string) => text.replaceAll("\r\n", "\n");
  const content = withLf((await store.blobs.read(entry.hash)).toString());
  return content.includes(withLf(contains)) ? undefined : "does not contain that text";
}
