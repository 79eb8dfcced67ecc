import type { Logger } from "pino";
import type { Hash } from "../../core/json.ts";
import type { Service } from "../../core/task.ts";
import type { BlobBatch } from "../../store/blobs.ts";
import type { Command, CommandResult } from "../sandbox/index.ts";
import type { Scratch } from "./scratch.ts";
import { Services } from "./services.ts";
import type { Mount, MountRequest, Snapshot, WorkspaceBackend } from "./types.ts";

export type WorkspaceRequest = Omit<MountRequest, "tmpDirectory">;

/** A mount, and the services that run in it. Only one attempt at a step holds it at a time. */
export class Workspace {
  readonly services: Services;
  #last: Snapshot | undefined;

  constructor(
    readonly mount: Mount,
    readonly mountedTree: Hash,
    readonly tmpDirectory: string,
  ) {
    this.services = new Services(mount.sandbox);
  }

  get lastSnapshot(): Snapshot | undefined {
    return this.#last;
  }

  get tree(): Hash {
    return this.#last?.tree ?? this.mountedTree;
  }

  run(command: Command): Promise<CommandResult> {
    return this.mount.sandbox.run(command);
  }

  /** Services are paused meanwhile, so their files are as a crash would have left them. */
  async snapshot(batch: BlobBatch, signal: AbortSignal): Promise<Snapshot> {
    this.#last = await this.mount.sandbox.whilePaused(() => this.mount.snapshot(batch, signal));
    return this.#last;
  }

  /** Starts, in order, those that this mount has not started yet. Returns their names, and what went wrong. */
  async bringUp(services: Service[], signal: AbortSignal): Promise<{ started: string[]; problems: string[] }> {
    const missing = services.filter(({ name }) => !this.services.has(name));
    const problems: string[] = [];
    for (const service of missing) problems.push((await this.services.start(service, signal)) ?? "");
    return { started: missing.map(({ name }) => name), problems: problems.filter(Boolean) };
  }
}

/** What a run keeps on this worker between steps. */
interface Kept {
  tmpDirectory: string;
  workspace?: Workspace;
}

/** Hands out workspaces. All that it keeps is a cache: any of it can be made again from the store. */
export class Workspaces {
  readonly #kept = new Map<string, Kept>();

  constructor(private readonly parts: { backend: WorkspaceBackend; scratch: Scratch; log: Logger }) {}

  /** Runs `use` on a clean copy of a tree, and throws the copy away. */
  async withFork<Result>(request: WorkspaceRequest, use: (workspace: Workspace) => Promise<Result>): Promise<Result> {
    const workspace = await this.#open(request);
    try {
      return await use(workspace);
    } finally {
      this.discard(workspace);
    }
  }

  /** Takes the run's workspace out of the pool, so an attempt that overlaps this one gets another. */
  take(runId: string, request: WorkspaceRequest): Promise<Workspace> {
    const kept = this.#kept.get(runId);
    this.#kept.delete(runId);
    if (kept?.workspace?.tree === request.tree) return Promise.resolve(kept.workspace);
    if (kept?.workspace) this.#inBackground(kept.workspace.mount.close());
    return this.#open(request, kept?.tmpDirectory);
  }

  /** After a commit. `tree` is the committed one, or undefined if the step's changes were not kept. */
  giveBack(runId: string, workspace: Workspace, tree: Hash | undefined): void {
    this.release(runId);
    const { tmpDirectory } = workspace;
    const isCurrent = tree === workspace.tree;
    // Closing a changed mount freezes its files for forks and checks. A service needs its mount to stay.
    const stays = isCurrent && (workspace.services.any || tree === workspace.mountedTree);
    if (!stays) this.#inBackground(workspace.mount.close(isCurrent ? workspace.lastSnapshot : undefined));
    this.#kept.set(runId, stays ? { tmpDirectory, workspace } : { tmpDirectory });
  }

  /** After a failed attempt, so that the next one starts from clean files. */
  discard(workspace: Workspace): void {
    this.#inBackground(workspace.mount.close().finally(() => this.parts.scratch.discard(workspace.tmpDirectory)));
  }

  /** Ends whatever the run has on this worker, services included. */
  release(runId: string): void {
    const kept = this.#kept.get(runId);
    this.#kept.delete(runId);
    if (kept?.workspace) this.discard(kept.workspace);
    else if (kept) this.parts.scratch.discard(kept.tmpDirectory);
  }

  runIds(): string[] {
    return [...this.#kept.keys()];
  }

  async #open(request: WorkspaceRequest, tmpDirectory = this.parts.scratch.make()): Promise<Workspace> {
    try {
      return new Workspace(await this.parts.backend.mount({ ...request, tmpDirectory }), request.tree, tmpDirectory);
    } catch (error) {
      this.parts.scratch.discard(tmpDirectory);
      throw error;
    }
  }

  #inBackground(closing: Promise<void>): void {
    closing.catch((error: unknown) => this.parts.log.warn({ err: error }, "could not close a workspace"));
  }
}
