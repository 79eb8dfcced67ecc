import { isUtf8 } from "node:buffer";
import { accessSync, constants, existsSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join, relative, resolve } from "node:path";
import { errorCode, errorMessage, UsageError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { isWithin } from "../../core/paths.ts";
import {
  type BytePath,
  type DirectoryEntry,
  joinPath,
  pathBytes,
  type SnapshotRoot,
  toBytePath,
  type TreeEntry,
} from "../../core/tree.ts";
import { isDiskFull } from "../database.ts";
import { type LeftOut, type Scan, scanDirectory, type ScanOptions } from "../files/scan.ts";
import { readStatCache, statCachePath, writeStatCache } from "../files/stat-cache.ts";
import { readSettingsIn } from "../git/config.ts";
import { cryptFiles } from "../git/crypt.ts";
import { borrowedParts, GitDirectories, lfsObjects } from "../git/directories.ts";
import { linkedRepository, withoutRepository } from "../git/git.ts";
import { agentHome, type UserGit } from "../git/home.ts";
import { newMatcher } from "../git/ignore-rules.ts";
import { describeOuterRepository, saveOuterRepository } from "../git/outer-repository.ts";
import { filesWithCredentials } from "../git/redact.ts";
import type { Variables } from "../settings/credentials.ts";
import type { Store } from "../store.ts";
import { roomCheck } from "./room.ts";
import { untrackedSecrets } from "./secrets.ts";

export interface ImportOptions {
  directory: string;
  /** Patterns as in `.gitignore`. They replace the default, which leaves out untracked secret files. */
  exclude?: string[];
  /** Where the user is. Outside it the default stays too, since they did not write the patterns for those files. */
  folder?: string;
  /** `DROVER_HOME`, where the stat cache is kept. */
  home: string;
  /** The user's variables, by which git finds its settings. Default: this process's. */
  env?: Variables;
  signal?: AbortSignal;
  onProgress?: (files: number) => void;
}

interface Imported {
  /** A snapshot: `workspace/`, `home/` and, with `gitPath`, `git/`. */
  tree: Hash;
  workspacePath: string;
  /** Where the repository lies, when the workspace's `.git` is a file that leads outside it. */
  gitPath?: string;
  leftOut: LeftOut[];
}

type Exclude = NonNullable<ScanOptions["exclude"]>;

/** Stores the user's directory as the first snapshot of a run. It only reads there. */
export async function importWorkspace(store: Store, options: ImportOptions): Promise<Imported> {
  const workspacePath = resolveWorkspace(options.directory);
  try {
    const batch = store.blobs.batch();
    const user = await userGit(workspacePath, options.env);
    const exclude = workspaceExclusions(store, user, options);
    const workspace = await importRoot(store, user, { ...options, directory: workspacePath, exclude });
    const outer = await describeOuterRepository(workspacePath, user.env);
    if (outer) await saveOuterRepository(store, workspace.entry.hash, outer);
    const named = (name: SnapshotRoot, { entry }: Folder) => ({ ...entry, name });
    const roots: TreeEntry[] = [named("workspace", workspace)];
    let { hasCryptKey } = workspace.directories;

    const linked = workspace.leftOut.some(({ path }) => path === ".git") ? undefined : linkedRepository(workspacePath);
    const gitPath = linked !== undefined && !isWithin(linked, workspacePath) ? linked : undefined;
    if (gitPath !== undefined) {
      const onProgress = (files: number) => options.onProgress?.(workspace.files + files);
      const git = { ...options, directory: gitPath, exclude: worktreesIn(gitPath), onProgress };
      const repository = await importRoot(store, user, git);
      roots.push(named("git", repository));
      hasCryptKey ||= repository.directories.hasCryptKey;
    }
    const nested = hasCryptKey ? workspace.directories.nested : [];
    const crypt = await cryptFiles(store.trees, { user, tree: workspace.entry.hash, nested });
    roots.push(await agentHome(store, batch, user, crypt));

    const tree = await store.trees.write(batch, roots);
    await batch.flush();
    return { tree, workspacePath, ...(gitPath !== undefined && { gitPath }), leftOut: workspace.leftOut };
  } catch (error) {
    if (errorCode(error) === "ENAMETOOLONG") {
      throw new UsageError(`A path is too long to open. Shorten or exclude it. ${errorMessage(error)}`);
    }
    if (!isDiskFull(error)) throw error;
    throw new UsageError(
      `The store's disk filled up while importing ${workspacePath}. Free some space, or list large folders under ` +
        "`exclude` in the task file. Your files are unchanged.",
      { cause: error },
    );
  }
}

export function resolveWorkspace(directory: string): string {
  const notUtf8 = () => new UsageError(`The path of the workspace ${directory} is not UTF-8. Rename the folder.`);
  let real: Buffer;
  try {
    real = realpathSync.native(directory, "buffer");
    if (statSync(real).isDirectory()) accessSync(real, constants.R_OK | constants.X_OK);
  } catch (error) {
    // Node has already replaced such bytes in arguments and in the working directory.
    if (directory.includes("\uFFFD")) throw notUtf8();
    const problem = errorCode(error) === "EACCES" ? "cannot be read" : "does not exist";
    throw new UsageError(`The workspace ${directory} ${problem}. Name your project's folder with --workspace.`);
  }
  if (!isUtf8(real)) throw notUtf8();
  const path = real.toString();
  if (!statSync(path).isDirectory()) {
    throw new UsageError(`The workspace ${directory} is a file. Name the folder that holds it with --workspace.`);
  }
  if (path === "/" || isWithin(realPath(homedir()), path)) {
    const what = path === "/" ? "the whole file system" : "your whole home directory";
    throw new UsageError(
      `The workspace ${path} would show the agent ${what}. Name your project's folder with --workspace.`,
    );
  }
  return path;
}

async function userGit(workspace: string, given: Variables = process.env): Promise<UserGit> {
  const env = withoutRepository(given);
  return { workspace, env, home: env.HOME ?? homedir(), settings: await readSettingsIn(workspace, env) };
}

function workspaceExclusions(store: Store, { workspace, settings }: UserGit, options: ImportOptions): Exclude {
  const ownPlaces = [options.home, store.blobs.directory].map(realPath);
  if (ownPlaces.includes(workspace)) {
    throw new UsageError(
      `The workspace ${workspace} is where Drover keeps its data. Set DROVER_HOME to another place.`,
    );
  }
  const own = ownPlaces.map((place) => toBytePath(relative(workspace, place)));
  const isSecret = untrackedSecrets(workspace, filesWithCredentials(settings).map(realPath));
  const patterns = options.exclude && newMatcher().add(options.exclude.map(toBytePath));
  const ownFolder = options.folder === undefined ? "" : `${toBytePath(options.folder)}/`;
  return (path, _name, isDirectory) => {
    if (isDirectory && own.includes(path)) return true;
    // A pattern such as `logs` is not meant to break the repository.
    if (path.startsWith(".git/") || path.includes("/.git/")) return false;
    const { ignored = false, unignored = false } = patterns?.test(isDirectory ? `${path}/` : path) ?? {};
    const isDecided = patterns !== undefined && (unignored || path.startsWith(ownFolder));
    return ignored || (!isDecided && !isDirectory && isSecret(path));
  };
}

/** A bare repository often holds its worktrees, each with secret files of its own. */
function worktreesIn(repository: string): Exclude {
  const root = toBytePath(repository);
  return (path, _name, isDirectory) => isDirectory && existsSync(pathBytes(`${root}/${path}/.git`));
}

type FolderOptions = Omit<ImportOptions, "exclude"> & Pick<ScanOptions, "exclude" | "substitute">;
type Folder = Scan & { entry: DirectoryEntry };

/** A folder whose repositories work in a sandbox, and hold no credential. */
async function importRoot(
  store: Store,
  user: UserGit,
  options: FolderOptions,
): Promise<Folder & { directories: GitDirectories }> {
  const { directory: root, home, signal } = options;
  const directories = new GitDirectories(root, user);
  const scan = await importFolder(store, { ...options, substitute: directories.substitute.bind(directories) });
  const batch = store.blobs.batch();
  const folder = async (directory: string, isWanted: (path: BytePath) => boolean) =>
    (await importFolder(store, { directory, home, signal, exclude: (path) => !isWanted(path) })).entry;
  const edits = await borrowedParts(root, directories, { batch, folder });
  const gitDirectory = linkedRepository(user.workspace) ?? join(user.workspace, ".git");
  const path = toBytePath(relative(root, gitDirectory));
  const objects = directories.own.has(path) && (await lfsObjects(user, gitDirectory, { batch, folder }));
  if (objects) edits.push([joinPath(path, "lfs/objects"), objects]);
  if (edits.length === 0) return { ...scan, directories };
  const hash = await store.trees.edit(batch, scan.tree, edits);
  await batch.flush();
  return { ...scan, directories, entry: { ...scan.entry, hash } };
}

async function importFolder(store: Store, options: FolderOptions): Promise<Folder> {
  const { directory, home } = options;
  const cachePath = statCachePath({ home, storeId: store.id, directory });
  const cached = await readStatCache(cachePath);
  const batch = store.blobs.batch();
  // The store may have been collected or restored from a backup since. A tree that it still has, it has whole.
  const top = cached.get("")?.tree;
  const memo = top !== undefined && (await batch.relyOn(top)) ? cached : undefined;
  batch.beforeWrite = roomCheck(store, { ...options, memo });

  const { mode, mtimeMs } = statSync(directory);
  const scan = await scanDirectory({ ...options, trees: store.trees, batch, memo });
  await batch.flush();
  if ([...scan.memo].some(([path, { stamps }]) => memo?.get(path)?.stamps !== stamps)) {
    await writeStatCache(cachePath, scan.memo);
  }
  const mtimeMicros = Math.floor(mtimeMs * 1000);
  return { ...scan, entry: { type: "directory", name: "", mode: mode & 0o7777, mtimeMicros, hash: scan.tree } };
}

function realPath(path: string): string {
  return existsSync(path) ? realpathSync.native(path) : resolve(path);
}
