import type { Socket } from "node:net";
import type { ProjectEnvironment } from "../../core/sandbox/environment.ts";

const DEFAULT_KEEP_BYTES = 1024 * 1024;

export interface LauncherOptions {
  /** Where the compiled launcher is kept. */
  cacheDirectory: string;
  /** Owner-only scratch space of this worker. */
  stateDirectory: string;
  /** Use nothing of Landlock that is newer than this ABI. Default: all that the kernel has. */
  landlockAbi?: number;
  /** How long a native process may take to answer, or to end when told to, before it counts as hung. Default: 90 s. */
  answerTimeoutMs?: number;
}

/** Both kinds hold `workspace/`, `home/` and maybe `git/`. */
export type SandboxFiles = OverlayFiles | DirectoryFiles;

/** Mounted at the workspace's own path, in namespaces. */
export interface OverlayFiles {
  type: "overlay";
  /** Frozen layers, top first: 1 to 50. */
  lowerDirectories: string[];
  /** Exists and is empty. */
  upperDirectory: string;
  /** Exists, is empty, and is on the upper directory's file system. */
  workDirectory: string;
}

/**
 * Used where it lies, with no namespaces. Commands start in `root/workspace`, and entries of PATH inside
 * `workspacePath` lead there. The original `workspacePath` and `gitPath` cannot be read.
 */
interface DirectoryFiles {
  type: "directory";
  root: string;
}

type EgressRoute = { type: "proxy" } | { type: "relay"; port: number };

/** The only way out. Commands get proxy variables that name a loopback port. */
export interface EgressHandler {
  /** A connection to one of these ports of localhost, by IPv4 or IPv6, leaves the sandbox too. */
  relayedPorts: number[];
  /** Whether the proxy lets anything through. Only then is Node's `fetch` taught to use it, which slows its start. */
  hasGrantedHosts?: boolean;
  /** Takes over one connection, which allows half-open use. It is destroyed when the sandbox closes. */
  accept(socket: Socket, via: EgressRoute): void;
}

export interface SandboxSpec {
  files: SandboxFiles;
  /** The host folder that is TMPDIR, shown as /tmp on an overlay. It outlives the sandbox. */
  tmpDirectory: string;
  /** The original workspace: a host path with its links resolved. An overlay's `workspace/` appears there. */
  workspacePath: string;
  /** Where an overlay's `git/` appears. If one of the two lies inside the other, its mount point is created there. */
  gitPath?: string;
  /** The PATH and the home of the user who started the run. */
  host: { path: string; home: string };
  /** That user's packages and settings. */
  environment?: ProjectEnvironment;
  /** Never visible, even under a system folder. */
  hiddenPaths: string[];
  /**
   * Existing files and folders that may be written, relative to the workspace. Default: all of it. Home and TMPDIR
   * are always writable, and `git/` is if ".git" is listed. A path that is missing or leads through a link is refused.
   */
  writable?: string[];
  /** More absolute host paths to read. `hiddenPaths` and the original workspace stay hidden even inside them. */
  readable?: string[];
  egress?: EgressHandler;
  /** Where listeners cannot be told apart (macOS), the ports that commands may serve on. */
  ports?: number[];
}

export interface Sandbox {
  /**
   * A host path of its files, for the worker to read and write. An overlay's is a link, so end it with a slash for
   * `lstat`; it names the same files if the sandbox dies, and nothing after `close`.
   */
  readonly root: string;
  /** A short link to its temporary folder, where TMPDIR is not that folder itself. */
  readonly tmpAlias?: string;
  /**
   * Several commands may run at once; they share files and loopback. Rejects if the sandbox dies or is closed, and
   * with the signal's reason once an aborted command is dead.
   */
  run(command: Command): Promise<CommandResult>;
  /** Runs the action while every process is stopped. New commands and other pauses wait, so it must not await them. */
  whilePaused<T>(action: () => Promise<T>): Promise<T>;
  /** Whether something accepts TCP connections on this port of the sandbox's own loopback. Makes no connection. */
  isListening(port: number): Promise<boolean>;
  /** Resolves when all its processes are gone and nothing is mounted. A dead sandbox needs closing too. */
  close(): Promise<void>;
}

export type StreamName = "stdout" | "stderr";

/** Past one of these, the command's whole tree is killed. */
export interface CommandLimits {
  processes?: number;
  memoryBytes?: number;
  /** Growth of the workspace, home and TMPDIR while it runs, other commands' writes included. */
  diskBytes?: number;
  outputBytes?: number;
}

export type LimitName = "processes" | "memory" | "disk" | "output";

export interface Command {
  argv: string[];
  /** Default: empty. */
  stdin?: Buffer;
  /** Added to the sandbox's own variables. */
  env?: Record<string, string>;
  /** Counts only the time for which the machine was awake. */
  timeoutMs?: number;
  limits?: CommandLimits;
  signal?: AbortSignal;
  /** Bytes kept per stream: the first half and the last half. Default: 1 MiB. */
  keepBytes?: number;
  /** Sees all output live. A returned promise holds the command back, until it is killed. A throw kills it. */
  onOutput?: (stream: StreamName, chunk: Buffer) => void | Promise<void>;
}

/** `head` and `tail` together are everything when `totalBytes` is at most `keepBytes`. */
export interface CapturedOutput {
  head: Buffer;
  tail: Buffer;
  totalBytes: number;
}

export interface CommandResult {
  /** 128 + n for signal n. 127 or 126, with a message on stderr, if the program could not be started. */
  exitCode: number;
  timedOut: boolean;
  /** The limit for which it was killed. */
  exceeded?: LimitName;
  stdout: CapturedOutput;
  stderr: CapturedOutput;
}

/** The launcher reported a failure, or died. No command's exit code is ever turned into this, nor the reverse. */
export class SandboxError extends Error {
  override name = "SandboxError";
}

export class SandboxDiedError extends SandboxError {
  constructor(cause?: unknown) {
    super("The sandbox has died.", { cause });
  }
}

export class SandboxHungError extends SandboxError {
  constructor() {
    super("The sandbox has stopped answering.");
  }
}

/** Keeps the start and the end of a stream, in bounded memory. */
export class OutputBuffer {
  readonly #headLimit: number;
  readonly #tailLimit: number;
  readonly #head: Buffer[] = [];
  #tail: Buffer[] = [];
  #tailBytes = 0;
  #totalBytes = 0;

  constructor(keepBytes = DEFAULT_KEEP_BYTES) {
    this.#headLimit = Math.ceil(keepBytes / 2);
    this.#tailLimit = Math.floor(keepBytes / 2);
  }

  /** Copies what it keeps: a small chunk may be a view of a large buffer. */
  add(chunk: Buffer): void {
    const headRoom = Math.max(0, this.#headLimit - this.#totalBytes);
    this.#totalBytes += chunk.length;
    if (headRoom > 0) this.#head.push(Buffer.from(chunk.subarray(0, headRoom)));
    if (chunk.length <= headRoom) return;
    this.#tail.push(Buffer.from(chunk.subarray(headRoom)));
    this.#tailBytes += chunk.length - headRoom;
    if (this.#tailBytes <= 4 * this.#tailLimit) return;
    this.#tail = [this.#lastBytes()];
    this.#tailBytes = this.#tailLimit;
  }

  result(): CapturedOutput {
    return { head: Buffer.concat(this.#head), tail: this.#lastBytes(), totalBytes: this.#totalBytes };
  }

  #lastBytes(): Buffer {
    return Buffer.concat(this.#tail).subarray(Math.max(0, this.#tailBytes - this.#tailLimit));
  }
}
