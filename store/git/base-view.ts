import {
  type Dirent,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readlinkSync,
  realpathSync,
  rmSync,
  symlinkSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join, posix, relative } from "node:path";
import { orUndefined } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import type { Base } from "../../core/run/run.ts";
import { type BytePath, joinPath, pathBytes, toBytePath } from "../../core/tree.ts";
import type { Variables } from "../settings/credentials.ts";
import { checkOutBase, type Differences } from "./base-checkout.ts";
import { findBase } from "./base.ts";
import { withoutRepository } from "./git.ts";

/**
 * A project as it was before its change, for reading settings from. It is a temporary folder with the base's form of each
 * file that has changed, and links to all the rest, so it costs what the change touches.
 */
export class BaseView implements Disposable {
  readonly directory: string;
  readonly #changed: Set<BytePath>;

  private constructor(
    private readonly temporary: string,
    readonly workspace: string,
    readonly base: Base,
    readonly differences: Differences,
  ) {
    this.directory = join(temporary, "base");
    this.#changed = new Set([...differences.restored, ...differences.added]);
  }

  static async open(
    workspace: string,
    request: { ref: string; env: Variables; signal?: AbortSignal },
  ): Promise<BaseView> {
    const env = withoutRepository(request.env);
    const base = await findBase(workspace, request.ref, env);
    const scratch = realpathSync(mkdtempSync(join(tmpdir(), "drover-base-")));
    try {
      const into = join(scratch, "base");
      mkdirSync(into);
      const differences = await checkOutBase({
        ...request,
        directory: workspace,
        commit: base.commit,
        into,
        scratch,
        env,
      });
      const view = new BaseView(scratch, workspace, base, differences);
      view.#linkUnchanged("", foldersAbove(view.#changed));
      return view;
    } catch (error) {
      rmSync(scratch, { recursive: true, force: true });
      throw error;
    }
  }

  /** The real path at which a path of the project can be read as it was. Undefined if it leads out, or to nothing. */
  locate(path: string): string | undefined {
    const real = isWithin(path, this.workspace)
      ? orUndefined(() => realpathSync.native(this.#inView(path)))
      : undefined;
    if (real === undefined || isWithin(real, this.directory)) return real;
    if (!isWithin(real, this.workspace)) return undefined;
    // A link that has not changed may lead to a file that has.
    if (!this.#hasChanged(real)) return real;
    return orUndefined(() => lstatSync(this.#inView(real)))?.isFile() ? this.#inView(real) : undefined;
  }

  /** Those of a folder of the project, less the links that the change has pointed elsewhere. */
  entriesOf(folder: string): Dirent[] {
    const list = (path: string) => orUndefined(() => readdirSync(path, { withFileTypes: true })) ?? [];
    const own = new Map(list(folder).map((entry) => [entry.name, entry]));
    return list(this.#inView(folder)).flatMap((entry) => {
      if (!entry.isSymbolicLink()) return entry;
      return this.#hasChanged(join(folder, entry.name)) ? [] : (own.get(entry.name) ?? []);
    });
  }

  [Symbol.dispose](): void {
    rmSync(this.temporary, { recursive: true, force: true });
  }

  #inView(path: string): string {
    return join(this.directory, relative(this.workspace, path));
  }

  #hasChanged(path: string): boolean {
    return this.#changed.has(toBytePath(relative(this.workspace, path)));
  }

  #linkUnchanged(folder: BytePath, touched: Set<BytePath>): void {
    const at = (root: string, path: BytePath) => pathBytes(`${toBytePath(root)}/${path}`);
    for (const name of orUndefined(() => readdirSync(at(this.workspace, folder), "latin1")) ?? []) {
      const path = joinPath(folder, name);
      const [own, place] = [at(this.workspace, path), at(this.directory, path)];
      if (this.#changed.has(path)) continue;
      const stats = lstatSync(own, { throwIfNoEntry: false });
      if (touched.has(path) && !stats?.isDirectory()) continue;
      if (touched.has(path)) {
        this.#linkUnchanged(path, touched);
        continue;
      }
      mkdirSync(at(this.directory, folder), { recursive: true });
      // Where case is ignored, the base may have the same file under another name.
      if (lstatSync(place, { throwIfNoEntry: false })) continue;
      symlinkSync(stats?.isSymbolicLink() ? readlinkSync(own, "buffer") : own, place);
    }
  }
}

export function foldersAbove(paths: Iterable<BytePath>): Set<BytePath> {
  const folders = new Set<BytePath>();
  for (const path of paths)
    for (let at = posix.dirname(path); at !== "." && !folders.has(at); at = posix.dirname(at)) folders.add(at);
  return folders;
}
