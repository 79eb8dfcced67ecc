import { closeSync, openSync } from "node:fs";
import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { join, resolve } from "node:path";
import { execa } from "execa";
import { compileLauncher } from "./compile.ts";
import { type LauncherLink, openSandbox } from "./native-sandbox.ts";
import { PolicyCache, realFolders, SYSTEM_FOLDERS } from "./policy.ts";
import { RelayServer } from "./relay.ts";
import {
  type LauncherOptions,
  type Sandbox,
  SandboxDiedError,
  SandboxError,
  type SandboxFiles,
  type SandboxSpec,
} from "./sandbox.ts";
import { Channel } from "./wire.ts";

const MAX_LAYERS = 50;

/** Higher than any that exists. */
const NEWEST_ABI = 1000;

interface Instance {
  native: LauncherProcess;
  policies: PolicyCache;
}

/** Opens sandboxes through one small native process, which forks far faster than the worker could. */
export class Launcher {
  readonly #options: LauncherOptions;
  /** A dead launcher's sandboxes keep their `root` until they are closed, so every instance is kept. */
  readonly #instances: LauncherProcess[] = [];
  readonly #opening = new Set<Promise<Sandbox>>();
  #current: Promise<Instance>;
  #closing: Promise<void> | undefined;

  private constructor(options: LauncherOptions) {
    this.#options = {
      landlockAbi: options.landlockAbi,
      cacheDirectory: resolve(options.cacheDirectory),
      stateDirectory: resolve(options.stateDirectory),
    };
    this.#current = this.#startInstance();
  }

  static async start(options: LauncherOptions): Promise<Launcher> {
    const launcher = new Launcher(options);
    try {
      await launcher.#current;
    } catch (error) {
      await launcher.close();
      throw error;
    }
    return launcher;
  }

  async landlockAbi(): Promise<number> {
    return (await this.#current).native.landlockAbi;
  }

  async open(spec: SandboxSpec): Promise<Sandbox> {
    if (this.#closing !== undefined) throw new SandboxError("The launcher is closed.");
    const layerCount = spec.files.type === "overlay" ? spec.files.lowerDirectories.length : 1;
    if (layerCount < 1 || layerCount > MAX_LAYERS) {
      throw new SandboxError(`A sandbox takes 1 to ${MAX_LAYERS} layers, not ${layerCount}.`);
    }
    const opening = this.#openOrRestart(spec);
    this.#opening.add(opening);
    try {
      return await opening;
    } finally {
      this.#opening.delete(opening);
    }
  }

  /** Closes every sandbox that is still open. */
  close(): Promise<void> {
    return (this.#closing ??= this.#shutDown());
  }

  async #shutDown(): Promise<void> {
    await Promise.allSettled(this.#opening);
    await Promise.all(this.#instances.map((instance) => instance.close()));
  }

  async #startInstance(): Promise<Instance> {
    const { cacheDirectory, stateDirectory } = this.#options;
    const native = await LauncherProcess.start(await compileLauncher(cacheDirectory), this.#options);
    this.#instances.push(native);
    return { native, policies: new PolicyCache([cacheDirectory, stateDirectory], native.remappedFolders) };
  }

  async #openOrRestart(spec: SandboxSpec): Promise<Sandbox> {
    const open = async ({ native, policies }: Instance): Promise<Sandbox> =>
      openSandbox(native, spec, await policies.get(spec));
    const tried = this.#current;
    const instance = await tried.catch(() => undefined);
    if (instance !== undefined) {
      try {
        return await open(instance);
      } catch (error) {
        if (!(error instanceof SandboxDiedError)) throw error;
        // Only the spare holder died, or this one before it was ready.
        if (await instance.native.isAlive()) return open(instance);
      }
    }
    if (this.#current === tried) this.#current = this.#startInstance();
    return open(await this.#current);
  }
}

type Kind = SandboxFiles["type"];

interface ProcessParts {
  directory: string;
  channel: Channel;
  exited: Promise<unknown>;
  /** The launcher's first message. */
  greeting: string;
}

/** One instance of the native launcher, with the folder that holds its sockets. */
class LauncherProcess implements LauncherLink {
  readonly sandboxes = new Set<Sandbox>();
  readonly landlockAbi: number;
  /** The system folders that it shows with root's files given to nobody. */
  readonly remappedFolders: string[];
  readonly relays: RelayServer;
  readonly #parts: ProcessParts;
  readonly #directoryFd: number;
  readonly #spareHolders = new Map<Kind, Channel>();
  #isClosing = false;
  #lastPing = Promise.resolve(true);

  private constructor(parts: ProcessParts) {
    const [abi, ...remappedFolders] = parts.greeting.split("\n");
    this.landlockAbi = Number(abi);
    this.remappedFolders = remappedFolders;
    this.#parts = parts;
    this.#directoryFd = openSync(parts.directory, "r");
    this.relays = new RelayServer(this.#socketPath("outlet.socket"));
  }

  static async start(
    program: string,
    { stateDirectory, landlockAbi = NEWEST_ABI }: LauncherOptions,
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
    const channel = new Channel(exited.stdout, exited.stdin);
    try {
      const greeting = (await channel.receive()).payload.toString();
      return new LauncherProcess({ directory, channel, exited, greeting });
    } catch (error) {
      channel.destroy();
      await exited;
      await rm(directory, { recursive: true });
      throw error;
    }
  }

  pathOf(name: string): string {
    return join(this.#parts.directory, name);
  }

  connect(socketName: string): Channel {
    return Channel.connect(this.#socketPath(socketName));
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
      this.#parts.channel.ask(Buffer.alloc(0)).then(
        () => true,
        () => false,
      );
    return (this.#lastPing = this.#lastPing.then(ping));
  }

  async close(): Promise<void> {
    this.#isClosing = true;
    for (const holder of this.#spareHolders.values()) holder.destroy();
    await Promise.all([...this.sandboxes].map((sandbox) => sandbox.close()));
    await this.#parts.channel.close();
    await this.#parts.exited;
    await this.relays.close();
    closeSync(this.#directoryFd);
    await rm(this.#parts.directory, { recursive: true, force: true });
  }
}
