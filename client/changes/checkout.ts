import { mkdirSync, readdirSync } from "node:fs";
import { posix, resolve } from "node:path";
import { errorCode, errorMessage, RefusedError, UsageError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { type BytePath, joinPath, toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import { EMPTY_TREE, subtreeOf } from "../../store/blobs/trees.ts";
import { isDiskFull } from "../../store/database.ts";
import { removeTree, restoreTree } from "../../store/files/restore.ts";
import { hostSettings } from "../../store/git/allow-list.ts";
import { formatConfig, parseConfig, readGlobalSettings, type Setting } from "../../store/git/config.ts";
import { isGitName } from "../../store/git/git.ts";
import { overridesFor } from "../../store/git/overrides.ts";
import { StoredRepository } from "../../store/git/stored-repository.ts";
import type { Variables } from "../../store/settings/credentials.ts";
import type { Store } from "../../store/store.ts";

interface CheckoutRequest {
  tree: Hash;
  /** The workspace as it was imported. */
  original: Hash;
  directory: string;
  env?: Variables;
  signal?: AbortSignal;
}

/** Writes all of a tree into a new or empty folder. If that fails or is interrupted, nothing of it is left. */
export async function checkoutTree(store: Store, request: CheckoutRequest): Promise<void> {
  const { signal } = request;
  const directory = resolve(request.directory);
  const to = await sanitizedTree(store, request);
  signal?.throwIfAborted();
  const created = requireEmptyFolder(directory);
  try {
    await restoreTree(store, { directory, isUsers: true, from: EMPTY_TREE, to, signal });
  } catch (error) {
    const written = (await store.trees.list(to)).map(({ name }) => `${toBytePath(directory)}/${name}`);
    for (const path of created === undefined ? written : [toBytePath(created)])
      await removeTree(path, { isUsers: true });
    if (!isDiskFull(error)) throw error;
    const message = `The disk filled up while writing ${directory}. Free some space and try again.`;
    throw new RefusedError(message, { cause: error });
  }
}

/** Returns the outermost folder that it had to make. */
function requireEmptyFolder(directory: string): string | undefined {
  const cure = "Name a new or empty folder.";
  try {
    const created = mkdirSync(directory, { recursive: true });
    if (readdirSync(directory).length === 0) return created;
  } catch (error) {
    const problem = errorCode(error) === "EEXIST" ? "it is not a folder" : errorMessage(error);
    throw new UsageError(`Cannot check out into ${directory}: ${problem}. ${cure}`, { cause: error });
  }
  throw new UsageError(`${directory} is not empty. ${cure}`);
}

type Edit = [BytePath, TreeEntry | undefined];

const SET_ID_BITS = 0o6000;
/** In a git directory, these hold commands to go on with, or lead to other folders. Some file systems ignore case. */
const DROPPED = /^(rebase-merge|rebase-apply|sequencer|worktrees|commondir)$/i;

/**
 * A tree in which git runs nothing that an agent could have written, and finds no way to the user's repository. It has
 * no setuid bit either. `original` is the workspace as it was imported.
 */
async function sanitizedTree(store: Store, { tree, original, env }: CheckoutRequest): Promise<Hash> {
  const overrides = overridesFor(await readGlobalSettings(env));
  const batch = store.blobs.batch();
  const edits: Edit[] = [];

  async function visit(folder: BytePath, hash: Hash): Promise<void> {
    const entries = await store.trees.list(hash);
    const names = new Set(entries.map(({ name }) => name.toLowerCase()));
    const isProjectFile = !folder.split("/").some(isGitName) && folder !== repository?.path;
    // A repository among the project's files that is as it was is a test's fixture.
    const isFixture = async () => isProjectFile && hash === (await store.trees.subtree(original, folder));
    const hasGitsParts = names.has("head") && (names.has("objects") || names.has("commondir"));
    const isGitDirectory = isGitName(posix.basename(folder)) || (hasGitsParts && !(await isFixture()));
    for (const entry of entries) {
      const path = joinPath(folder, entry.name);
      const isDropped = (isGitDirectory && DROPPED.test(entry.name)) || (await leadsOutside(folder, entry));
      if (isDropped) edits.push([path, undefined]);
      else if (isGitDirectory && /^hooks$/i.test(entry.name)) edits.push(...(await hookRemovals(store, path, entry)));
      else if (isGitDirectory && /^config(\.worktree)?$/i.test(entry.name))
        edits.push([path, await cleanConfig(store, batch, { folder, entry, overrides })]);
      else if (entry.type === "directory") await visit(path, entry.hash);
      else if (entry.mode & SET_ID_BITS) edits.push([path, { ...entry, mode: entry.mode & ~SET_ID_BITS }]);
    }
    // Git needs no settings of a repository's own, so the agent may have removed them.
    if (
      isGitDirectory &&
      overrides.length > 0 &&
      !entries.some(({ name, type }) => name === "config" && type === "file")
    ) {
      const file = {
        name: "config",
        mode: 0o644,
        mtimeMicros: Date.now() * 1000,
        ...(await batch.putFile(formatConfig(overrides))),
      };
      edits.push([joinPath(folder, "config"), { type: "file", ...file }]);
    }
  }

  async function leadsOutside(folder: BytePath, { name }: TreeEntry): Promise<boolean> {
    if (!isGitName(name)) return false;
    const found = await StoredRepository.at(store, tree, folder === "" ? "" : `${folder}/`);
    return found === undefined || (await found.read("commondir")) !== "";
  }

  const repository = await StoredRepository.at(store, tree, "");
  await visit("", tree);
  const result = await store.trees.edit(batch, tree, edits);
  await batch.flush();
  return result;
}

/** The user's own hooks go too, since they mostly run the project's scripts. */
async function hookRemovals({ trees }: Store, path: BytePath, entry: TreeEntry): Promise<Edit[]> {
  if (subtreeOf(entry) === EMPTY_TREE) return entry.type === "directory" ? [] : [[path, undefined]];
  const hooks = (await trees.list(subtreeOf(entry))).filter(
    ({ name, type, mode }) => !name.endsWith(".sample") || type !== "file" || mode & SET_ID_BITS,
  );
  return hooks.map(({ name }) => [joinPath(path, name), undefined]);
}

async function cleanConfig(
  { blobs }: Store,
  batch: BlobBatch,
  { folder, entry, overrides }: { folder: BytePath; entry: TreeEntry; overrides: Setting[] },
): Promise<TreeEntry | undefined> {
  if (entry.type !== "file") return undefined;
  const staysInside = ({ key, value }: Setting) =>
    key !== "core.worktree" || !(posix.isAbsolute(value) || /^\.\.(\/|$)/.test(posix.join(folder, value)));
  const own = hostSettings(await parseConfig(await blobs.read(entry.hash))).filter(staysInside);
  const content = formatConfig([...overrides, ...own]);
  return { ...entry, mode: entry.mode & ~SET_ID_BITS, ...(await batch.putFile(content)) };
}
