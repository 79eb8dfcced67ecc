import type { Hash } from "../../../core/json.ts";
import { joinPath, type TreeEntry, unreadEntry } from "../../../core/tree.ts";
import { Trees } from "../../../store/blobs/trees.ts";
import type { Relocation } from "./relocation.ts";
import { type Found, Rescan, type RescanOptions } from "./rescan.ts";

/** Trees that say which parts of a directory are still good, for `restoreTree` to start from. They are never stored. */
export class ReusableTrees extends Trees {
  readonly #reusable = new Map<Hash, TreeEntry[]>();

  add(entries: TreeEntry[]): Hash {
    const name = `reusable-${this.#reusable.size}`;
    this.#reusable.set(name, entries);
    return name;
  }

  override async list(tree: Hash): Promise<TreeEntry[]> {
    return this.#reusable.get(tree) ?? super.list(tree);
  }
}

/** Finds what is still good in a directory after commands have run in it. It reads no file. */
export class DirtyScan extends Rescan {
  constructor(protected override readonly options: RescanOptions & { trees: ReusableTrees }) {
    super(options);
  }

  protected override describe({ name }: Found): Promise<TreeEntry> {
    return Promise.resolve(unreadEntry(name));
  }

  protected override write(entries: TreeEntry[]): Promise<Hash> {
    return Promise.resolve(this.options.trees.add(entries));
  }
}

/** What is good in a clone of another directory that held `tree`: all but what names that directory. */
export async function reusableInClone(
  reusable: ReusableTrees,
  relocation: Relocation,
  tree: Hash,
  parent = "",
): Promise<Hash> {
  const entries = await reusable.list(tree);
  relocation.enter(parent, entries);
  const kept: TreeEntry[] = [];
  for (const entry of entries) {
    const path = joinPath(parent, entry.name);
    if (entry.type === "directory") {
      kept.push({ ...entry, hash: await reusableInClone(reusable, relocation, entry.hash, path) });
    } else {
      const isLocal = entry.type === "link" ? entry.target.startsWith("/") : relocation.rewriter(path, entry);
      kept.push(isLocal ? unreadEntry(entry.name) : entry);
    }
  }
  return JSON.stringify(kept) === JSON.stringify(entries) ? tree : reusable.add(kept);
}
