import type { Hash } from "../../../core/json.ts";
import { joinPath, type TreeEntry, unreadEntry } from "../../../core/tree.ts";
import { Trees } from "../../../store/blobs/trees.ts";
import type { Relocation } from "./relocation.ts";
import { type Found, Rescan, type RescanOptions } from "./rescan.ts";

/** Trees that say which parts of a directory are still good, for `restoreTree` to start from. They are never stored. */
export class Drafts extends Trees {
  readonly #drafts = new Map<Hash, TreeEntry[]>();

  add(entries: TreeEntry[]): Hash {
    const name = `draft-${this.#drafts.size}`;
    this.#drafts.set(name, entries);
    return name;
  }

  override async list(tree: Hash): Promise<TreeEntry[]> {
    return this.#drafts.get(tree) ?? super.list(tree);
  }
}

/** Drafts a directory after commands have run in it. It reads no file. */
export class Damage extends Rescan {
  constructor(protected override readonly options: RescanOptions & { trees: Drafts }) {
    super(options);
  }

  protected override describe({ name }: Found): Promise<TreeEntry> {
    return Promise.resolve(unreadEntry(name));
  }

  protected override write(entries: TreeEntry[]): Promise<Hash> {
    return Promise.resolve(this.options.trees.add(entries));
  }
}

/** Drafts a copy of another directory that held `tree`: all is good but what names that directory. */
export async function draftCopy(drafts: Drafts, relocation: Relocation, tree: Hash, parent = ""): Promise<Hash> {
  const entries = await drafts.list(tree);
  relocation.enter(parent, entries);
  const drafted: TreeEntry[] = [];
  for (const entry of entries) {
    const path = joinPath(parent, entry.name);
    if (entry.type === "directory") {
      drafted.push({ ...entry, hash: await draftCopy(drafts, relocation, entry.hash, path) });
    } else {
      const isLocal = entry.type === "link" ? entry.target.startsWith("/") : relocation.rewriter(path, entry);
      drafted.push(isLocal ? unreadEntry(entry.name) : entry);
    }
  }
  return JSON.stringify(drafted) === JSON.stringify(entries) ? tree : drafts.add(drafted);
}
