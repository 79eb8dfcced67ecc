import { existsSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Site } from "../../../core/run/run.ts";
import { CANONICAL_HOME } from "../../../core/sandbox/environment.ts";
import { escaped } from "../../../core/text.ts";
import { type BytePath, type FileEntry, toBytePath, type TreeEntry } from "../../../core/tree.ts";
import { sha256 } from "../../../store/blobs/hash.ts";
import type { Adaptation } from "../../../store/files/restore.ts";

/** A larger file is copied as it is. */
export const MAX_RELOCATED_BYTES = 8 * 1024 * 1024;

/**
 * Files in which tools record where they were installed. Other files of the user's are left alone: in a project at
 * `/app`, the text "/app/login" is not a path, and git would show a rewritten source file as modified.
 */
const NAMES_ITS_PLACE = new RegExp(
  [
    /^home\/.+\/bin\/[^/]+$/,
    /\/(pyvenv\.cfg|direct_url\.json)$/,
    /\/(site|dist)-packages\/(__pycache__\/)?([^/]+\.(pth|egg-link)|_[^/]*\.pyc?)$/,
    /\/node_modules\/(\.bin\/[^/]+|\.modules\.yaml|\.pnpm-workspace-state[^/]*)$/,
    /\/\.git$/,
    /(^git|\/\.git)\/(.+\/)?(gitdir|commondir|config|config\.worktree|alternates)$/,
  ]
    .map(({ source }) => source)
    .join("|"),
);

/** `/app` is a path in `cd /app`, `-I/app` and `file:///app`, but not in `./app`, `host/app` or `"$dir"/app`. */
const START = String.raw`(?:(?<![\w.~/)}\]*\u0080-\uffff-])(?<![\w})]["'])|(?<=file://|:-|\s-[A-Za-z]))`;
const END = String.raw`(?![\w\u0080-\uffff-]|\.\w)`;
const SOURCE_SIZE_OFFSET = 12;
const HEADER_BYTES = 16;
const IS_REFERENCED = 0x80;
/** The header of a marshalled string that begins with a slash: a type, and a length of one byte or of four. */
// oxlint-disable-next-line no-control-regex
const PATH_HEADER = /[zZ\xfa\xda][^](?=\/)|[aAut\xe1\xc1\xf5\xf4][^]{2}\0\0(?=\/)/g;

interface RelocationOptions {
  site: Site;
  /** Holds `workspace/`, `home/` and maybe `git/`. */
  root: string;
  /** Local paths that are made canonical and not back. */
  oneWay: PathPair[];
  /** Holds an empty file named after each blob in which a command once wrote its own directory's path. */
  marksDirectory: string;
}

/** Translates between stored files, which name the user's paths, and the files in one directory, which name its own. */
export class Relocation implements Adaptation {
  readonly #local: (text: string) => string;
  readonly #canonical: (text: string) => string;
  readonly #venvs = new Set<BytePath>();

  constructor(private readonly options: RelocationOptions) {
    const inBytes = (pairs: PathPair[]) => pairs.map(([a, b]): PathPair => [toBytePath(a), toBytePath(b)]);
    const roots = inBytes(snapshotRoots(options.site, options.root));
    this.#local = toLocal(roots);
    this.#canonical = toCanonical([...roots, ...inBytes(options.oneWay)]);
  }

  enter(path: BytePath, entries: TreeEntry[]): void {
    if (entries.some(({ name }) => name === "pyvenv.cfg" || name === "conda-meta")) this.#venvs.add(`${path}/bin`);
  }

  target(target: BytePath): BytePath {
    return target.startsWith("/") ? this.#local(target) : target;
  }

