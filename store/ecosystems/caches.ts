import { posix } from "node:path";
import { z } from "zod";
import type { Hash } from "../../core/json.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import { RunSpec } from "../../core/run/run.ts";
import { RunState } from "../../core/run/state.ts";
import { Task } from "../../core/task/task.ts";
import { type BytePath, sameContent, type TreeChange, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { digest } from "../blobs/hash.ts";
import { asDirectory, asLeaf, isSameEntry, subtreeOf, type Trees } from "../blobs/trees.ts";
import { IgnoreRules } from "../git/ignore-rules.ts";
import type { Store } from "../store.ts";
import { ECOSYSTEMS } from "./table.ts";

/** Made again from the source, and trusted over it while they are there. */
export const CACHE =
  /^(__pycache__|\.(pytest|mypy|ruff)_cache|\.cache|\.npm|\.vite(-temp)?|\.eslintcache|.*\.(pyc|tsbuildinfo))$/;

const BUILDS = ECOSYSTEMS.flatMap(({ builds }) => builds ?? []);
/** Python compares a source's time in whole seconds. */
const TICK_MICROS = 1_000_000;

const STALE_OUTPUT = ECOSYSTEMS.flatMap(({ staleOutput }) => staleOutput ?? []);
const NO_MODULE = /^(\..*|src|target|node_modules)$/;
const RECENT_RUNS = 30;
const PLACES = ECOSYSTEMS.flatMap(({ caches = [], areCachesLasting }) => (areCachesLasting ? caches : []));

/** Whether an entry with these neighbours is where a build tool puts its output. */
function isBuildFolder(name: string, neighbours: TreeEntry[]): boolean {
  return BUILDS.some(
    ({ manifest, folders }) => folders.includes(name) && neighbours.some((each) => manifest.test(each.name)),
  );
}

export function runsBuildTool(command: string): boolean {
  return BUILDS.some(({ programs }) => programs.test(command));
}

interface Transplant {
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
  const [own, other] = [await trees.workspace(tree), await trees.workspace(source)];
  const sides = { own, other, original: await trees.workspace(origin) };
  const finder = new CacheFinder(store, request);
  await finder.walk("", sides, { rules: await IgnoreRules.load(store, sides.original, origin) });

  const edits = finder.edits.map(([path, entry]): Edit => [`workspace/${path}`, entry]);
  const places = ECOSYSTEMS.flatMap(({ caches = [], downloads = [] }) =>
    withDownloads ? [...downloads, ...caches] : caches,
  );
  for (const path of places.map((place) => `home/${place}`)) {
    const [before, after] = [await trees.lookup(tree, path), await trees.lookup(source, path)];
    if (!isSameEntry({ before, after })) edits.push([path, after]);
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
        const rules = isIgnored ? place.rules : await place.rules.enter(path);
        await this.walk(path, inner, { rules, isIgnored, isCache });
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

/** What has happened in a folder, at any depth, that a build tool would not notice. */
interface Unnoticed {
  hasRemoval: boolean;
  /** A link has taken the place of something. Tools go by the time of what it leads to, which may be any old file. */
  hasRelink: boolean;
}

/** A snapshot without the output in which a build would keep what only the files of `builtFrom` give. */
export async function withoutStaleOutput(
  trees: Trees,
  batch: BlobBatch,
  { tree, builtFrom }: { tree: Hash; builtFrom: Hash },
): Promise<Hash> {
  const removals: Edit[] = [];

  /** A manifest that has changed holds for the modules below it too. */
  async function visit({ path, before, after }: TreeChange, changedAbove: string[]): Promise<Unnoticed> {
    if (!asDirectory(before) || !asDirectory(after)) {
      const isGone = before !== undefined && !sameContent(before, after);
      return { hasRemoval: isGone && after === undefined, hasRelink: isGone && after?.type === "link" };
    }
    const entries = await trees.list(subtreeOf(after));
    const changes = new Map(
      (await trees.compare(subtreeOf(before), subtreeOf(after), path)).map((each) => [posix.basename(each.path), each]),
    );
    const isEdited = (name: string) => !sameContent(changes.get(name)?.before, changes.get(name)?.after);
    const changed = [...changedAbove, ...STALE_OUTPUT.map(({ manifest }) => manifest).filter(isEdited)];
    for (const entry of changed.length > 0 ? entries : []) {
      if (entry.type === "directory" && !NO_MODULE.test(entry.name) && !changes.has(entry.name))
        changes.set(entry.name, { path: `${path}/${entry.name}`, before: entry, after: entry });
    }
    const found = new Map<string, Unnoticed>();
    for (const [name, change] of changes) found.set(name, await visit(change, changed));
    const any = (fact: keyof Unnoticed) => [...found.values()].some((each) => each[fact]);

    for (const { manifest, sources, folders } of STALE_OUTPUT) {
      const isStale = changed.includes(manifest) || Object.values(found.get(sources) ?? {}).includes(true);
      if (isStale && entries.some(({ name }) => name === manifest))
        removals.push(...folders.map((name): Edit => [`${path}/${name}`, undefined]));
    }
    for (const { name, ...entry } of any("hasRelink") ? entries : []) {
      const isTagged = entry.type === "directory" && (await trees.lookup(entry.hash, "CACHEDIR.TAG"));
      if (isTagged && isBuildFolder(name, entries)) removals.push([`${path}/${name}`, undefined]);
    }
    return { hasRemoval: any("hasRemoval"), hasRelink: any("hasRelink") };
  }

  for (const root of await trees.compare(builtFrom, tree)) if (root.path === "workspace") await visit(root, []);
  return removals.length > 0 ? trees.edit(batch, tree, removals) : tree;
}

/** A first snapshot with the lasting caches that the owner's checks filled in this project's last run. */
export async function withEarlierCaches(
  store: Store,
  batch: BlobBatch,
  { tree, workspacePath, task }: { tree: Hash; workspacePath: string; task: Task },
): Promise<Hash> {
  // A run's first baseline comes before any step of an agent's.
  const rows = await store.database.rows(
    z.object({ spec: z.string(), tree: z.string(), state: z.string() }),
    `select spec, tree, state
     from (select id, spec, created_at from drover.runs where id = root_id order by created_at desc limit $1) as run,
       lateral (select tree, state from drover.steps where run_id = id and kind = 'baseline' and seq <= $2 order by seq limit 1) as step
     order by created_at desc`,
    [RECENT_RUNS, 1 + (task.setup?.length ?? 0)],
  );
  const read = await store.blobs.readManyJson(rows.map(({ spec }) => spec));
  const last = rows.find(({ spec }) => read(spec, RunSpec).site.workspacePath === workspacePath);
  if (last === undefined) return tree;
  const state = await store.blobs.readJson(last.state, RunState);
  if (privacyOf(state).keyId || state.isErased) return tree;
  if (visibilityKey(await store.blobs.readJson(state.task, Task)) !== visibilityKey(task)) return tree;
  for (const path of PLACES.map((place) => `home/${place}`)) {
    const entry = await store.trees.lookup(last.tree, path);
    if (entry?.type === "directory" && (await batch.relyOn(entry.hash)))
      tree = await store.trees.edit(batch, tree, [[path, entry]]);
  }
  return tree;
}

/** A cache could hold whatever that run was able to see. */
function visibilityKey({ exclude, hidden, grants, setup }: Task): Hash {
  return digest({ exclude, hidden, grants, setup });
}
