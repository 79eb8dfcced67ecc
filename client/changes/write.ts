import {
  chmodSync,
  fchmodSync,
  fsyncSync,
  futimesSync,
  lchownSync,
  lstatSync,
  mkdirSync,
  renameSync,
  rmdirSync,
  rmSync,
  symlinkSync,
  unlinkSync,
} from "node:fs";
import { dirname } from "node:path";
import { RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { type BytePath, displayPath, pathBytes, sameContent, toBytePath, type TreeChange } from "../../core/tree.ts";
import { asDirectory, asLeaf, type LeafEntry, subtreeOf } from "../../store/blobs/trees.ts";
import { stampOf } from "../../store/files/scan.ts";
import { timeSlicer } from "../../store/files/time-slice.ts";
import type { Store } from "../../store/store.ts";
import { withFile } from "../files.ts";
import type { Plan } from "./plan.ts";

const PERMISSIONS = 0o777;
const OWNER = 0o700;

/** Each file is written under this name beside its place. The id lets a later attempt find what a killed one left. */
const partialName = (applicationId: string) => `.drover-apply-${applicationId}`;

/** Carries out a plan. Each file is whole at every moment, and on disk when this returns. */
export async function writePlan(
  store: Store,
  plan: Plan,
  { id, signal }: { id: string; signal?: AbortSignal },
): Promise<void> {
  await new Writer(store, plan, partialName(id), timeSlicer(signal)).writeDirectory("", plan);
}

class Writer {
  readonly #root: BytePath;

  constructor(
    private readonly store: Store,
    private readonly plan: Plan,
    private readonly partialName: string,
    private readonly yieldIfDue: ReturnType<typeof timeSlicer>,
  ) {
    this.#root = toBytePath(plan.directory);
  }

  async writeDirectory(parent: BytePath, trees: { before: Hash; after: Hash }): Promise<void> {
    const changes = await this.store.trees.compare(trees.before, trees.after, parent);
    // Deletions first: where case is ignored, `readme` must go before `README` comes.
    for (const change of [...changes.filter(({ after }) => !after), ...changes.filter(({ after }) => after)]) {
      await this.yieldIfDue();
      const [before, after] = [asLeaf(change.before), asLeaf(change.after)];
      if (before && !after) unlinkSync(this.#unchanged(change.path));
      if (asDirectory(change.before) ?? asDirectory(change.after)) await this.#writeFolder(change);
      if (after && !sameContent(before, after)) await this.#writeLeaf(change.path, after);
    }
    if (changes.length > 0) withFile(this.#reach(parent), "r", fsyncSync);
  }

  async #writeFolder(change: TreeChange): Promise<void> {
    const { path } = change;
    const [before, after] = [asDirectory(change.before), asDirectory(change.after)];
    if (!before) {
      mkdirSync(this.#reach(path), ((after?.mode ?? 0) & PERMISSIONS) | OWNER);
      this.#adopt(this.#reach(path), dirname(path));
    }
    const setMode = (wanted: number) => {
      const folder = this.#reach(`${path}/`);
      const { mode } = lstatSync(folder);
      if ((mode ^ wanted) & PERMISSIONS) chmodSync(folder, (mode & 0o7000) | (wanted & PERMISSIONS));
    };
    if (before) setMode(before.mode | OWNER);
    await this.writeDirectory(path, { before: subtreeOf(before), after: subtreeOf(after) });
    if (after) setMode(after.mode);
    else rmdirSync(this.#reach(path));
  }

  async #writeLeaf(path: BytePath, entry: LeafEntry): Promise<void> {
    const partial = this.#reach(`${dirname(path)}/${this.partialName}`);
    try {
      if (entry.type === "link") {
        symlinkSync(pathBytes(entry.target), partial);
      } else {
        await this.store.blobs.copyTo(entry, partial);
        withFile(partial, "r", (fd) => {
          fchmodSync(fd, entry.mode & PERMISSIONS);
          // A clone keeps the time of the blob.
          futimesSync(fd, new Date(), new Date());
          fsyncSync(fd);
        });
      }
      const destination = this.#unchanged(path);
      this.#adopt(partial, lstatSync(destination, { throwIfNoEntry: false }) ? path : dirname(path));
      renameSync(partial, destination);
    } finally {
      rmSync(partial, { force: true });
    }
  }

  /** Under sudo or in a container, the files must stay their owner's. */
  #adopt(created: Buffer, model: BytePath): void {
    if (process.getuid?.() !== 0) return;
    const { uid, gid } = lstatSync(this.#reach(model));
    const own = lstatSync(created);
    if (own.uid !== uid || own.gid !== gid) lchownSync(created, uid, gid);
  }

  /** The way to a path that is still as the plan saw it, or is gone if the plan saw no file there. */
  #unchanged(path: BytePath): Buffer {
    const absolute = this.#reach(path);
    const stats = lstatSync(absolute, { bigint: true, throwIfNoEntry: false });
    const seen = this.plan.stamps.get(path);
    // Replacing one name of a hard-linked file moves the change time of the others, which ends the stamp.
    const withoutChangeTime = (stamp?: string) => stamp?.slice(0, stamp.lastIndexOf("/"));
    if (withoutChangeTime(stats && stampOf(stats)) !== withoutChangeTime(seen)) throw changedMeanwhile(path);
    return absolute;
  }

  #reach(path: BytePath): Buffer {
    if (!hasRealParents(this.#root, path)) throw changedMeanwhile(path);
    return pathBytes(`${this.#root}/${path}`);
  }
}

/** Clears up after a write that was cut short: its partial file, and the folders that it had opened for writing. */
export async function cleanUpPartialWrite(
  store: Store,
  directory: string,
  application: { id: string; before: Hash; after: Hash },
): Promise<void> {
  const root = toBytePath(directory);
  rmSync(pathBytes(`${root}/${partialName(application.id)}`), { force: true });
  for await (const { path, before, after } of store.trees.diff(application.before, application.after)) {
    const modes = [asDirectory(before), asDirectory(after)].flatMap((entry) => (entry ? entry.mode & PERMISSIONS : []));
    if (modes.length === 0 || !hasRealParents(root, `${path}/`)) continue;
    const folder = pathBytes(`${root}/${path}`);
    const { mode } = lstatSync(folder);
    if ((mode & OWNER) !== OWNER) continue;
    rmSync(pathBytes(`${root}/${path}/${partialName(application.id)}`), { force: true });
    const own = modes.find((candidate) => (candidate | OWNER) === (mode & PERMISSIONS));
    if (own !== undefined && !modes.includes(mode & PERMISSIONS)) chmodSync(folder, (mode & 0o7000) | own);
  }
}

/** Whether all before the last slash is folders, and none of it a link. */
function hasRealParents(root: BytePath, path: BytePath): boolean {
  const isFolder = ({ index }: RegExpExecArray) =>
    lstatSync(pathBytes(`${root}/${path.slice(0, index)}`), { throwIfNoEntry: false })?.isDirectory();
  return [...path.matchAll(/\//g)].every(isFolder);
}

function changedMeanwhile(path: BytePath): RefusedError {
  return new RefusedError(`${displayPath(path)} changed in the meantime`);
}
