import { resolve } from "node:path";
import { compileLauncher } from "../../store/native/compile.ts";
import { LauncherProcess } from "./launcher-process.ts";
import { openSandbox } from "./native-sandbox.ts";
import { PolicyCache } from "./policy.ts";
import {
  type LauncherOptions,
  type Sandbox,
  SandboxDiedError,
  SandboxError,
  SandboxHungError,
  type SandboxSpec,
} from "./sandbox.ts";

const MAX_LAYERS = 50;

interface Instance {
  native: LauncherProcess;
  policies: PolicyCache;
}

/** Opens sandboxes through one small native process, which forks far faster than the worker could. */
export class Launcher {
  /** A dead launcher's sandboxes keep their `root` until they are closed, so every instance is kept. */
  readonly #instances: LauncherProcess[] = [];
  readonly #opening = new Set<Promise<Sandbox>>();
  #current: Promise<Instance>;
  #closing: Promise<void> | undefined;

  private constructor(private readonly options: LauncherOptions) {
    this.#current = this.#startInstance();
  }

  static async start(options: LauncherOptions): Promise<Launcher> {
    const [cacheDirectory, stateDirectory] = [resolve(options.cacheDirectory), resolve(options.stateDirectory)];
    const launcher = new Launcher({ ...options, cacheDirectory, stateDirectory });
    await launcher.#current.catch(async (error: unknown) => {
      await launcher.close();
      throw error;
    });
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
    return opening.finally(() => this.#opening.delete(opening));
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
    const { cacheDirectory, stateDirectory } = this.options;
    const native = await LauncherProcess.start(await compileLauncher(cacheDirectory), this.options);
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
        if (!(error instanceof SandboxDiedError || error instanceof SandboxHungError)) throw error;
        // Only the spare holder died, or this one before it was ready.
        if (await instance.native.isAlive()) return open(instance);
      }
    }
    if (this.#current === tried) this.#current = this.#startInstance();
    return open(await this.#current);
  }
}
