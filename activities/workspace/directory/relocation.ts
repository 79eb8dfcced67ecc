import { existsSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Site } from "../../../core/run/run.ts";
import { type BytePath, type FileEntry, toBytePath, type TreeEntry } from "../../../core/tree.ts";
import { sha256 } from "../../../store/blobs/hash.ts";
import type { Adaptation } from "../../../store/files/restore.ts";
import { rewriteBytecode } from "./bytecode.ts";
import { type PathPair, snapshotRoots, toCanonical, toLocal } from "./path-map.ts";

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
