import { posix } from "node:path";
import type { Hash } from "../../core/json.ts";
import { type BytePath, sameContent, type TreeChange, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { asDirectory, asLeaf, subtreeOf } from "../blobs/trees.ts";
import { IgnoreRules } from "../git/ignore-rules.ts";
import type { Store } from "../store.ts";
import { ECOSYSTEMS } from "./table.ts";

/** Made again from the source, and trusted over it while they are there. */
export const CACHE =
  /^(__pycache__|\.(pytest|mypy|ruff)_cache|\.cache|\.npm|\.vite(-temp)?|\.eslintcache|.*\.(pyc|tsbuildinfo))$/;

const BUILDS = ECOSYSTEMS.flatMap(({ builds }) => builds ?? []);
/** Python compares a source's time in whole seconds. */
const TICK_MICROS = 1_000_000;

/** Whether an entry with these neighbours is where a build tool puts its output. */
export function isBuildFolder(name: string, neighbours: TreeEntry[]): boolean {
  return BUILDS.some(
    ({ manifest, folders }) => folders.includes(name) && neighbours.some((each) => manifest.test(each.name)),
  );
}

export function runsBuildTool(command: string): boolean {
  return BUILDS.some(({ programs }) => programs.test(command));
}

export interface Transplant {
  /** The snapshot that gets the caches. */
  tree: Hash;
  /** The one that has them. */
  source: Hash;
  /** The user's files as they were imported. Only what they ignore can be a cache. */
  origin: Hash;
  /** Also take the output of build tools. */
  withBuilds?: boolean;
  /** Also take the packages that were fetched. */
  withDownloads?: boolean;
  /** When the caches were made. A file that has changed must look newer, or a tool would not build it again. */
  builtAtMs?: number;
}

/** A snapshot with another's caches in place of its own. None of them is ever delivered. */
export async function transplantCaches(store: Store, batch: BlobBatch, request: Transplant): Promise<Hash> {
  const { trees } = store;
  const { tree, source, origin, withDownloads } = request;
  if (tree === source) return tree;
  const workspaceOf = (snapshot: Hash) => trees.subtree(snapshot, "workspace");
  const sides = { own: await workspaceOf(tree), other: await workspaceOf(source), original: await workspaceOf(origin) };
  const finder = new CacheFinder(store, request);
  await finder.walk("", sides, { rules: await IgnoreRules.load(store, sides.original, origin) });

  const edits = finder.edits.map(([path, entry]): Edit => [`workspace/${path}`, entry]);
  const places = ECOSYSTEMS.flatMap(({ caches = [], downloads = [] }) =>
    withDownloads ? [...downloads, ...caches] : caches,
  );
  for (const path of places.map((place) => `home/${place}`)) {
    const [own, other] = [await trees.lookup(tree, path), await trees.lookup(source, path)];
    if (!sameContent(own, other) || subtreeOf(own) !== subtreeOf(other)) edits.push([path, other]);
  }
  return edits.length > 0 ? trees.edit(batch, tree, edits) : tree;
}

type Edit = [BytePath, TreeEntry | undefined];

/** One folder in the three snapshots. */
interface Sides {
  own: Hash;
  other: Hash;
  original: Hash;
}

interface WalkState {
  rules: IgnoreRules;
  isIgnored?: boolean;
  isCache?: boolean;
}

class CacheFinder {
  readonly edits: Edit[] = [];

  constructor(
    private readonly store: Store,
    private readonly request: Transplant,
  ) {}

  async walk(folder: BytePath, sides: Sides, place: WalkState): Promise<void> {
    const { trees } = this.store;
    const changes = await trees.compare(sides.own, sides.other, folder);
    if (changes.length === 0) return;
    const neighbours = await trees.list(sides.own);
    const originals = new Map((await trees.list(sides.original)).map((entry) => [entry.name, entry]));
    for (const change of changes) {
      const { path, before: own, after: other } = change;
      const name = posix.basename(path);
      if (name === ".git") continue;
      const original = originals.get(name);
      const isFolder = !asLeaf(own) && !asLeaf(other);
      const isNamedSo =
        place.isCache || CACHE.test(name) || (this.request.withBuilds && isBuildFolder(name, neighbours));
      const isIgnored =
        place.isIgnored ||
        place.rules.matches(path, isFolder) ||
        (isNamedSo && !original && (await this.#isTagged(change)));
      const isCache = isNamedSo && isIgnored;
      // An ignored folder of the user's may still hold tracked files.
      if (isCache && (!original || (!isFolder && !(await place.rules.tracks(path))))) {
        this.edits.push([path, other]);
      } else if (isFolder && (isCache || asDirectory(own))) {
        const inner = { own: subtreeOf(own), other: subtreeOf(other), original: subtreeOf(original) };
        await this.walk(path, inner, {
          rules: isIgnored ? place.rules : await place.rules.enter(path),
          isIgnored,
          isCache,
        });
      } else {
        this.#keepNewer(change);
      }
    }
  }

  /** A tool that tags its cache does not ask a project to ignore it. */
  async #isTagged({ before, after }: TreeChange): Promise<boolean> {
    return (await this.store.trees.lookup(subtreeOf(after ?? before), "CACHEDIR.TAG")) !== undefined;
  }

  #keepNewer({ path, before: own, after: other }: TreeChange): void {
    const { builtAtMs } = this.request;
    if (builtAtMs === undefined || own?.type !== "file" || other === undefined || sameContent(own, other)) return;
    const mtimeMicros = builtAtMs * 1000 + TICK_MICROS;
    if (own.mtimeMicros < mtimeMicros) this.edits.push([path, { ...own, mtimeMicros }]);
  }
}
