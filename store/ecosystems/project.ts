import type { Dirent } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { ancestorsOf, isWithin } from "../../core/paths.ts";
import type { BaseView } from "../git/base-view.ts";
import { captures, entriesOf, realPathOf, textAt } from "./disk.ts";

/** Deep enough for `packages/group/name`. */
const MAX_DEPTH = 3;
const MAX_FOLDERS = 3000;
/** What these hold is installed or built, and says nothing of the project. */
const NOT_SOURCE = /^(\..*|node_modules|vendor|target|dist|venv|__pycache__|testdata|fixtures)$/;
const LOCK_FILE = /([.-]lock|shrinkwrap)(\.\w+)?$/;

/** The folders of the user's project in which manifests are likely, nearest to where commands start first. */
export class Project {
  /** Where commands start. */
  readonly start: string;
  /** That folder, and each one above it up to the root. */
  readonly lineage: string[] = [];
  /** The symbolic links in its folders. */
  readonly links: string[] = [];
  readonly #entries = new Map<string, Dirent[]>();
  #current: Project | undefined;

  /** `root` is free of links. With `view`, the project is read as it was before its change. */
  constructor(
    readonly root: string,
    folder = "",
    private readonly view?: BaseView,
  ) {
    this.start = join(root, folder);
    for (let at = this.start; at !== root; at = dirname(at)) this.lineage.push(at);
    this.lineage.push(root);
    const queue = this.lineage.map((path) => ({ path, depth: 0 }));
    for (const { path, depth } of queue) {
      if (this.#entries.has(path) || this.#entries.size >= MAX_FOLDERS) continue;
      const entries = view ? view.entriesOf(path) : entriesOf(path);
      this.#entries.set(path, entries);
      for (const entry of entries) {
        if (entry.isSymbolicLink()) this.links.push(join(path, entry.name));
        else if (entry.isDirectory() && depth < MAX_DEPTH && !NOT_SOURCE.test(entry.name))
          queue.push({ path: join(path, entry.name), depth: depth + 1 });
      }
    }
  }

  /** The absolute paths of the entries with such a name. */
  find(name: RegExp): string[] {
    return [...this.#entries].flatMap(([folder, entries]) =>
      entries.filter((entry) => name.test(entry.name)).map((entry) => join(folder, entry.name)),
    );
  }

  /** Empty if the file is missing, or is a link to one of the user's other files. */
  read(path: string): string {
    const source = this.view ? this.view.locate(path) : this.holds(path) && path;
    return source ? textAt(source) : "";
  }

  /** The text of every file with such a name. */
  readAll(name: RegExp): string {
    // A lock file only chooses among the packages that the user has, and a change needs those that it adds.
    const current = this.view && (this.#current ??= new Project(this.root, relative(this.root, this.start)));
    const locks = current?.find(name).flatMap((path) => (LOCK_FILE.test(path) ? current.read(path) : [])) ?? [];
    return [...this.find(name).map((path) => this.read(path)), ...locks].join("\n");
  }

  /** The paths that the files with such a name hold, as the first group of `pattern`. Absolute. */
  pathsIn(name: RegExp, pattern: RegExp): string[] {
    return this.find(name).flatMap((file) =>
      captures(this.read(file), pattern).map((path) => resolve(dirname(file), path)),
    );
  }

  /** The text of the file of this name that a command would find first, going up from where it starts. */
  readNearest(name: string): string {
    return this.lineage.map((folder) => this.read(join(folder, name))).find(Boolean) ?? "";
  }

  /** The text of the nearest file of this name above the project. */
  readInherited(name: string): string {
    return this.ancestors.map((folder) => textAt(join(folder, name))).find(Boolean) ?? "";
  }

  holds(path: string): boolean {
    return isWithin(realPathOf(path) ?? "/", this.root);
  }

  /** The folders above the project, innermost first. What they hold is the user's own. */
  get ancestors(): string[] {
    return ["/", ...ancestorsOf(this.root)].reverse();
  }
}
