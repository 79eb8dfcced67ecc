import { posix } from "node:path";
import { RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import type { Confinement } from "../../core/run/step.ts";
import type { Destination } from "../../core/sandbox/hosts.ts";
import type { Service, Task } from "../../core/task/task.ts";
import { oneLine, plural } from "../../core/text.ts";
import { displayPath, sameContent, type TreeChange } from "../../core/tree.ts";
import type { Store } from "../../store/store.ts";
import { CACHE } from "../../store/ecosystems/caches.ts";
import { changedFiles, filesDiffer } from "../../store/trace/comparison.ts";
import type { Draft } from "../../store/trace/draft.ts";
import { earlierTrees, type Position } from "../../store/trace/steps.ts";
import { siteOf } from "../workspace/site.ts";
import { isUnstorable, type Workspace, type WorkspaceRequest, type Workspaces } from "../workspace/workspace.ts";
import type { OutsideActions } from "./outside.ts";
import type { Secrets } from "./secrets.ts";

const NO_NETWORK = "This runs with no network.";
/** With any host granted, programs are set to use the proxy. No name lies under `invalid`. */
const PROXY_ONLY = { fetchOnly: ["nowhere.invalid"] };
const BETWEEN_STEPS = "The network is open only while a step runs.";
const MAX_NAMED = 10;

interface Step {
  store: Store;
  position: Position;
  draft: Draft;
  secrets: Secrets;
  outside: OutsideActions;
  signal: AbortSignal;
  notes: string[];
}

/** Ignored ones too, such as an install that must be repeated, but no caches. A new folder stands for all that it holds. */
async function changedPaths({ trees }: Store, before: Hash, after: Hash): Promise<string[]> {
  const counts = ({ path }: TreeChange) => ![CACHE, /^\.git$/].some((name) => name.test(posix.basename(path)));
  const enter = (change: TreeChange) => counts(change) && change.before?.type === change.after?.type;
  const paths: string[] = [];
  for await (const change of trees.diff(await trees.workspace(before), await trees.workspace(after), enter)) {
    if (!counts(change) || sameContent(change.before, change.after)) continue;
    paths.push(displayPath(change.path) + ((change.after ?? change.before)?.type === "directory" ? "/" : ""));
  }
  return paths;
}

function named(paths: string[]): string {
  const more = paths.length > MAX_NAMED ? ` and ${paths.length - MAX_NAMED} more` : "";
  return (
    paths
      .slice(0, MAX_NAMED)
      .map((path) => oneLine(path, 200))
      .join(", ") + more
  );
}

/** A step's way to the run's files: its workspace, and scratch copies of any tree. */
export class StepFiles {
  /** Set for a step that may only look. It says why, of changes to files and of connections that could act. */
  readOnly: { changes: string; connections: string } | undefined;
  /** Such a step changed files that `apply` would have delivered. */
  hasDiscardedWork = false;
  #workspace: Workspace | undefined;
  #isDirty = false;

  constructor(
    private readonly workspaces: Workspaces,
    private readonly step: Step,
  ) {}

  /** The run's files as of the last step. By default, all its services are up. */
  async workspace(services?: Service[]): Promise<Workspace> {
    const { position, draft, outside, signal, notes } = this.step;
    const { run, step, state } = position;
    if (this.#workspace === undefined) {
      // Setup is the owner's, and what it installs lies outside what the agent may write.
      const request = await this.#requestFor(step.tree, state.next.type === "setup" ? { write: undefined } : {});
      this.#workspace = await this.workspaces.take(run.id, request);
      this.#workspace.egress.setListener(
        outside.listener([], ({ isHarmless }) => (isHarmless ? undefined : this.readOnly?.connections)),
      );
    }
    const { started, problems } = await this.#workspace.startServices(services ?? (await draft.services()), signal);
    const restarted = started.filter((name) => state.services.some((service) => service.name === name));
    if (restarted.length > 0) notes.push(`Restarted on the current files, with empty memory: ${restarted.join(", ")}.`);
    notes.push(...problems);
    return this.#workspace;
  }

  /** Makes the workspace's files this step's. */
  async snapshot(): Promise<void> {
    const { store, position, draft, signal, notes } = this.step;
    const workspace = await this.workspace([]);
    try {
      if (this.readOnly) {
        const batch = store.blobs.batch();
        const { tree } = await workspace.snapshot(batch, signal);
        if (await filesDiffer(store, draft.tree, tree)) {
          const changed = await changedFiles(store, { ...position, step: { ...position.step, tree } }, draft.tree);
          this.hasDiscardedWork = changed.some((path) => !path.split("/").some((name) => CACHE.test(name)));
          const paths = await changedPaths(store, draft.tree, tree);
          if (paths.length > 0) notes.push(`${this.readOnly.changes}: ${named(paths)}.`);
        }
        return batch.discard();
      }
      const { tree, leftOut } = await workspace.snapshot(draft.batch, signal);
      draft.tree = tree;
      if (leftOut.length === 0 || workspace.services.any) return;
      const paths = leftOut.slice(0, 5).map(({ path }) => displayPath(path).replace(/^workspace\//, ""));
      notes.push(`Sockets and FIFOs are not kept: ${plural(leftOut.length, "path")}, such as ${paths.join(", ")}.`);
      this.#isDirty = tree === position.step.tree;
    } catch (error) {
      if (!isUnstorable(error)) throw error;
      this.dropChanges(error instanceof RefusedError ? error.message : "A path is too long to be stored.");
    }
  }

  dropChanges(cause: string): void {
    this.step.notes.push(`${cause} This step's changes to files were thrown away.`);
    this.#isDirty = true;
  }

  /**
   * Runs `use` on a clean copy of a tree, and throws the copy away. So all of that copy may be written. `isProbe`: its
   * programs act as if they had a network, so that what they ask for is on record.
   */
  async withScratchCopy<Result>(
    { tree, network, isProbe }: { tree: Hash; network: boolean; isProbe?: boolean },
    use: (copy: Workspace) => Promise<Result>,
  ): Promise<Result> {
    const request = await this.#requestFor(tree, { write: undefined, ...(isProbe && PROXY_ONLY) });
    return this.workspaces.withScratchCopy(request, (copy) => {
      copy.egress.setListener(
        this.step.outside.listener(copy.connections, () => (network && !isProbe ? undefined : NO_NETWORK)),
      );
      return use(copy);
    });
  }

  /** Keeps granted values and this mount's own paths out of a text for the prompt or the trace. */
  async clean(text: string): Promise<string> {
    return this.#workspace?.clean(text) ?? this.step.secrets.redact(text);
  }

  confinement(): Promise<Confinement> {
    return this.workspaces.confinement();
  }

  /** Drover's own servers, which no grant reaches. */
  forbidden(): Destination[] {
    return this.workspaces.forbidden();
  }

  /** Call once, with the position that this attempt committed, if it did. */
  close(committed: Position | undefined): void {
    if (this.#workspace === undefined) return;
    this.#workspace.egress.setListener({ closedReason: BETWEEN_STEPS });
    if (committed === undefined) this.workspaces.discard(this.#workspace);
    else this.workspaces.putBack(committed.run.id, this.#workspace, this.#isDirty ? undefined : committed.step.tree);
  }

  async #requestFor(tree: Hash, overrides: Task["grants"]): Promise<WorkspaceRequest> {
    const { store, position, draft, secrets, signal } = this.step;
    const { grants, services = [] } = await draft.task();
    return {
      site: siteOf(position.run.spec),
      tree,
      nearby: () => earlierTrees(store, position),
      affinity: position.run.id,
      grants: { ...grants, ...overrides },
      ports: services.flatMap(({ port }) => port ?? []),
      variables: await secrets.granted(),
      limits: draft.state.limits,
      signal,
    };
  }
}
