import type { Logger } from "pino";
import type { Hash } from "../../core/json.ts";
import type { Confinement } from "../../core/run/step.ts";
import type { Grants } from "../../core/sandbox/grants.ts";
import type { Limits } from "../../core/task/limits.ts";
import { Egress, type EgressOptions } from "../network/index.ts";
import { commandLimits, fileRules } from "./policy.ts";
import type { TempFolders } from "./scratch.ts";
import type { MountRequest, WorkspaceBackend } from "./types.ts";
import { Workspace } from "./workspace.ts";

export interface WorkspaceRequest extends Omit<MountRequest, "tmpDirectory" | "access"> {
  grants: Grants;
  /** The values of the granted variables. */
  variables: Record<string, string>;
  limits: Limits;
  /** Those that the task's services declare. */
  ports?: number[];
}

interface WorkspacesParts {
  backend: () => Promise<WorkspaceBackend>;
  temp: TempFolders;
  log: Logger;
  /** Drover's own servers. */
  forbidden: () => EgressOptions["forbidden"];
}

/** What a run keeps on this worker between steps. */
interface Kept {
  tmpDirectory: string;
  workspace?: Workspace;
}

/** Hands out workspaces. All that it keeps is a cache: any of it can be made again from the store. */
export class Workspaces {
  readonly #kept = new Map<string, Kept>();
  readonly #closing = new Set<Promise<void>>();

  constructor(private readonly parts: WorkspacesParts) {}

  /** Runs `use` on a clean copy of a tree, and throws the copy away. */
  async withScratchCopy<Result>(
    request: WorkspaceRequest,
    use: (workspace: Workspace) => Promise<Result>,
  ): Promise<Result> {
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
    const fits = kept?.workspace?.tree === request.tree && kept.workspace.parts.policy === policyOf(request);
    if (fits && kept.workspace) return Promise.resolve(kept.workspace);
    if (kept?.workspace) this.#inBackground(kept.workspace.close());
    return this.#open(request, kept?.tmpDirectory);
  }

  /** After a commit. `tree` is the committed one, or undefined if the step's changes were not kept. */
  returnToPool(runId: string, workspace: Workspace, tree: Hash | undefined): void {
    this.#drop(runId);
    const { tmpDirectory, mountedTree } = workspace.parts;
    const isCurrent = tree === workspace.tree;
    // Closing a changed mount freezes its files for forks and scratch copies. A service needs its mount to stay.
    const stays = isCurrent && (workspace.services.any || tree === mountedTree);
    if (!stays) this.#inBackground(workspace.close({ isCommitted: isCurrent }));
    this.#kept.set(runId, stays ? { tmpDirectory, workspace } : { tmpDirectory });
  }

  /** After a failed attempt, so that the next one starts from clean files. */
  discard(workspace: Workspace): void {
    this.#inBackground(workspace.close().finally(() => this.parts.temp.discard(workspace.parts.tmpDirectory)));
  }

  /** Ends whatever the run has on this worker, services included. */
  release(runId: string): void {
    this.#drop(runId);
    // A back end that cannot open has nothing to release, and the next step says why.
    this.#inBackground(
      this.parts.backend().then(
        (backend) => backend.release?.(runId),
        () => {},
      ),
    );
  }

  /** For a worker that is about to exit. An open mount would leave folders that `rm -rf` cannot remove. */
  async close(): Promise<void> {
    for (const runId of this.runIds()) this.#drop(runId);
    await Promise.all(this.#closing);
    await this.parts.temp.close();
  }

  async confinement(): Promise<Confinement> {
    return (await this.parts.backend()).confinement;
  }

  forbidden(): EgressOptions["forbidden"] {
    return this.parts.forbidden();
  }

  runIds(): string[] {
    return [...this.#kept.keys()];
  }

  async #open(request: WorkspaceRequest, tmpDirectory = this.parts.temp.make()): Promise<Workspace> {
    try {
      const { grants, variables, limits, ports, ...rest } = request;
      const { network = [], fetchOnly = [] } = grants;
      const forbidden = this.parts.forbidden();
      const egress = new Egress({ network, fetchOnly, forbidden });
      const access = {
        ...fileRules(grants, request.site),
        egress,
        ports,
        closedPorts: forbidden.map(({ port }) => port),
      };
      const mount = await (await this.parts.backend()).mount({ ...rest, tmpDirectory, access });
      const defaults = { env: variables, limits: commandLimits(limits) };
      return new Workspace({
        mount,
        mountedTree: request.tree,
        folder: request.site.folder,
        tmpDirectory,
        egress,
        policy: policyOf(request),
        defaults,
      });
    } catch (error) {
      this.parts.temp.discard(tmpDirectory);
      throw error;
    }
  }

  #drop(runId: string): void {
    const kept = this.#kept.get(runId);
    this.#kept.delete(runId);
    if (kept?.workspace) this.discard(kept.workspace);
    else if (kept) this.parts.temp.discard(kept.tmpDirectory);
  }

  #inBackground(closing: Promise<void>): void {
    const closed = closing
      .catch((error: unknown) => this.parts.log.warn({ err: error }, "could not close a workspace"))
      .finally(() => this.#closing.delete(closed));
    this.#closing.add(closed);
  }
}

function policyOf({ grants, variables, limits }: WorkspaceRequest): string {
  return JSON.stringify([grants, variables, limits]);
}
