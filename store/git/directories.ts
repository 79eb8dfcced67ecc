import { type BigIntStats, existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { type BytePath, displayPath, joinPath, pathBytes, toBytePath, type TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { attributesOf, readRegularFile } from "../files/leaf.ts";
import { sandboxSettings } from "./allow-list.ts";
import { formatConfig, lastOf, readConfigFile, type Setting, settingPath } from "./config.ts";
import { askGit, isGitDirectory, linkedRepository, namedGitDirectory } from "./git.ts";
import type { UserGit } from "./home.ts";
import { redactReftable, redactUrls } from "./redact.ts";

/** Where git, and the tools around it, write down URLs. The indexes are large, and hold none. */
const MAY_NAME_URLS = /^(?!index$|sharedindex\.|packed-refs$)[^/]+$|^(logs|remotes|branches|hooks|lfs\/logs)\//;
/** A backup or an included file. Names in capitals are messages, which may well begin with a bracket. */
const LOOKS_LIKE_CONFIG = /^(?![A-Z_]+\0)[^/\0]+\0(\xEF\xBB\xBF)?(\s|[#;].*\n)*\[[\w.-]+( ".*")?\]/;
/** What `git-new-workdir` and `repo` share between repositories by links. */
const SHARED_BY_LINK = /^(objects|refs|packed-refs|shallow|info|lfs|logs)$/;
const MAX_TEXT_BYTES = 256n * 1024n ** 2n;

/** No other name is taken from a folder that `alternates` names, which could be any. */
const OBJECT_FILES =
  /^([\da-f]{2}(\/[\da-f]+)?|pack(\/(pack|loose|multi-pack-index)[\w./-]*)?|info(\/commit-graph.*)?)$/;

/**
 * Watches the scan of one folder for git directories, and gives their files as a sandbox should have them: with no
 * credential, and with pointers that hold wherever the copy is.
 */
export class GitDirectories {
  /**
   * Those that git made for the user, by their paths in the folder. Any other may have come with a clone, as ordinary
   * files, and is not trusted to name more of the user's.
   */
  readonly own = new Set<BytePath>();
  /** Links to folders of another repository, by their paths, with where they lead. */
  readonly shared = new Map<BytePath, string>();
  /** The folders below the top that have a `.git`. */
  readonly nested: BytePath[] = [];
  hasCryptKey = false;
  /** For each folder in a git directory, the nearest one. */
  readonly #around = new Map<BytePath, BytePath>();
  readonly #linked: string | undefined;

  constructor(
    private readonly root: string,
    private readonly user: UserGit,
  ) {
    this.#linked = linkedRepository(user.workspace);
    this.#enter("", undefined);
  }

  /** For `ScanOptions`. */
  substitute(batch: BlobBatch, path: BytePath, stats: BigIntStats): Promise<TreeEntry | undefined> | undefined {
    const slash = path.lastIndexOf("/");
    const [name, gitDirectory] = [path.slice(slash + 1), this.#around.get(path.slice(0, Math.max(slash, 0)))];
    if (name === ".git" && slash > 0) this.nested.push(path.slice(0, slash));
    if (stats.isDirectory()) {
      this.#enter(path, gitDirectory);
      return undefined;
    }
    const content =
      name === ".git" ? this.#pointer(path) : gitDirectory !== undefined && this.#file(gitDirectory, path, stats);
    if (!content) return undefined;
    return Promise.resolve(content).then(async (bytes) => {
      if (bytes === undefined) return undefined;
      const attributes = { ...attributesOf(name, stats), ...(stats.isSymbolicLink() && { mode: 0o644 }) };
      return { type: "file", ...attributes, ...(await batch.putFile(bytes)) };
    });
  }

  #enter(path: BytePath, around: BytePath | undefined): void {
    const isNew = basename(path) === ".git" || isGitDirectory(`${toBytePath(this.root)}/${path}`);
    const isOwn = () => path.split("/").includes(".git") || (this.#linked && isWithin(this.#host(path), this.#linked));
    if (isNew && isOwn()) this.own.add(path);
    const gitDirectory = isNew ? path : around;
    if (gitDirectory !== undefined) this.#around.set(path, gitDirectory);
  }

  #host(path: BytePath): string {
    return join(this.root, displayPath(path));
  }

  /** A `.git` file in place of one, or of a link, that leads through links or climbs out of the folder. */
  #pointer(path: BytePath): Buffer | undefined {
    const target = namedGitDirectory(dirname(this.#host(path)));
    const isInside = target !== undefined && isWithin(target, this.root);
    if (target === undefined || (isInside && path !== ".git")) return undefined;
    return Buffer.from(`gitdir: ${isInside ? relative(this.root, target) || "." : target}\n`);
  }

  #file(gitDirectory: BytePath, path: BytePath, stats: BigIntStats): Promise<Buffer | undefined> | Buffer | undefined {
    const inner = gitDirectory === "" ? path : path.slice(gitDirectory.length + 1);
    const isConfig = /^config(\.worktree)?$/.test(inner);
    if (stats.isSymbolicLink() && this.own.has(gitDirectory))
      return isConfig ? this.#config(gitDirectory, path) : this.#follow(path, inner);
    const isTable = /^reftable\/.*\.(ref|log)$/.test(inner);
    const isCryptKey = inner.startsWith("git-crypt/keys/");
    this.hasCryptKey ||= isCryptKey;
    if (!stats.isFile() || stats.size > MAX_TEXT_BYTES || !(isTable || isCryptKey || MAY_NAME_URLS.test(inner)))
      return undefined;
    const content = readRegularFile(pathBytes(`${toBytePath(this.root)}/${path}`));
    const text = content.toString("latin1");
    const unlessTracked = async (cleaning: Promise<Buffer> | Buffer) => {
      const clean = await cleaning;
      return clean.equals(content) || (await this.#isTracked(gitDirectory)) ? undefined : clean;
    };
    if (isConfig || LOOKS_LIKE_CONFIG.test(`${inner}\0${text}`)) return unlessTracked(this.#config(gitDirectory, path));
    if (isCryptKey || (/PRIVATE KEY-----|^.GITCRYPTKEY/.test(text) && !inner.includes("/")))
      return unlessTracked(Buffer.alloc(0));
    if (isTable) return unlessTracked(redactReftable(content));
    return text.includes("://") && !text.includes("\0") ? unlessTracked(pathBytes(redactUrls(text))) : undefined;
  }

  async #config(gitDirectory: BytePath, path: BytePath): Promise<Buffer> {
    const directory = this.#host(gitDirectory);
    const settings = await readConfigFile(directory, this.#host(path), this.user.env);
    const anchored = ({ key, value }: Setting): Setting => {
      const workTree = key === "core.worktree" ? resolve(directory, displayPath(value)) : directory;
      return { key, value: isWithin(workTree, this.root) ? value : toBytePath(workTree) };
    };
    return formatConfig(sandboxSettings(settings, this.user.home).map(anchored));
  }

  /** Only to the same part of another repository, since a link could lead to any file of the user's. */
  #follow(path: BytePath, inner: BytePath): Buffer | undefined {
    if (!SHARED_BY_LINK.test(inner) || !existsSync(this.#host(path))) return undefined;
    const target = realpathSync.native(this.#host(path));
    const isPart = basename(target) === inner && isGitDirectory(toBytePath(dirname(target)));
    if (!isPart || isWithin(target, this.root)) return undefined;
    if (statSync(target).isFile()) return readFileSync(target);
    return void this.shared.set(path, target);
  }

  /** A repository that the project tracks is a test's fixture, and in the history whatever is done here. */
  async #isTracked(gitDirectory: BytePath): Promise<boolean> {
    if (this.own.has(gitDirectory)) return false;
    const head = join(this.#host(gitDirectory), "HEAD");
    const around = gitDirectory === "" ? this.root : dirname(dirname(head));
    return (await askGit(around, ["ls-files", "--error-unmatch", "--", `:(literal)${head}`], this.user)).ok;
  }
}

type Edit = [BytePath, TreeEntry];

interface Import {
  batch: BlobBatch;
  /** Stores what is wanted of a folder of the host's. */
  folder: (directory: string, isWanted: (path: BytePath) => boolean) => Promise<TreeEntry>;
}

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
    const file = { name: "", mode: 0o644, mtimeMicros: 0, ...(await into.batch.putFile(list)) };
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
