import type { Hash } from "../../../core/json.ts";
import { fromRoot } from "../../../core/task/folder.ts";
import { toBytePath, type TreeEntry } from "../../../core/tree.ts";
import { textOf } from "../../../store/diff/lines.ts";
import type { Store } from "../../../store/store.ts";
import { scriptsOf, withOldSettings } from "./manifests.ts";
import { commandPathsOf, isChecker } from "./paths.ts";

const SCORER_NAME = /(^|[/._-])(scor|bench|eval|grad|measur|metric|reward)/i;

/**
 * `tree`, with what a scoring command judges by as it is in `start`: the scripts of package.json, and the programs that
 * it runs. As for a check, a program may be the work itself, and only its name can say that it is the judge.
 */
export async function withScorerOf(
  store: Store,
  { start, tree, command, folder }: { start: Hash; tree: Hash; command: string; folder?: string },
): Promise<Hash> {
  const { trees } = store;
  const batch = store.blobs.batch();
  const inTree = (path: string) => toBytePath(`workspace/${path}`);
  const manifestPath = inTree(fromRoot(folder, "package.json"));
  const [old, current] = await Promise.all([start, tree].map((each) => trees.lookup(each, manifestPath)));
  const [before, now] = [await textOf(store, old), await textOf(store, current)];
  const edits: [string, TreeEntry][] = [];
  if (old?.type === "file" && before !== now) {
    const text = withOldSettings("package.json", { before, now });
    edits.push([manifestPath, { ...old, ...(await batch.putFile(Buffer.from(text))) }]);
  }
  const paths = commandPathsOf(command, scriptsOf(before), folder);
  for (const path of paths.programs) {
    if (path.split("/").includes("..") || !(SCORER_NAME.test(path) || isChecker(path, paths))) continue;
    const entry = await trees.lookup(start, inTree(path));
    if (entry) edits.push([inTree(path), entry]);
  }
  if (edits.length === 0) return tree;
  const restored = await trees.edit(batch, tree, edits);
  await batch.flush();
  return restored;
}
