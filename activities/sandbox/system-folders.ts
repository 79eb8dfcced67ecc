import { execa } from "execa";
import { RefusedError } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import { resolveLinks, statsOf } from "./paths.ts";

/** Readable in every sandbox, where they exist. */
export const SYSTEM_FOLDERS = [
  "/usr",
  "/bin",
  "/sbin",
  "/lib",
  "/lib32",
  "/lib64",
  "/etc",
  "/opt",
  "/nix/store",
  "/sys/devices/system/cpu",
];

const searches = new Map<string, Promise<string[]>>();

/** The folders that these paths lead to, without those that lie inside another. */
export function realFolders(paths: string[]): string[] {
  const existing = paths.map(resolveLinks).filter(({ stats }) => stats?.isDirectory() === true);
  const folders = [...new Set(existing.map(({ path }) => path))];
  return folders.filter((folder) => !folders.some((other) => other !== folder && isWithin(folder, other)));
}

/**
 * A command of a root worker owns root's files. The launcher takes that ownership away where the kernel lets it;
 * in the other system folders, what is not for everyone to read has to be found and hidden.
 */
export function findRootOnlyPaths(remappedFolders: string[]): Promise<string[]> {
  // The search reads all of /usr, and a worker starts a launcher for its probe and then another.
  const key = remappedFolders.join("\0");
  const search = searches.get(key) ?? searchForRootOnlyPaths(remappedFolders);
  searches.set(key, search);
  search.catch(() => searches.delete(key));
  return search;
}

async function searchForRootOnlyPaths(remappedFolders: string[]): Promise<string[]> {
  const folders = realFolders(SYSTEM_FOLDERS)
    .filter((path) => !remappedFolders.includes(path))
    // The root of a user namespace does not own the host's folders.
    .filter((path) => statsOf(path)?.uid === 0);
  if (process.geteuid?.() !== 0 || folders.length === 0) return [];
  const isPrivate = ["(", "-type", "d", "!", "-perm", "-005", "-o", "!", "-perm", "-004", ")"];
  const result = await execa("find", [...folders, ...isPrivate, "-prune", "-print0"], { reject: false });
  // Exit code 1 is for a file that vanished, or a folder that no command could read either.
  if (result.exitCode !== 0 && result.exitCode !== 1) {
    throw new RefusedError(
      `Cannot list the files that only root may read, to hide them: ${result.shortMessage}\n` +
        "Install `find`, or run Drover as an ordinary user.",
    );
  }
  return result.stdout.split("\0").filter((path) => path !== "");
}
