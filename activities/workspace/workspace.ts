import { isUtf8 } from "node:buffer";
import { availableParallelism, totalmem } from "node:os";
import { errorCode, RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import type { Confinement } from "../../core/run/step.ts";
import { type Grants, readablePaths, writablePaths } from "../../core/sandbox/grants.ts";
import type { Connection, Destination } from "../../core/sandbox/hosts.ts";
import type { Limits } from "../../core/task/limits.ts";
import type { Service } from "../../core/task/task.ts";
import { toBytePath } from "../../core/tree.ts";
import { sizeBytes } from "../../core/units.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import { Egress } from "../network/egress.ts";
import type { CapturedOutput, Command, CommandLimits, CommandResult } from "../sandbox/sandbox.ts";
import { outputText, startedIn } from "./bash.ts";
import type { Mount, MountRequest, Snapshot, WorkspaceBackend } from "./mount.ts";
import { Redactor } from "./redactor.ts";
import { Services } from "./services.ts";
import type { TempFolders } from "./temp-folders.ts";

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
  /** Drover's own servers. */
  forbidden: () => Destination[];
}

/** What a run keeps on this worker between steps. */
interface Cached {
  tmpDirectory: string;
  workspace?: Workspace;
}

/** Hands out workspaces. All that it keeps is a cache: any of it can be made again from the store. */
export class Workspaces {
  readonly #cached = new Map<string, Cached>();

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

  /** Takes the run's workspace out of the cache, so an attempt that overlaps this one gets another. */
  take(runId: string, request: WorkspaceRequest): Promise<Workspace> {
    const cached = this.#cached.get(runId);
    this.#cached.delete(runId);
    const kept = cached?.workspace;
    if (kept?.tree === request.tree && kept.key === keyOf(request)) return Promise.resolve(kept);
    if (kept) this.parts.temp.inBackground(kept.close());
    return this.#open(request, cached?.tmpDirectory);
  }

  /** After a commit. `tree` is the committed one, or undefined if the step's changes were not kept. */
  putBack(runId: string, workspace: Workspace, tree: Hash | undefined): void {
    this.#drop(runId);
    const { tmpDirectory, mountedTree } = workspace;
    const isCurrent = tree === workspace.tree;
    // Closing a changed mount freezes its files for forks and scratch copies. A service needs its mount to stay.
    const stays = isCurrent && (workspace.services.any || tree === mountedTree);
    if (!stays) this.parts.temp.inBackground(workspace.close({ isCommitted: isCurrent }));
    this.#cached.set(runId, stays ? { tmpDirectory, workspace } : { tmpDirectory });
  }

  /** After a failed attempt, so that the next one starts from clean files. */
  discard(workspace: Workspace): void {
    this.parts.temp.inBackground(workspace.close().finally(() => this.parts.temp.discard(workspace.tmpDirectory)));
  }

  /** Ends whatever the run has on this worker, services included. */
  release(runId: string): void {
    this.#drop(runId);
    // A back end that cannot open has nothing to release, and the next step says why.
    const opened = this.parts.backend().catch(() => undefined);
    this.parts.temp.inBackground(opened.then((backend) => backend?.release?.(runId)));
  }

  /** For a worker that is about to exit. An open mount would leave folders that `rm -rf` cannot remove. */
  async close(): Promise<void> {
    for (const runId of this.runIds()) this.#drop(runId);
    await this.parts.temp.close();
  }

  async confinement(): Promise<Confinement> {
    return (await this.parts.backend()).confinement;
  }

  forbidden(): Destination[] {
    return this.parts.forbidden();
  }

  runIds(): string[] {
    return [...this.#cached.keys()];
  }

  async #open(request: WorkspaceRequest, tmpDirectory = this.parts.temp.make()): Promise<Workspace> {
    try {
      const { site, tree, nearby, affinity, signal, grants, ports } = request;
      const { network = [], fetchOnly = [] } = grants;
      const forbidden = this.parts.forbidden();
      const egress = new Egress({ network, fetchOnly, forbidden });
      const access = {
        writable: writablePaths(grants),
        readable: readablePaths(grants, site.host.home),
        egress,
        ports,
        closedPorts: forbidden.map(({ port }) => port),
      };
      const backend = await this.parts.backend();
      const mount = await backend.mount({ site, tree, nearby, affinity, signal, tmpDirectory, access });
      return new Workspace(request, mount, egress, tmpDirectory);
    } catch (error) {
      this.parts.temp.discard(tmpDirectory);
      throw error;
    }
  }

  #drop(runId: string): void {
    const cached = this.#cached.get(runId);
    this.#cached.delete(runId);
    if (cached?.workspace) this.discard(cached.workspace);
    else if (cached) this.parts.temp.discard(cached.tmpDirectory);
  }
}

interface WorkspaceCommand extends Command {
  /** Start at the workspace's root, whatever the run's folder. */
  isAtRoot?: true;
}

interface WorkspaceResult extends CommandResult {
  /** It was refused a path that this mount has elsewhere. Once cleaned, its output no longer shows that. */
  metUntranslatedPath?: boolean;
}

