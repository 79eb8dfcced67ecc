import {
  copyFileSync,
  existsSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  renameSync,
  statSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { homedir } from "node:os";
import { join, posix, resolve } from "node:path";
import { RefusedError, UsageError } from "../../core/errors.ts";
import { oneLine } from "../../core/text.ts";
import { type BytePath, displayPath, pathBytes, toBytePath } from "../../core/tree.ts";
import type { Variables } from "../settings/credentials.ts";
import { hostSettings } from "./allow-list.ts";
import { lastOf, readSettingsIn, type Setting, settingPath, splitKey } from "./config.ts";
import { askGit } from "./git.ts";
import { anchored } from "./ignore-rules.ts";
import { pointedIn } from "./stored-repository.ts";

/** How a folder differs from a commit. Paths start at the folder. */
export interface Differences {
  /** The commit has these in another form, or the folder lacks them. */
  restored: BytePath[];
  /** The commit lacks these. What it ignores, and what is installed, is not among them. */
  added: BytePath[];
}

interface CheckoutRequest {
  /** A repository's work tree, or a folder in one. */
  directory: string;
  commit: string;
  /** Gets the commit's form of each `restored` path. */
  into: string;
  /** An empty folder, on the same file system as `into`. */
  scratch: string;
  env: Variables;
  signal?: AbortSignal;
}

interface IndexEntry {
  isSubmodule: boolean;
  id: string;
  isUnmerged: boolean;
  /** A sparse checkout leaves it out. */
  isSkipped: boolean;
}

/** These are never part of a change, unless git tracks them. */
const INSTALLED = ["node_modules", "__pycache__/"];
/** An untracked folder that holds one of these is an environment or a tool's cache. */
const INSTALLED_MARKER = /^(.+)\/(?:pyvenv\.cfg|CACHEDIR\.TAG)$/s;
const MAX_POINTER_BYTES = 200;

/**
 * Finds what has changed since a commit, and writes the commit's side of it as a checkout would. Git works on a copy of
 * the index, so the repository is only read, and runs no filter that could be the project's code.
 */
export async function checkOutBase(request: CheckoutRequest): Promise<Differences> {
  const repository = await Repository.open(request);
  const [current, base] = await Promise.all([repository.index(), repository.readBase()]);
  const unmerged = [...current].find(([, { isUnmerged }]) => isUnmerged)?.[0];
  if (unmerged !== undefined) {
    throw new RefusedError(
      `${displayPath(unmerged)} has a conflict that is not resolved. Resolve each one and \`git add\` it, then check again.`,
    );
  }
  if (base.size === 0 && repository.prefix !== "")
    throw new UsageError(`The base has no file in ${request.directory}, so there is nothing to compare it with.`);

  const [changed, untracked] = await Promise.all([
    repository.changedPaths(),
    repository.untrackedPaths([...base.keys()]),
  ]);
  const exists = (path: BytePath) => lstatAt(`${toBytePath(request.directory)}/${path}`) !== undefined;
  const restored = changed.filter(
    (path) => !base.get(path)?.isSubmodule && !(current.get(path)?.isSkipped && !exists(path)),
  );
  const staged = [...current.keys()].filter((path) => !base.has(path) && exists(path));
  const differences = { restored, added: [...new Set([...staged, ...untracked])] };
  await repository.write(restored);

  for (const [path, { id }] of [...base].filter(([, { isSubmodule }]) => isSubmodule)) {
    const inner = await submoduleDifferences(repository, { ...request, commit: id }, displayPath(path));
    for (const side of ["restored", "added"] as const)
      differences[side] = differences[side].concat(inner[side].map((each) => `${path}/${each}`));
  }
  return differences;
}

async function submoduleDifferences(outer: Repository, request: CheckoutRequest, path: string): Promise<Differences> {
  const directory = join(request.directory, path);
  if (lstatAt(toBytePath(directory))?.isDirectory() && existsSync(join(directory, ".git"))) {
    const scratch = mkdtempSync(join(request.scratch, "submodule-"));
    return checkOutBase({ ...request, directory, into: join(request.into, path), scratch });
  }
  // One that was never fetched is empty on both sides.
  const wasFetched = existsSync(join(outer.gitDirectory, "modules", displayPath(outer.prefix), path));
  if (!wasFetched || (await outer.index()).get(toBytePath(path))?.isSubmodule) return { restored: [], added: [] };
  throw new RefusedError(
    `The change removes the submodule ${path}, so the base's files cannot be put together. Name a --base from after its removal.`,
  );
}

function lstatAt(path: BytePath) {
  try {
    return lstatSync(pathBytes(path));
  } catch {
    return undefined; // Also where a file has taken the place of a folder above it.
  }
}

class Repository {
  /** The copy of the index, which comes to hold the base. */
  readonly #baseIndex: string;
  readonly #env: Variables;

  private constructor(
    private readonly request: CheckoutRequest,
    private readonly settings: Setting[],
    readonly gitDirectory: string,
    private readonly commonDirectory: string,
    /** The folder's path in the repository, with a final slash unless it is empty. */
    readonly prefix: BytePath,
  ) {
    this.#baseIndex = join(request.scratch, "index");
    this.#env = withSettings(request.env, [
      ...withoutFilters(settings),
      { key: "core.sparsecheckout", value: "false" },
      { key: "core.untrackedcache", value: "false" },
    ]);
  }

  static async open(request: CheckoutRequest): Promise<Repository> {
    const { directory, env } = request;
    const [settings, places] = await Promise.all([
      readSettingsIn(directory, env),
      askGit(directory, ["rev-parse", "--absolute-git-dir", "--git-common-dir", "--show-prefix"], { env }),
    ]);
    const [own = "", common = "", prefix = ""] = places.output.split("\n");
    return new Repository(request, settings, displayPath(own), resolve(directory, displayPath(common)), prefix);
  }

  async index(env: Variables = {}): Promise<Map<BytePath, IndexEntry>> {
    const listing = await this.#git(["ls-files", "-z", "-t", "--stage"], { env });
    const entries = new Map<BytePath, IndexEntry>();
    for (const [, tag, mode, id = "", stage, path = ""] of listing.matchAll(/(\S) (\d+) (\w+) (\d)\t([^\0]+)\0/g))
      entries.set(path, { id, isSubmodule: mode === "160000", isUnmerged: stage !== "0", isSkipped: tag === "S" });
    return entries;
  }

  /** Entries that the base shares with the user's index keep their stat data, so those files need not be read. */
  async readBase(): Promise<Map<BytePath, IndexEntry>> {
    const own = join(this.gitDirectory, "index");
    if (existsSync(own)) {
      // Git distrusts the stat data of a file that is no older than the index.
      const seconds = Math.floor(statSync(own).mtimeMs / 1000);
      copyFileSync(own, this.#baseIndex);
      utimesSync(this.#baseIndex, seconds, seconds);
    }
    await this.#onBase(["read-tree", "--reset", "-i", "--no-recurse-submodules", this.request.commit]);
    return this.index({ GIT_INDEX_FILE: this.#baseIndex });
  }

  async changedPaths(): Promise<BytePath[]> {
    await this.#onBase(["update-index", "-q", "--ignore-submodules", "--refresh"]);
    return fieldsOf(await this.#onBase(["diff-files", "-z", "--name-only", "--relative", "--ignore-submodules=all"]));
  }

  /** By the base's ignore files and the user's own, so that a change cannot hide a file from the gate. */
  async untrackedPaths(tracked: BytePath[]): Promise<BytePath[]> {
    const files = fieldsOf(await this.#onBase(["ls-files", "-z", "--full-name", "--", ":(top,glob)**/.gitignore"]));
    const top = await this.#checkOut(files, "ignore-files");
    const patterns = files
      .sort((a, b) => a.length - b.length)
      .filter((file) => lstatAt(`${top}/${file}`)?.isFile())
      .flatMap((file) =>
        anchored(file.replace(/\.gitignore$/, ""), readFileSync(pathBytes(`${top}/${file}`), "latin1")),
      );
    const rules = join(this.request.scratch, "exclude");
    writeFileSync(rules, [...patterns, ...INSTALLED].join("\n"), "latin1");
    const exclusions = ["--exclude-standard", "--no-exclude-per-directory", `--exclude-from=${rules}`];
    const paths = fieldsOf(await this.#onBase(["ls-files", "-z", "--others", ...exclusions]));
    const installed = paths
      .flatMap((path) => INSTALLED_MARKER.exec(path)?.[1] ?? this.#selfIgnoring(path) ?? [])
      .filter((folder) => !tracked.some((path) => path.startsWith(`${folder}/`)));
    // A final slash marks a repository of its own.
    return paths.filter((path) => !path.endsWith("/") && !installed.some((folder) => path.startsWith(`${folder}/`)));
  }

  /** Tools such as Husky keep their files in a hidden folder that ignores itself. */
  #selfIgnoring(path: BytePath): BytePath | undefined {
    const [, folder] = /^((?:.*\/)?\.[^/]+(?:\/.+)?)\/\.gitignore$/s.exec(path) ?? [];
    const file = `${toBytePath(this.request.directory)}/${path}`;
    return folder && lstatAt(file)?.isFile() && /^\*$/m.test(readFileSync(pathBytes(file), "latin1"))
      ? folder
      : undefined;
  }

  async write(paths: BytePath[]): Promise<void> {
    const top = await this.#checkOut(
      paths.map((path) => this.prefix + path),
      "files",
    );
    for (const path of paths) {
      const [from, to] = [`${top}/${this.prefix}${path}`, `${toBytePath(this.request.into)}/${path}`];
      mkdirSync(pathBytes(posix.dirname(to)), { recursive: true });
      renameSync(pathBytes(from), pathBytes(to));
      this.#smudgeLfs(path, to);
    }
  }

  /** By hand, since LFS itself would fetch what it lacks, and write that into the repository. */
  #smudgeLfs(path: BytePath, file: BytePath): void {
    const { directory, commit, env } = this.request;
    const own = `${toBytePath(directory)}/${path}`;
    const id = pointerAt(file);
    if (id === undefined || pointerAt(own) !== undefined) return;
    const storage = lastOf(this.settings, "lfs.storage") ?? { key: "", value: "lfs" };
    const objects = join(settingPath(storage, env.HOME ?? homedir(), this.commonDirectory), "objects");
    const object = join(objects, id.slice(0, 2), id.slice(2, 4), id);
    if (existsSync(object)) return writeFileSync(pathBytes(file), readFileSync(object));
    if (!existsSync(objects) || lstatAt(own) === undefined) return;
    throw new RefusedError(
      `The base's content of ${displayPath(path)} has not been fetched. Run \`git lfs fetch origin ${commit}\`, then check again.`,
    );
  }

  /** In a work tree of its own, where git finds no attributes but the base's. `paths` start at the top. */
  async #checkOut(paths: BytePath[], name: string): Promise<BytePath> {
    const top = join(this.request.scratch, name);
    mkdirSync(top);
    if (paths.length === 0) return toBytePath(top);
    const env = { GIT_DIR: this.gitDirectory, GIT_WORK_TREE: top, GIT_INDEX_FILE: this.#baseIndex };
    const options = { directory: top, env: withSettings({ ...this.#env, ...env }, smudges(this.settings)) };
    await this.#git(["checkout-index", "--ignore-skip-worktree-bits", "-z", "--stdin"], { ...options, input: paths });
    return toBytePath(top);
  }

  #onBase(args: string[]): Promise<string> {
    return this.#git(args, { env: { GIT_INDEX_FILE: this.#baseIndex } });
  }

  async #git(args: string[], options: { env: Variables; directory?: string; input?: BytePath[] }): Promise<string> {
    const { directory, commit, signal } = this.request;
    const input = pathBytes(options.input?.map((path) => `${path}\0`).join("") ?? "");
    const env = { ...this.#env, ...options.env };
    const { ok, output, complaint } = await askGit(options.directory ?? directory, args, { env, input, signal });
    if (ok) return output;
    const [, path, filter] = /^fatal: (.*): smudge filter (.*) failed$/m.exec(complaint) ?? [];
    throw new RefusedError(
      filter === undefined
        ? `Git cannot give the files of ${commit.slice(0, 12)} in ${directory}: ${oneLine(complaint, 400)}. If that commit is missing or partial, fetch it.`
        : `The base's ${path} needs git's filter "${filter}", which Drover does not run on your machine, since it may run the change's code. If the file has not changed, \`git status\` lets git know that.`,
    );
  }
}

function fieldsOf(output: string): string[] {
  return output.split("\0").slice(0, -1);
}

function pointerAt(file: BytePath): string | undefined {
  const stats = lstatAt(file);
  const isSmall = stats?.isFile() && stats.size < MAX_POINTER_BYTES;
  return isSmall ? pointedIn(readFileSync(pathBytes(file), "latin1")) : undefined;
}

function filtersIn(settings: Setting[]): string[] {
  return [...new Set(settings.flatMap(({ key }) => (key.startsWith("filter.") && splitKey(key).subsection) || []))];
}

function withoutFilters(settings: Setting[]): Setting[] {
  const off = Object.entries({ clean: "", smudge: "", process: "", required: "false" });
  return filtersIn(settings).flatMap((filter) =>
    off.map(([name, value]) => ({ key: `filter.${filter}.${name}`, value })),
  );
}

/** git-crypt may run, LFS leaves its pointer, and any other filter that makes a file's content fails. */
function smudges(settings: Setting[]): Setting[] {
  return filtersIn(settings).flatMap((filter) => {
    const key = `filter.${filter}.smudge`;
    const setting = lastOf(settings, key) ?? lastOf(settings, `filter.${filter}.process`);
    if (!setting?.value || setting.value === "cat" || /\bgit[- ]lfs\b/.test(setting.value)) return [];
    const [known] = hostSettings([setting]);
    return [known ?? { key, value: "false" }, { key: `filter.${filter}.required`, value: "true" }];
  });
}

/** By variables, since `-c` cannot name a filter that has `=` in its name. */
function withSettings(env: Variables, settings: Setting[]): Variables {
  const first = Number(env.GIT_CONFIG_COUNT ?? 0);
  const variables = settings.flatMap(({ key, value }, index) => [
    [`GIT_CONFIG_KEY_${first + index}`, displayPath(key)] as const,
    [`GIT_CONFIG_VALUE_${first + index}`, displayPath(value)] as const,
  ]);
  return { ...env, ...Object.fromEntries(variables), GIT_CONFIG_COUNT: String(first + settings.length) };
}
