import type { Hash } from "../../core/json.ts";
import type { BytePath, TreeEntry } from "../../core/tree.ts";
import type { Trees } from "./trees.ts";

const MAX_LINKS = 40;

/** The file or directory at a path, following links as the kernel would. One that leads out of the tree finds nothing. */
export async function resolveInTree(trees: Trees, tree: Hash, path: BytePath): Promise<TreeEntry | undefined> {
  const root: TreeEntry = { type: "directory", name: "", mode: 0o755, mtimeMicros: 0, hash: tree };
  const walked: TreeEntry[] = [root];
  const ahead = path.split("/");
  let links = 0;
  for (let name = ahead.shift(); name !== undefined; name = ahead.shift()) {
    const parent = walked.at(-1);
    if (parent?.type !== "directory") return undefined;
    if (name === "..") walked.pop();
    if (["", ".", ".."].includes(name)) continue;
    const entry = await trees.lookup(parent.hash, name);
    if (entry === undefined) return undefined;
    if (entry.type !== "link") walked.push(entry);
    else if (entry.target.startsWith("/") || ++links > MAX_LINKS) return undefined;
    else ahead.unshift(...entry.target.split("/"));
  }
  return walked.at(-1);
}