  rewriter(path: BytePath, entry: FileEntry): ((content: Buffer) => Buffer) | undefined {
    if (entry.size > MAX_RELOCATED_BYTES) return undefined;
    const namesItsPlace = NAMES_ITS_PLACE.test(path) || this.#venvs.has(path.slice(0, path.lastIndexOf("/")));
    if (path.endsWith(".pyc")) {
      const replace = (text: string) => (namesItsPlace || text.endsWith(".py") ? this.target(text) : text);
      return (content) => edit(content, (bytes) => rewriteBytecode(bytes, replace));
    }
    if (!namesItsPlace && !existsSync(`${this.options.marksDirectory}/${entry.hash}`)) return undefined;
    return (content) => (isText(content) ? edit(content, (text) => this.#local(this.#anchor(path, text))) : content);
  }

  canonicalTarget(target: BytePath): BytePath {
    return this.#canonical(target);
  }

  canonicalContent(path: BytePath, content: Buffer): Buffer {
    if (path.endsWith(".pyc")) return edit(content, (bytes) => rewriteBytecode(bytes, this.#canonical));
    const canonical = isText(content) ? edit(content, this.#canonical) : content;
    if (canonical !== content) writeFileSync(join(this.options.marksDirectory, sha256(canonical)), "");
    return canonical;
  }

  /** A submodule, and a worktree made with `--relative-paths`, find their repository by a path that leads outside. */
  #anchor(path: BytePath, text: string): string {
    const { workspacePath, gitPath } = this.options.site;
    if (gitPath === undefined) return text;
    const from = (base: string) => (_: string, key: string, value: string) => key + resolve(toBytePath(base), value);
    if (path === "workspace/.git") return text.replace(/^(gitdir: )(.+)/, from(workspacePath));
    return path === "git/config" ? text.replace(/^(\s*worktree = )(\..*)/m, from(gitPath)) : text;
  }
}

function isText(content: Buffer): boolean {
  return !content.includes(0);
}

/** The same buffer if nothing changes. */
function edit(content: Buffer, change: (bytes: string) => string): Buffer {
  const before = content.toString("latin1");
  const after = change(before);
  return after === before ? content : Buffer.from(after, "latin1");
}

export type PathPair = [canonical: string, local: string];

export function snapshotRoots({ workspacePath, gitPath }: Site, root: string): PathPair[] {
  const git: PathPair[] = gitPath === undefined ? [] : [[gitPath, join(root, "git")]];
  return [[workspacePath, join(root, "workspace")], [CANONICAL_HOME, join(root, "home")], ...git];
}

/** Replaces canonical paths, where they stand as whole paths or begin one. */
export function toLocal(pairs: PathPair[]): (text: string) => string {
  return replacer(new Map(pairs), (paths) => `(?=/)${START}(?:${paths})${END}`);
}

/** Replaces local paths. They are too odd to be anything else, so they count wherever they stand. */
export function toCanonical(pairs: PathPair[]): (text: string) => string {
  return replacer(new Map(pairs.map(([canonical, local]) => [local, canonical])), (paths) => paths);
}

function replacer(replacements: Map<string, string>, pattern: (paths: string) => string): (text: string) => string {
  const longestFirst = [...replacements.keys()].sort((a, b) => b.length - a.length);
  const paths = new RegExp(pattern(longestFirst.map((path) => path.replace(/[^\w/]/g, escaped)).join("|")), "g");
  return (text) => text.replace(paths, (path) => replacements.get(path) ?? path);
}

/**
 * Replaces the paths in a `.pyc` file, one character for each byte. Python trusts such a file while its source keeps
 * its time and size, so one that was left alone would go on naming the directory where it was compiled.
 */
function rewriteBytecode(bytes: string, replace: (path: string) => string): string {
  const parts: string[] = [];
  let copied = HEADER_BYTES;
  let sourceGrowth = 0;
  for (const { 0: header, index } of bytes.matchAll(PATH_HEADER)) {
    const start = index + header.length;
    const path = bytes.slice(start, start + header.charCodeAt(1) + (header.charCodeAt(2) || 0) * 256);
    const replaced = index < copied || path.includes("\0") ? path : replace(path);
    if (replaced === path) continue;
    parts.push(bytes.slice(copied, index), marshal(replaced, header.charCodeAt(0)));
    copied = start + path.length;
    // Any path but the module's own name stands in its source too. If this count is off, Python compiles again.
    if (!path.endsWith(".py")) sourceGrowth += replaced.length - path.length;
  }
  if (parts.length === 0) return bytes;
  const header = Buffer.from(bytes.slice(0, HEADER_BYTES), "latin1");
  header.writeUInt32LE((header.readUInt32LE(SOURCE_SIZE_OFFSET) + sourceGrowth) >>> 0, SOURCE_SIZE_OFFSET);
  return [header.toString("latin1"), ...parts, bytes.slice(copied)].join("");
}

/** In the form that Python itself would choose for this text. */
function marshal(text: string, oldType: number): string {
  const isInterned = "ZAt".includes(String.fromCharCode(oldType & ~IS_REFERENCED));
  const isAscii = !/[\x80-\xff]/.test(text);
  const isShort = isAscii && text.length < 256;
  const type = (isShort ? "zZ" : isAscii ? "aA" : "ut").charCodeAt(isInterned ? 1 : 0) | (oldType & IS_REFERENCED);
  const length = isShort ? [text.length] : [text.length & 0xff, text.length >> 8, 0, 0];
  return String.fromCharCode(type, ...length) + text;
}
