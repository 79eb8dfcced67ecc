import { errorCode, RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import type { Service } from "../../core/task.ts";
import { plural } from "../../core/text.ts";
import { displayPath } from "../../core/tree.ts";
import { Draft } from "../../store/draft.ts";
import { earlierTrees, type Position } from "../../store/trace.ts";
import type { Runtime } from "../runtime.ts";
import { filesDiffer } from "../gate/changes.ts";
import type { Workspace, WorkspaceRequest } from "../workspace/workspaces.ts";

/** One try at one step. Until its draft commits, nothing that it does is seen by anyone. */
export class Attempt {
  readonly draft: Draft;
  /** What the model should know besides the effect's own result. */
  readonly notes: string[] = [];
  #workspace: Workspace | undefined;
  #isDirty = false;

  constructor(
    readonly runtime: Runtime,
    readonly position: Position,
    readonly signal: AbortSignal,
  ) {
    this.draft = new Draft(runtime.store, position);
  }

  requestFor(tree: Hash): WorkspaceRequest {
    const { position, runtime, signal } = this;
    return { site: position.run.spec.site, tree, nearby: () => earlierTrees(runtime.store, position), signal };
  }

  /** The run's files as of the last step, with these services up. */
  async workspace(services: Service[]): Promise<Workspace> {
    const { run, step } = this.position;
    this.#workspace ??= await this.runtime.workspaces.take(run.id, this.requestFor(step.tree));
    const { started, problems } = await this.#workspace.bringUp(services, this.signal);
    const restarted = started.filter((name) => this.position.state.services.some((service) => service.name === name));
    if (restarted.length > 0) {
      this.notes.push(`Restarted on the current files, with empty memory: ${restarted.join(", ")}.`);
    }
    this.notes.push(...problems);
    return this.#workspace;
  }

  /** Makes the workspace's files this step's. With `keep` off they are thrown away instead. */
  async snapshot({ keep }: { keep: boolean }): Promise<void> {
    const { store } = this.runtime;
    const batch = keep ? this.draft.batch : store.blobs.batch();
    try {
      const { tree, leftOut } = await (await this.workspace([])).snapshot(batch, this.signal);
      if (keep) this.draft.tree = tree;
      else if (await filesDiffer(store, this.draft.tree, tree)) this.notes.push(NOT_KEPT);
      if (keep && leftOut.length > 0 && !this.#workspace?.services.any) {
        const paths = leftOut.slice(0, 5).map(({ path }) => displayPath(path).replace(/^workspace\//, ""));
        this.notes.push(
          `Sockets and FIFOs are not kept: ${plural(leftOut.length, "path")}, such as ${paths.join(", ")}.`,
        );
        this.#isDirty = tree === this.position.step.tree;
      }
    } catch (error) {
      if (!(error instanceof RefusedError) && errorCode(error) !== "ENAMETOOLONG") throw error;
      const cause = error instanceof RefusedError ? error.message : "A path is too long to be stored.";
      this.notes.push(`${cause} This step's changes to files were thrown away.`);
      this.#isDirty = true;
    }
  }

  /** Call once, with the position that this attempt committed, if it did. */
  finish(committed: Position | undefined): void {
    const { workspaces } = this.runtime;
    if (this.#workspace === undefined) return;
    if (committed === undefined) workspaces.discard(this.#workspace);
    else workspaces.giveBack(committed.run.id, this.#workspace, this.#isDirty ? undefined : committed.step.tree);
  }
}

const NOT_KEPT = "The changes that this made to files were thrown away: commit a plan first.";
