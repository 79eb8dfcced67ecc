import { readFileSync, realpathSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { EMPTY_TREE } from "../blobs/trees.ts";
import type { Variables } from "../settings/credentials.ts";
import type { Store } from "../store.ts";
import { sandboxSettings } from "./allow-list.ts";
import { formatConfig, lastOf, type Setting, settingPath, type SourcedSetting } from "./config.ts";
import { AGENT_IDENTITY } from "./git.ts";

/** Paths in the agent's home. Git finds all but the system's settings there by itself. */
export const GIT_FILES = {
  global: ".gitconfig",
  system: ".config/git/system",
  ignore: ".config/git/ignore",
  attributes: ".config/git/attributes",
};

/** How git is set up for the user in one workspace. */
export interface UserGit {
  workspace: string;
  home: string;
  env: Variables;
  settings: SourcedSetting[];
}

export interface HomeFile {
  path: string;
  content: Buffer;
  mode?: number;
}

/** A copied tree has new inode numbers and change times, which would make git read every file again. */
const FOR_COPIES: Setting[] = [
  { key: "safe.directory", value: "*" },
  { key: "core.checkstat", value: "minimal" },
  { key: "core.trustctime", value: "false" },
];
/** For the files that Drover makes, so that the same settings make the same tree. */
export const FIXED_TIME_MICROS = Date.UTC(2000, 0) * 1000;

/** A home that holds clean copies of the user's git settings, ignore rules and attributes, and any `more` files. */
export async function agentHome(
  { trees }: Store,
  batch: BlobBatch,
  user: UserGit,
  more: HomeFile[] = [],
): Promise<TreeEntry> {
  const clean = (...scopes: string[]) =>
    sandboxSettings(
      user.settings.filter(({ scope }) => scopes.includes(scope)),
      user.home,
    ).map(withoutHostHooks);
  // Apple's git has a file of its own before the system's, whose scope is "unknown".
  const [system, global] = [clean("unknown", "system"), clean("global", "command")];
  const contents = {
    [GIT_FILES.system]: formatConfig(system),
    [GIT_FILES.global]: formatConfig([...global, ...identity([...system, ...global], user.env), ...FOR_COPIES]),
    [GIT_FILES.ignore]: patternFile(user, "core.excludesfile", "ignore"),
    [GIT_FILES.attributes]: patternFile(user, "core.attributesfile", "attributes"),
  };
  const files: [string, TreeEntry][] = [];
  const common = { name: "home", mtimeMicros: FIXED_TIME_MICROS };
  const own = Object.entries(contents).flatMap(([path, content]): HomeFile | [] =>
    content.length > 0 ? { path, content } : [],
  );
  for (const { path, content, mode = 0o644 } of [...own, ...more]) {
    files.push([path, { type: "file", ...common, mode, ...(await batch.putFile(content)) }]);
  }
  return { type: "directory", ...common, mode: 0o700, hash: await trees.edit(batch, EMPTY_TREE, files) };
}

/** The user's own hooks cannot be read in a sandbox. The repository's stay off, as they are on the host. */
function withoutHostHooks({ key, value }: Setting): Setting {
  return { key, value: key === "core.hookspath" && value.startsWith("/") ? "/dev/null" : value };
}

/** What the user's variables say, and the agent's own name and address where nothing says any. */
function identity(settings: Setting[], env: Variables): Setting[] {
  const values = {
    "user.name": lastOf(settings, "user.name") ? undefined : AGENT_IDENTITY.name,
    "user.email": lastOf(settings, "user.email") ? undefined : env.EMAIL || AGENT_IDENTITY.email,
    "author.name": env.GIT_AUTHOR_NAME,
    "author.email": env.GIT_AUTHOR_EMAIL,
    "committer.name": env.GIT_COMMITTER_NAME,
    "committer.email": env.GIT_COMMITTER_EMAIL,
  };
  return Object.entries(values).flatMap(([key, value]) => (value ? { key, value: toBytePath(value) } : []));
}

function patternFile(user: UserGit, key: string, name: string): Buffer {
  const setting = lastOf(user.settings, key);
  const usual = join(user.env.XDG_CONFIG_HOME || join(user.home, ".config"), "git", name);
  try {
    const path = realpathSync.native(setting ? settingPath(setting, user.home, user.workspace) : usual);
    // A repository that came in an archive brings its own settings, and must not pick just any file of the user's.
    const isTrusted = setting?.scope !== "local" && setting?.scope !== "worktree";
    const isPlausible = /ignore|exclude|attributes/i.test(basename(path)) || isWithin(path, user.workspace);
    return (isTrusted || isPlausible) && statSync(path).isFile() ? readFileSync(path) : Buffer.alloc(0);
  } catch {
    return Buffer.alloc(0); // Git too does without a file that it cannot read.
  }
}