/** A mount, with a run's variables and limits, and the services in it. Only one attempt holds it at a time. */
export class Workspace {
  readonly key: string;
  readonly mountedTree: Hash;
  /** Where commands start. */
  readonly folder: string | undefined;
  readonly limits: CommandLimits;
  readonly services: Services;
  /** Those of a scratch copy. */
  readonly connections: Connection[] = [];
  /** For whoever must write back what it reads. Its output has yet to go through `clean`. */
  readonly verbatim: Pick<Workspace, "run"> & Pick<Mount, "local">;
  readonly #redactor: Redactor;
  #last: Snapshot | undefined;
  /** A paused process can be woken, and what it wrote during a snapshot may be missing from every later one. */
  #mayHaveUnseenWrites = false;

  constructor(
    request: WorkspaceRequest,
    readonly mount: Mount,
    readonly egress: Egress,
    readonly tmpDirectory: string,
  ) {
    const { variables } = request;
    this.key = keyOf(request);
    this.mountedTree = request.tree;
    this.folder = request.site.folder;
    this.limits = commandLimits(request.limits);
    const run = ({ isAtRoot, ...command }: WorkspaceCommand) => {
      const words = command.argv.map((word) => mount.local(word));
      const argv = isAtRoot ? words : startedIn(this.folder, words);
      return mount.sandbox.run({ limits: this.limits, ...command, argv, env: { ...variables, ...command.env } });
    };
    this.verbatim = { run, local: (text) => mount.local(text) };
    this.#redactor = new Redactor(variables);
    // A service prints for as long as the run lasts, and only the end of that is kept.
    const limits = { ...this.limits, outputBytes: undefined };
    this.services = new Services({
      run: (command) => run({ ...command, limits }),
      isListening: (port) => mount.sandbox.isListening(port),
      clean: (text) => this.clean(text),
    });
  }

  get tree(): Hash {
    return this.#last?.tree ?? this.mountedTree;
  }

  /** The output that it keeps has been through `clean`. */
  async run(command: WorkspaceCommand): Promise<WorkspaceResult> {
    const result = await this.verbatim.run(command);
    const refused = `${outputText(result.stderr)}\n${result.exitCode === 0 ? "" : outputText(result.stdout)}`
      .replace(/[‘’]/g, " ")
      .split("\n")
      .filter((line) => /permission denied|operation not permitted|EACCES/i.test(line));
    return {
      ...result,
      stdout: this.#redacted(result.stdout),
      stderr: this.#redacted(result.stderr),
      metUntranslatedPath: refused.some((line) => this.mount.local(line) !== line),
    };
  }

  /** Hides the values of granted variables, and this mount's own paths. */
  clean(text: string): string {
    return this.mount.canonical(this.#redactor.text(text));
  }

  /** Services are paused meanwhile, so their files are as a crash would have left them. */
  async snapshot(batch: BlobBatch, signal: AbortSignal): Promise<Snapshot> {
    this.#mayHaveUnseenWrites ||= this.services.any;
    this.#last = await this.mount.sandbox.whilePaused(() => this.mount.snapshot(batch, signal));
    return this.#last;
  }

  /** Starts, in order, those that this mount has not started yet. Returns their names, and what went wrong. */
  async startServices(services: Service[], signal: AbortSignal): Promise<{ started: string[]; problems: string[] }> {
    const missing = services.filter(({ name }) => !this.services.has(name));
    const problems: string[] = [];
    for (const service of missing) problems.push((await this.services.start(service, signal)) ?? "");
    return { started: missing.map(({ name }) => name), problems: problems.filter(Boolean) };
  }

  /** `isCommitted`: the last snapshot is in the store, and nothing has run since. */
  close({ isCommitted = false } = {}): Promise<void> {
    this.egress.close();
    return this.mount.close(isCommitted && !this.#mayHaveUnseenWrites ? this.#last : undefined);
  }

  /** A mount's own paths are printable ASCII, so they are found in output that is not UTF-8, or is cut mid-character. */
  #canonicalBytes(bytes: Buffer): Buffer {
    const replace = (text: string) => toBytePath(this.mount.canonical(text));
    return Buffer.from(bytes.toString("latin1").replace(/\/[ -~]+/g, replace), "latin1");
  }

  #redacted({ head, tail, totalBytes }: CapturedOutput): CapturedOutput {
    const missing = totalBytes - head.length - tail.length;
    const halves = missing > 0 ? [head, tail] : [Buffer.concat([head, tail]), Buffer.alloc(0)];
    const [first = head, last = tail] = halves.map((half) =>
      isUtf8(half) ? Buffer.from(this.clean(String(half))) : this.#canonicalBytes(this.#redactor.bytes(half)),
    );
    return { head: first, tail: last, totalBytes: first.length + last.length + missing };
  }
}

/** Differs between two workspaces that are confined differently. */
function keyOf({ grants, variables, limits }: WorkspaceRequest): string {
  return JSON.stringify([grants, variables, limits]);
}

/** The defaults are far above any ordinary build, and below what would take the worker down. */
function commandLimits({ processes, memory, disk = "20GB", output = "4GB" }: Limits): CommandLimits {
  return {
    processes: processes ?? Math.max(2048, 64 * availableParallelism()),
    memoryBytes:
      memory === undefined
        ? Math.floor(0.75 * Math.min(totalmem(), process.constrainedMemory() || Infinity))
        : sizeBytes(memory),
    diskBytes: sizeBytes(disk),
    outputBytes: sizeBytes(output),
  };
}

/** Whether a snapshot failed because of the files: too many, too large or too deep. */
export function isUnstorable(error: unknown): boolean {
  return error instanceof RefusedError || errorCode(error) === "ENAMETOOLONG";
}
