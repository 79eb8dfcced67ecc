import ignore, { type Ignore } from "ignore";
import type { Hash } from "../../core/json.ts";
import type { BytePath } from "../../core/tree.ts";
import { EMPTY_TREE, subtreeOf } from "../blobs/trees.ts";
import type { Store } from "../store.ts";
import { GIT_FILES } from "./home.ts";
import { loadOuterRepository } from "./outer-repository.ts";
import { readStoredFile, StoredRepository } from "./stored-repository.ts";

interface Scope {
  matcher: Ignore;
  /** Turns a path in the workspace into one from the top of its repository. */
  locate: (path: BytePath) => BytePath;
  /** By path in the workspace. Lazy, because few changes match a rule. */
  tracked: () => Promise<Set<BytePath>>;
}

/** What git would ignore in one folder of a stored workspace. */
export class IgnoreRules {
  private constructor(
    private readonly store: Store,
    private readonly source: { root: Hash; globalPatterns: string[] },
    private readonly scope: Scope,
    private readonly subtrees: Map<BytePath, Hash>,
  ) {}

  /** With the snapshot that `root` was `imported` in or comes from, the user's global rules count too. */
  static async load(store: Store, root: Hash, imported: Hash = EMPTY_TREE): Promise<IgnoreRules> {
    const original = imported === EMPTY_TREE ? root : await store.trees.workspace(imported);
    const [outer, globalText] = await Promise.all([
      loadOuterRepository(store, original),
      readStoredFile(store, imported, `home/${GIT_FILES.ignore}`),
    ]);
    const globalPatterns = anchored("", globalText);
    const own = outer?.ignoreFiles.flatMap(({ prefix, text }) => anchored(prefix, text));
    const matcher = newMatcher().add(own ? [...globalPatterns, ...own] : []);
    const prefix = outer?.prefix ?? "";
    // A workspace that is ignored as a whole is no part of the repository around it.
    const isStranger = prefix !== "" && matcher.ignores(prefix);
    const tracked = new Set(outer?.tracked);
    const scope: Scope = {
      matcher: isStranger ? newMatcher() : matcher,
      locate: (path) => prefix + path,
      tracked: () => Promise.resolve(tracked),
    };
    return new IgnoreRules(store, { root, globalPatterns }, scope, new Map([["", root]])).enter("");
  }

  /** The rules inside one of this folder's own folders, which is not ignored. */
  async enter(path: BytePath): Promise<IgnoreRules> {
    const { store, source } = this;
    const prefix = path === "" ? "" : `${path}/`;
    const tree = this.subtrees.get(path) ?? EMPTY_TREE;
    const subtrees = new Map((await store.trees.list(tree)).map((entry) => [prefix + entry.name, subtreeOf(entry)]));
    const repository = subtrees.has(`${prefix}.git`) && (await StoredRepository.at(store, source.root, prefix));
    const scope = repository ? await repositoryScope(repository, prefix, source.globalPatterns) : this.scope;
    const own = anchored(scope.locate(prefix), await readStoredFile(store, tree, ".gitignore"));
    const matcher = own.length === 0 ? scope.matcher : newMatcher().add(scope.matcher).add(own);
    return new IgnoreRules(store, source, { ...scope, matcher }, subtrees);
  }

  matches(path: BytePath, isDirectory: boolean): boolean {
    return this.scope.matcher.ignores(this.scope.locate(path) + (isDirectory ? "/" : ""));
  }

  async tracks(path: BytePath): Promise<boolean> {
    return (await this.scope.tracked()).has(path);
  }
}

async function repositoryScope(
  repository: StoredRepository,
  prefix: BytePath,
  globalPatterns: string[],
): Promise<Scope> {
  let tracked: Promise<Set<BytePath>> | undefined;
  return {
    matcher: newMatcher().add([...globalPatterns, ...anchored("", await repository.read("info/exclude"))]),
    locate: (path) => path.slice(prefix.length),
    tracked: () => (tracked ??= repository.trackedPaths().then((paths) => new Set(paths.map((path) => prefix + path)))),
  };
}

export function newMatcher(): Ignore {
  return ignore({ ignorecase: false, allowRelativePaths: true });
}

/** Rewrites an ignore file's patterns to hold from the top, so that one list settles which file's rule wins. */
export function anchored(prefix: BytePath, text: string): string[] {
  const folder = prefix.replace(/[\\*?[\]]/g, "\\$&");
  const lines = text.replace(/^\xEF\xBB\xBF/, "").split(/\r?\n/);
  return lines
    .filter((line) => !/^(#|!?\/? *$)/.test(line))
    .map((line) => {
      if (prefix === "") return line;
      const pattern = line.replace(/^!/, "");
      const atAnyDepth = !pattern.trimEnd().slice(0, -1).includes("/");
      return `${pattern === line ? "" : "!"}/${folder}${atAnyDepth ? "**/" : ""}${pattern.replace(/^\//, "")}`;
    });
}
