import { closeSync, openSync } from "node:fs";
import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { join } from "node:path";
import { execa, type Subprocess } from "execa";
import { realFolders, SYSTEM_FOLDERS } from "./policy.ts";
import { RelayServer } from "./relay.ts";
import type { LauncherOptions, Sandbox, SandboxFiles } from "./sandbox.ts";
import { Channel } from "./wire.ts";

/** Higher than any that exists. */
const NEWEST_ABI = 1000;

/** Longer than native/pause.c may take. */
const ANSWER_TIMEOUT_MS = 90_000;

type Kind = SandboxFiles["type"];

interface ProcessParts {
  directory: string;
  channel: Channel;
  exited: Promise<unknown> & Pick<Subprocess, "kill">;
  answerTimeoutMs: number;
  /** The launcher's first message. */
  greeting: string;
}

/** One native launcher, with the folder of its sockets. native/launcher.h says what a holder and an init are. */
export class LauncherProcess {
  /** Those not yet closed. */
  readonly sandboxes = new Set<Sandbox>();
  readonly landlockAbi: number;
  /** The system folders that it shows with root's files given to nobody. */
  readonly remappedFolders: string[];
  readonly relays: RelayServer;
  readonly #directoryFd: number;
  readonly #spareHolders = new Map<Kind, Channel>();
  #isClosing = false;
  #lastPing = Promise.resolve(true);

  private constructor(private readonly parts: ProcessParts) {
    const [abi, ...remappedFolders] = parts.greeting.split("\n");
    this.landlockAbi = Number(abi);
    this.remappedFolders = remappedFolders;
    this.#directoryFd = openSync(parts.directory, "r");
    this.relays = new RelayServer(this.#socketPath("outlet.socket"));
  }

  static async start(
    program: string,
    { stateDirectory, landlockAbi = NEWEST_ABI, answerTimeoutMs = ANSWER_TIMEOUT_MS }: LauncherOptions,
  ): Promise<LauncherProcess> {
    await mkdir(stateDirectory, { recursive: true, mode: 0o700 });
    const directory = await mkdtemp(join(stateDirectory, "launcher-"));
    await Promise.all(["root", "overlay"].map((name) => mkdir(join(directory, name))));
    // Detached, to be out of reach of a terminal's Ctrl-C. It ends when its standard input does.
    const exited = execa(program, [String(landlockAbi), ...realFolders(SYSTEM_FOLDERS)], {
      cwd: directory,
      env: {},
      extendEnv: false,
      detached: true,
      buffer: false,
      reject: false,
      stderr: "ignore",
    });
    const channel = new Channel(exited.stdout, exited.stdin, answerTimeoutMs);
    try {
      const greeting = await channel.receiveAnswer();
      return new LauncherProcess({ directory, channel, exited, answerTimeoutMs, greeting });
    } catch (error) {
      channel.destroy();
      exited.kill("SIGKILL");
      await exited;
      await rm(directory, { recursive: true });
      throw error;
    }
  }

  pathOf(name: string): string {
    return join(this.parts.directory, name);
  }

  connect(socketName: string): Channel {
    return Channel.connect(this.#socketPath(socketName), this.parts.answerTimeoutMs);
  }

  /** A process that waits for its plan. */
  takeHolder(kind: Kind): Channel {
    const holder = this.#spareHolders.get(kind) ?? this.connect(`${kind}.socket`);
    this.#spareHolders.delete(kind);
    return holder;
  }

  /** Creating namespaces is a third of the work of opening a sandbox, and needs no plan. */
  prepareHolder(kind: Kind): void {
    if (!this.#isClosing && !this.#spareHolders.has(kind)) this.#spareHolders.set(kind, this.connect(`${kind}.socket`));
  }

  /** Goes through a descriptor, because a socket's path may have 107 bytes at most. */
  #socketPath(name: string): string {
    return `/proc/self/fd/${this.#directoryFd}/${name}`;
  }

  /** Asks it, because news of its exit may still be on the way. */
  isAlive(): Promise<boolean> {
    const ping = (): Promise<boolean> =>
      this.parts.channel.ask(Buffer.alloc(0)).then(
        () => true,
        () => false,
      );
    return (this.#lastPing = this.#lastPing.then(ping));
  }

  async close(): Promise<void> {
    this.#isClosing = true;
    for (const holder of this.#spareHolders.values()) holder.destroy();
    await Promise.all([...this.sandboxes].map((sandbox) => sandbox.close()));
    if (!(await this.parts.channel.close())) this.parts.exited.kill("SIGKILL");
    await this.parts.exited;
    await this.relays.close();
    closeSync(this.#directoryFd);
    await rm(this.parts.directory, { recursive: true, force: true });
  }
}
