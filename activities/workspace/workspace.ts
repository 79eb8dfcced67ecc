import { isUtf8 } from "node:buffer";
import { errorCode, RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import type { Connection } from "../../core/sandbox/hosts.ts";
import type { Service } from "../../core/task/task.ts";
import { toBytePath } from "../../core/tree.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import type { Egress } from "../network/index.ts";
import type { CapturedOutput, Command, CommandResult } from "../sandbox/types.ts";
import { outputText, startedIn } from "./bash.ts";
import { Redactor } from "./redactor.ts";
import { Services } from "./services.ts";
import type { Mount, Snapshot } from "./types.ts";

interface WorkspaceParts {
  mount: Mount;
  mountedTree: Hash;
  /** Where commands start. */
  folder: string | undefined;
  tmpDirectory: string;
  egress: Egress;
  /** Differs between two workspaces that are confined differently. */
  policy: string;
  defaults: Required<Pick<Command, "env" | "limits">>;
}

interface WorkspaceCommand extends Command {
  /** Start at the workspace's root, whatever the run's folder. */
  isAtRoot?: true;
}

interface WorkspaceResult extends CommandResult {
  /** It was refused a path that this mount has elsewhere. Once cleaned, its output no longer shows that. */
  metUntranslatedPath?: boolean;
}

/** Whether a snapshot failed because of the files: too many, too large or too deep. */
export function isUnstorable(error: unknown): boolean {
  return error instanceof RefusedError || errorCode(error) === "ENAMETOOLONG";
}

/** A mount, with a run's variables and limits, and the services in it. Only one attempt holds it at a time. */
export class Workspace {
  readonly services: Services;
  /** Those of a scratch copy. */
  readonly connections: Connection[] = [];
  /** For whoever must write back what it reads. Its output has yet to go through `clean`. */
  readonly verbatim: Pick<Workspace, "run"> & Pick<Mount, "local">;
  readonly #redactor: Redactor;
  #last: Snapshot | undefined;

  constructor(readonly parts: WorkspaceParts) {
    const { mount, defaults } = parts;
    const run = ({ isAtRoot, ...command }: WorkspaceCommand) => {
      const words = command.argv.map((word) => mount.local(word));
      const argv = isAtRoot ? words : startedIn(parts.folder, words);
      return mount.sandbox.run({ limits: defaults.limits, ...command, argv, env: { ...defaults.env, ...command.env } });
    };
    this.verbatim = { run, local: (text) => mount.local(text) };
    this.#redactor = new Redactor(defaults.env);
    // A service prints and writes for as long as the run lasts.
    const limits = { ...defaults.limits, outputBytes: undefined, diskBytes: undefined };
    this.services = new Services({
      run: (command) => run({ ...command, limits }),
      isListening: (port) => mount.sandbox.isListening(port),
      clean: (text) => this.clean(text),
    });
  }

  get mount(): Mount {
    return this.parts.mount;
  }

  get tmpDirectory(): string {
    return this.parts.tmpDirectory;
  }

  get tree(): Hash {
    return this.#last?.tree ?? this.parts.mountedTree;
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

  setListener(listener: Parameters<Egress["setListener"]>[0]): void {
    this.parts.egress.setListener(listener);
  }

  /** Services are paused meanwhile, so their files are as a crash would have left them. */
  async snapshot(batch: BlobBatch, signal: AbortSignal): Promise<Snapshot> {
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
    this.parts.egress.close();
    return this.mount.close(isCommitted ? this.#last : undefined);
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
