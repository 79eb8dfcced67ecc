import { isUtf8 } from "node:buffer";
import { accessSync, constants, existsSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { relative, resolve } from "node:path";
import ignore from "ignore";
import { errorCode, errorMessage, UsageError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { isWithin } from "../../core/paths.ts";
import { pathBytes, type SnapshotRoot, toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blob-batch.ts";
import type { Store } from "../store.ts";
import { isDiskFull } from "./disk.ts";
import { AGENT_IDENTITY, linkedRepository } from "./git.ts";
import { describeOuterRepository, saveOuterRepository } from "./outer-repository.ts";
import { type LeftOut, type Scan, scanDirectory, type ScanOptions } from "./scan.ts";
import { untrackedSecrets } from "./secrets.ts";
import { readStatCache, statCachePath, writeStatCache } from "./stat-cache.ts";

export interface ImportOptions {
  directory: string;
  /** Patterns as in `.gitignore`. They replace the default, which leaves out untracked secret files. */
  exclude?: string[];
  /** `DROVER_HOME`, where the stat cache is kept. */
  home: string;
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

/** A copied tree has new inode numbers and change times, which would make git read every file again. */
const AGENT_GITCONFIG = `[user]
\tname = ${AGENT_IDENTITY.name}
\temail = ${AGENT_IDENTITY.email}
[safe]
\tdirectory = *
[core]
\tcheckStat = minimal
\ttrustctime = false
`;
const FIXED_TIME_MICROS = Date.UTC(2000, 0) * 1000;

/** Stores the user's directory as the first snapshot of a run. It only reads there. */
export async function importWorkspace(store: Store, options: ImportOptions): Promise<Imported> {
  const workspacePath = resolveWorkspace(options.directory);
  try {
    const batch = store.blobs.batch();
    const exclude = workspaceExclusions(store, workspacePath, options);
    const workspace = await importRoot(store, "workspace", { ...options, directory: workspacePath, exclude });
    const outer = await describeOuterRepository(workspacePath);
    if (outer) await saveOuterRepository(store, workspace.tree, outer);
    const roots = [workspace.entry, await agentHome(store, batch)];

    const linked = workspace.leftOut.some(({ path }) => path === ".git") ? undefined : linkedRepository(workspacePath);
    const gitPath = linked !== undefined && !isWithin(linked, workspacePath) ? linked : undefined;
    if (gitPath !== undefined) {
      const onProgress = (files: number) => options.onProgress?.(workspace.files + files);
      const git = { ...options, directory: gitPath, exclude: worktreesIn(gitPath), onProgress };
      roots.push((await importRoot(store, "git", git)).entry);
    }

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

function workspaceExclusions(store: Store, workspace: string, options: ImportOptions): Exclude {
  const ownPlaces = [options.home, store.blobs.directory].map(realPath);
  if (ownPlaces.includes(workspace)) {
    throw new UsageError(
      `The workspace ${workspace} is where Drover keeps its data. Set DROVER_HOME to another place.`,
    );
  }
  const own = ownPlaces.map((place) => toBytePath(relative(workspace, place)));
  const isSecret = untrackedSecrets(workspace);
  const patterns =
    options.exclude && ignore({ ignorecase: false, allowRelativePaths: true }).add(options.exclude.map(toBytePath));
  return (path, _name, isDirectory) => {
    if (isDirectory && own.includes(path)) return true;
    // A pattern such as `logs` is not meant to break the repository.
    if (path.startsWith(".git/") || path.includes("/.git/")) return false;
    return patterns ? patterns.ignores(isDirectory ? `${path}/` : path) : !isDirectory && isSecret(path);
  };
}

/** A bare repository often holds its worktrees, each with secret files of its own. */
function worktreesIn(repository: string): Exclude {
  const root = toBytePath(repository);
  return (path, _name, isDirectory) => isDirectory && existsSync(pathBytes(`${root}/${path}/.git`));
}

async function importRoot(
  store: Store,
  name: SnapshotRoot,
  options: Omit<ImportOptions, "exclude"> & { exclude: Exclude },
): Promise<Scan & { entry: TreeEntry }> {
  const { directory, home } = options;
  const cachePath = statCachePath({ home, storeId: store.id, directory });
  const cached = await readStatCache(cachePath);
  const batch = store.blobs.batch();
  // The store may have been collected or restored from a backup since. A tree that it still has, it has whole.
  const top = cached.get("")?.tree;
  const memo = top !== undefined && (await batch.relyOn(top)) ? cached : undefined;

  const { mode, mtimeMs } = statSync(directory);
  const scan = await scanDirectory({ ...options, trees: store.trees, batch, memo });
  await batch.flush();
  if ([...scan.memo].some(([path, { stamps }]) => memo?.get(path)?.stamps !== stamps)) {
    await writeStatCache(cachePath, scan.memo);
  }
  const mtimeMicros = Math.floor(mtimeMs * 1000);
  return { ...scan, entry: { type: "directory", name, mode: mode & 0o7777, mtimeMicros, hash: scan.tree } };
}

async function agentHome(store: Store, batch: BlobBatch): Promise<TreeEntry> {
  const content = Buffer.from(AGENT_GITCONFIG);
  const file = { name: ".gitconfig", hash: await batch.put(content), size: content.length };
  const hash = await store.trees.write(batch, [{ type: "file", ...file, mode: 0o644, mtimeMicros: FIXED_TIME_MICROS }]);
  return { type: "directory", name: "home", mode: 0o700, mtimeMicros: FIXED_TIME_MICROS, hash };
}

function realPath(path: string): string {
  return existsSync(path) ? realpathSync.native(path) : resolve(path);
}
