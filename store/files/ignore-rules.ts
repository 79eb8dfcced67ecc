import ignore, { type Ignore } from "ignore";
import type { Hash } from "../../core/json.ts";
import type { BytePath } from "../../core/tree.ts";
import { loadOuterRepository } from "./outer-repository.ts";
import { EMPTY_TREE, subtreeOf } from "./trees.ts";
import type { Store } from "../store.ts";
import { readStoredFile, StoredRepository } from "./stored-repository.ts";

interface Scope {
  matcher: Ignore;
  /** Turns a path in the workspace into one from the top of its repository. */
  locate: (path: BytePath) => BytePath;
  /** By path in the workspace. Lazy, because few changes match a rule. */
  tracked: () => Promise<Set<BytePath>>;
}

/** What git would ignore in one folder of a stored workspace. The user's global rules are not the project's. */
export class IgnoreRules {
  private constructor(
    private readonly store: Store,
    private readonly root: Hash,
    private readonly scope: Scope,
    private readonly subtrees: Map<BytePath, Hash>,
  ) {}

  static async load(store: Store, root: Hash): Promise<IgnoreRules> {
    const outer = await loadOuterRepository(store, root);
    const matcher = newMatcher().add(outer?.ignoreFiles.flatMap(({ prefix, text }) => anchored(prefix, text)) ?? []);
    const prefix = outer?.prefix ?? "";
    // A workspace that is ignored as a whole is no part of the repository around it.
    const isStranger = prefix !== "" && matcher.ignores(prefix);
    const tracked = new Set(outer?.tracked);
    const scope: Scope = {
      matcher: isStranger ? newMatcher() : matcher,
      locate: (path) => prefix + path,
      tracked: () => Promise.resolve(tracked),
    };
    return new IgnoreRules(store, root, scope, new Map([["", root]])).enter("");
  }

  /** The rules inside one of this folder's own folders, which is not ignored. */
  async enter(path: BytePath): Promise<IgnoreRules> {
    const { store, root } = this;
    const prefix = path === "" ? "" : `${path}/`;
    const tree = this.subtrees.get(path) ?? EMPTY_TREE;
    const subtrees = new Map((await store.trees.list(tree)).map((entry) => [prefix + entry.name, subtreeOf(entry)]));
    const repository = subtrees.has(`${prefix}.git`) && (await StoredRepository.at(store, root, prefix));
    const scope = repository ? await repositoryScope(repository, prefix) : this.scope;
    const own = anchored(scope.locate(prefix), await readStoredFile(store, tree, ".gitignore"));
    const matcher = own.length === 0 ? scope.matcher : newMatcher().add(scope.matcher).add(own);
    return new IgnoreRules(store, root, { ...scope, matcher }, subtrees);
  }

  matches(path: BytePath, isDirectory: boolean): boolean {
    return this.scope.matcher.ignores(this.scope.locate(path) + (isDirectory ? "/" : ""));
  }

  async tracks(path: BytePath): Promise<boolean> {
    return (await this.scope.tracked()).has(path);
  }
}

async function repositoryScope(repository: StoredRepository, prefix: BytePath): Promise<Scope> {
  let tracked: Promise<Set<BytePath>> | undefined;
  return {
    matcher: newMatcher().add(anchored("", await repository.read("info/exclude"))),
    locate: (path) => path.slice(prefix.length),
    tracked: () => (tracked ??= repository.trackedPaths().then((paths) => new Set(paths.map((path) => prefix + path)))),
  };
}

function newMatcher(): Ignore {
  return ignore({ ignorecase: false, allowRelativePaths: true });
}

/** Rewrites an ignore file's patterns to hold from the top, so that one list settles which file's rule wins. */
function anchored(prefix: BytePath, text: string): string[] {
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
