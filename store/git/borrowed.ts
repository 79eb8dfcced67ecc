import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { type BytePath, displayPath, joinPath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { lastOf } from "./config.ts";
import type { GitDirectories } from "./directories.ts";
import { askGit } from "./git.ts";
import { settingPath, type UserGit } from "./home.ts";

type Edit = [BytePath, TreeEntry];

interface Import {
  batch: BlobBatch;
  /** Stores what is wanted of a folder of the host's. */
  folder: (directory: string, isWanted: (path: BytePath) => boolean) => Promise<TreeEntry>;
}

/** No other name is taken from a folder that `alternates` names, which could be any. */
const OBJECT_FILES =
  /^([\da-f]{2}(\/[\da-f]+)?|pack(\/(pack|loose|multi-pack-index)[\w./-]*)?|info(\/commit-graph.*)?)$/;

/** What the git directories in `root` keep in other repositories, as edits that give them copies of their own. */
export async function borrowedParts(root: string, directories: GitDirectories, into: Import): Promise<Edit[]> {
  const edits: Edit[] = [];
  for (const [path, target] of directories.shared) {
    // Logs name URLs, and are not worth cleaning a second repository for.
    edits.push([path, await into.folder(target, (inner) => !path.endsWith("logs") && inner !== "logs")]);
  }
  for (const objects of [...directories.own].map((path) => joinPath(path, "objects"))) {
    const lenders = alternatesOf(join(root, displayPath(objects)));
    if (lenders.every((lender) => isWithin(lender, root))) continue;
    for (const [index, lender] of lenders.entries()) {
      edits.push([`${objects}/info/borrowed/${index}`, await into.folder(lender, (path) => OBJECT_FILES.test(path))]);
    }
    const list = Buffer.from(lenders.map((_, index) => `info/borrowed/${index}\n`).join(""));
    const file = { name: "", mode: 0o644, mtimeMicros: 0, hash: await into.batch.put(list), size: list.length };
    edits.push([`${objects}/info/alternates`, { type: "file", ...file }]);
  }
  return edits;
}

/** The object folders that this one borrows from, and those that they do. */
function alternatesOf(objects: string): string[] {
  const folders = new Set(existsSync(objects) ? [realpathSync.native(objects)] : []);
  for (const folder of folders) {
    const file = join(folder, "info/alternates");
    const named = existsSync(file) ? (readFileSync(file, "utf8").match(/^[^#\r\n].*/gm) ?? []) : [];
    for (const path of named.map((line) => resolve(folder, line))) {
      if (existsSync(join(path, "pack"))) folders.add(realpathSync.native(path));
    }
  }
  return [...folders].slice(1);
}

/** Where `lfs.storage` names another folder, which many projects may share: the objects of this one's files. */
export async function lfsObjects(user: UserGit, gitDirectory: string, into: Import): Promise<TreeEntry | undefined> {
  const storage = lastOf(user.settings, "lfs.storage");
  const directory = storage && join(settingPath(storage, user.home, gitDirectory), "objects");
  if (!directory || !existsSync(directory) || dirname(directory) === join(gitDirectory, "lfs")) return undefined;
  const search = ["grep", "--cached", "--no-color", "-hE", "^oid sha256:", "--", ":(attr:filter=lfs)"];
  const ids = (await askGit(user.workspace, search, user)).output.matchAll(/sha256:((\w\w)(\w\w)\w{60})/g);
  const wanted = new Set([...ids].flatMap(([, id, a, b]) => [`${a}`, `${a}/${b}`, `${a}/${b}/${id}`]));
  return into.folder(directory, (path) => wanted.has(path));
}
