import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Hash } from "../../core/json.ts";
import { type BytePath, displayPath, joinPath, pathBytes } from "../../core/tree.ts";
import { sha256 } from "../blobs/hash.ts";
import type { Trees } from "../blobs/trees.ts";
import { CRYPT_STAND_IN, cryptArguments } from "./allow-list.ts";
import { readSettingsIn, type Setting, splitKey } from "./config.ts";
import { askGit, askGitCrypt } from "./git.ts";
import type { HomeFile, UserGit } from "./home.ts";

// git-crypt's key opens every version of every secret, those that the task excludes and those yet to be written. So a
// run does not get it. Its filter is crypt.sh, which knows both forms of only the files that were imported.

const FILES_AT_ONCE = 8;

interface Imported {
  user: UserGit;
  /** The workspace's tree. */
  tree: Hash;
  /** The folders in it, but for its top, whose own repositories may use git-crypt. */
  nested: BytePath[];
}

/** The stand-in and its table, for the agent's home. Empty if no repository uses git-crypt. */
export async function cryptFiles(trees: Trees, { user, tree, nested }: Imported): Promise<HomeFile[]> {
  const files: HomeFile[] = [];
  let isUsed = false;
  for (const folder of ["", ...nested]) {
    const directory = join(user.workspace, displayPath(folder));
    const settings = folder === "" ? user.settings : await readSettingsIn(directory, user.env);
    for (const { name, args } of cryptFilters(settings)) {
      isUsed = true;
      const listing = await askGit(directory, ["ls-files", "-z", "--", `:(attr:filter=${displayPath(name)})`], user);
      const paths: BytePath[] = [];
      for (const path of listing.output.split("\0").slice(0, -1))
        if ((await trees.lookup(tree, joinPath(folder, path)))?.type === "file") paths.push(path);
      const table = join(CRYPT_STAND_IN, "..", args[1] ?? "default");
      const decrypt = async (stored: Buffer): Promise<HomeFile[]> => {
        const { ok, output } = await askGitCrypt(directory, args, { env: user.env, input: stored });
        const plain = pathBytes(output);
        const smudged = { path: `${table}/smudge/${sha256(stored)}`, content: plain };
        return ok ? [smudged, { path: `${table}/clean/${sha256(plain)}`, content: stored }] : [];
      };
      const versions = await currentVersions(directory, paths, user);
      while (versions.length > 0)
        files.push(...(await Promise.all(versions.splice(0, FILES_AT_ONCE).map(decrypt))).flat());
    }
  }
  if (!isUsed) return [];
  return [...files, { path: CRYPT_STAND_IN, content: readFileSync(new URL("crypt.sh", import.meta.url)), mode: 0o755 }];
}

function cryptFilters(settings: Setting[]): { name: BytePath; args: string[] }[] {
  return settings.flatMap(({ key, value }) => {
    const { section, subsection, name } = splitKey(key);
    const args = section === "filter" && name === "smudge" && cryptArguments(value);
    return args && subsection ? { name: subsection, args } : [];
  });
}

/** What HEAD and the index hold at these paths. */
async function currentVersions(directory: string, paths: BytePath[], { env }: UserGit): Promise<Buffer[]> {
  const names = paths.flatMap((path) => (path.includes("\n") ? [] : `HEAD:${path}\n:0:${path}\n`));
  const { output } = await askGit(directory, ["cat-file", "--batch"], { env, input: pathBytes(names.join("")) });
  const byId = new Map<string, Buffer>();
  const header = /^(\w+) blob (\d+)\n/gm;
  for (let found; (found = header.exec(output));) {
    const [, id = "", size] = found;
    byId.set(id, pathBytes(output.slice(header.lastIndex, (header.lastIndex += Number(size)))));
  }
  return [...byId.values()];
}
