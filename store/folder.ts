import { existsSync, lstatSync, readdirSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { orUndefined } from "../core/errors.ts";
import type { Hash } from "../core/json.ts";
import { ancestorsOf } from "../core/paths.ts";
import type { Site } from "../core/run/run.ts";
import { type FileEntry, joinPath, pathBytes, toBytePath } from "../core/tree.ts";
import { folderId } from "./disk.ts";
import type { Store } from "./store.ts";

// The user may rename or move a run's folder at any time.

export type FolderIdentity = Pick<Site, "workspacePath" | "workspaceId">;

const SAMPLE_FILES = 30;
/** Another project may well have the same files in these, with the same times. */
const SHARED_FOLDER = /^(\..*|node_modules|venv|vendor)$/;

/** The current directory and those above it, innermost first. Empty if it has been deleted. */
export function enclosingFolders(): string[] {
  const here = orUndefined(() => realpathSync.native(process.cwd()));
  return here === undefined ? [] : [...new Set(["/", ...ancestorsOf(here), here])].reverse();
}

/** The very folder that was imported, if it is where it was, among `candidates`, or beside its old place. */
export function sameFolder({ workspacePath, workspaceId }: FolderIdentity, candidates: string[]): string | undefined {
  if (workspaceId === undefined) return undefined;
  const isSame = (path: string) => folderId(path) === workspaceId;
  return [workspacePath, ...candidates].find(isSame) ?? neighboursOf(workspacePath).find(isSame);
}

function neighboursOf(path: string): string[] {
  return orUndefined(() => readdirSync(dirname(path)))?.map((name) => join(dirname(path), name)) ?? [];
}

/** Where a run's folder is now, or else where it was. `files` is the workspace as it was imported. */
export async function locateFolder(store: Store, identity: FolderIdentity, files: Hash): Promise<string> {
  const { workspacePath } = identity;
  const around = enclosingFolders();
  const same = sameFolder(identity, around);
  // Whoever stands in a new folder at the old path, such as a fresh clone, means that one.
  const isInNewOne = around.includes(workspacePath) && !around.some((folder) => folder === same);
  if (same !== undefined && !isInNewOne) return realpathSync.native(same);
  if (existsSync(workspacePath)) return workspacePath;
  const sample = await sampleOf(store, files);
  return around.find((folder) => holdsMostOf(folder, sample)) ?? workspacePath;
}

type Sampled = FileEntry & { path: string };

/** The files nearest the top. */
async function sampleOf({ trees }: Store, files: Hash): Promise<Sampled[]> {
  const sample: Sampled[] = [];
  const folders = [{ path: "", hash: files }];
  for (const folder of folders) {
    for (const entry of await trees.list(folder.hash)) {
      const path = joinPath(folder.path, entry.name);
      if (entry.type === "directory" && !SHARED_FOLDER.test(entry.name)) folders.push({ path, hash: entry.hash });
      if (entry.type === "file" && sample.push({ ...entry, path }) === SAMPLE_FILES) return sample;
    }
  }
  return sample;
}

/** A move to another disk makes a new folder, but unlike a clone it keeps the files' times. */
function holdsMostOf(folder: string, sample: Sampled[]): boolean {
  const isThere = ({ path, size, mtimeMicros }: Sampled) => {
    const absolute = pathBytes(`${toBytePath(folder)}/${path}`);
    const stats = existsSync(absolute) ? lstatSync(absolute) : undefined;
    return stats?.size === size && Math.floor(stats.mtimeMs / 1000) === Math.floor(mtimeMicros / 1e6);
  };
  return sample.filter(isThere).length > sample.length / 2;
}
