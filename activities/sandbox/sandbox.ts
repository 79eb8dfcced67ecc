import { randomUUID } from "node:crypto";
import { chmodSync, closeSync, constants, existsSync, fstatSync, openSync, rmSync, symlinkSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { errorCode } from "../../core/errors.ts";
import { RunningCommand } from "./command.ts";
import type { LauncherProcess } from "./launcher-process.ts";
import { AGENT_ID, HOST_NAME, type Policy } from "./policy.ts";
import type { Command, CommandResult, Sandbox, SandboxSpec } from "./types.ts";
import { type Channel, encodeWords, SandboxDiedError, SandboxError } from "./wire.ts";

const TCP_LISTEN = "0A";
const SPARE_DELAY_MS = 3;

interface Parts {
  launcher: LauncherProcess;
  holder: Channel;
  /** Of the socket for commands, in the launcher's folder. */
  name: string;
  /** The holder's folder in /proc. Unlike its path, this never comes to mean another process. */
  processFd: number;
  overlayFd: number;
  workDirectory: string;
  environment: Record<string, string>;
}

export async function openSandbox(launcher: LauncherProcess, spec: SandboxSpec, policy: Policy): Promise<Sandbox> {
  const name = randomUUID();
  if (spec.files.type !== "overlay") throw new SandboxError("This launcher opens overlays only.");
  const { upperDirectory, workDirectory, lowerDirectories } = spec.files;
  const plan = [
    [String(AGENT_ID), HOST_NAME, name, spec.workspacePath],
    ["overlay", upperDirectory, workDirectory, String(lowerDirectories.length), ...lowerDirectories],
    ["write", spec.tmpDirectory, "/tmp"],
    policy.steps,
  ];
  const request = encodeWords(plan.flat());
  const holder = launcher.takeHolder();
  const opened: number[] = [];
  const openFolder = (path: string): number => {
    const fd = openSync(path, constants.O_RDONLY | constants.O_DIRECTORY);
    opened.push(fd);
    return fd;
  };
  try {
    const pid = (await holder.receive()).payload.toString();
    const [fd, device] = (await holder.ask(request)).split(" ");
    const processFd = openFolder(`/proc/${pid}`);
    const overlayFd = openFolder(`/proc/self/fd/${processFd}/fd/${fd}`);
    if (String(fstatSync(overlayFd).dev) !== device) throw new SandboxDiedError();
    const { environment } = policy;
    return new OverlaySandbox({ launcher, holder, name, processFd, overlayFd, workDirectory, environment });
  } catch (error) {
    for (const fd of opened) closeSync(fd);
    await holder.close();
    unlockWorkDirectory(workDirectory);
    rmSync(launcher.pathOf(name), { force: true });
    throw errorCode(error) === "ENOENT" ? new SandboxDiedError(error) : error;
  }
}

/** The kernel leaves folders there with mode 000, which an ordinary user could not remove. */
function unlockWorkDirectory(workDirectory: string): void {
  for (const name of ["work", "work/incompat", "work/incompat/volatile"]) {
    const path = join(workDirectory, name);
    if (existsSync(path)) chmodSync(path, 0o700);
  }
}

class OverlaySandbox implements Sandbox {
  readonly root: string;
  readonly #parts: Parts;
  readonly #running = new Set<RunningCommand>();
  /** Settles when the last pause that was asked for is over. Pauses take turns. */
  #pauses: Promise<unknown> | undefined;
  /** The latest exchange with the holder. */
  #exchange: Promise<unknown> = Promise.resolve();
  /** An init that has confined itself and waits for a command. */
  #spareInit: Channel | undefined;
  #spareTimer: NodeJS.Timeout | undefined;
  #closing: Promise<void> | undefined;

  constructor(parts: Parts) {
    this.#parts = parts;
    // A descriptor's number is used again after close. A link with a name of its own is not.
    this.root = parts.launcher.pathOf(`${parts.name}.root`);
    symlinkSync(`/proc/${process.pid}/fd/${parts.overlayFd}`, this.root);
    parts.launcher.sandboxes.add(this);
    this.#prepareSparesSoon();
  }

  async run(command: Command): Promise<CommandResult> {
    if (command.argv.length === 0) throw new SandboxError("A command needs a program to run.");
    while (this.#pauses !== undefined) await this.#pauses;
    command.signal?.throwIfAborted();
    this.#assertOpen();
    const { launcher, name, environment } = this.#parts;
    const init = this.#spareInit ?? launcher.connect(name);
    this.#spareInit = undefined;
    clearTimeout(this.#spareTimer);
    const running = new RunningCommand(init, { ...command, env: { ...environment, ...command.env } });
    this.#running.add(running);
    try {
      return await running.result;
    } finally {
      this.#running.delete(running);
      this.#prepareSparesSoon();
    }
  }

  async whilePaused<T>(action: () => Promise<T>): Promise<T> {
    const turn = Promise.resolve(this.#pauses).then(() => this.#pauseFor(action));
    const over = turn.catch(() => {});
    this.#pauses = over;
    try {
      return await turn;
    } finally {
      if (this.#pauses === over) this.#pauses = undefined;
    }
  }

  async isListening(port: number): Promise<boolean> {
    this.#assertOpen();
    const ending = `:${port.toString(16).toUpperCase().padStart(4, "0")}`;
    const tables = await Promise.all([this.#readSocketTable("tcp"), this.#readSocketTable("tcp6")]);
    return tables
      .flatMap((table) => table.split("\n"))
      .some((row) => {
        const [, address, , state] = row.trim().split(/\s+/);
        return state === TCP_LISTEN && address?.endsWith(ending) === true;
      });
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#shutDown());
  }

  /** Waits a moment, so as not to slow down a `run` or `close` that follows at once. */
  #prepareSparesSoon(): void {
    const { launcher, name } = this.#parts;
    clearTimeout(this.#spareTimer);
    this.#spareTimer = setTimeout(() => {
      launcher.prepareHolder();
      if (this.#closing === undefined) this.#spareInit ??= launcher.connect(name);
    }, SPARE_DELAY_MS).unref();
  }

  #assertOpen(): void {
    if (this.#closing !== undefined) throw new SandboxError("The sandbox is closed.");
  }

  async #pauseFor<T>(action: () => Promise<T>): Promise<T> {
    this.#assertOpen();
    if (this.#running.size === 0) return action();
    await Promise.all([...this.#running].map((command) => command.started));
    await this.#tellHolder("pause");
    try {
      return await action();
    } finally {
      if (this.#closing === undefined) await this.#tellHolder("resume");
    }
  }

  async #tellHolder(request: "pause" | "resume"): Promise<void> {
    this.#assertOpen();
    await (this.#exchange = this.#parts.holder.ask(encodeWords([request])));
  }

  async #readSocketTable(name: "tcp" | "tcp6"): Promise<string> {
    try {
      return await readFile(`/proc/self/fd/${this.#parts.processFd}/net/${name}`, "latin1");
    } catch (error) {
      if (name === "tcp6" && errorCode(error) === "ENOENT") return ""; // A kernel without IPv6.
      throw new SandboxDiedError(error);
    }
  }

  async #shutDown(): Promise<void> {
    const { launcher, holder, name, processFd, overlayFd } = this.#parts;
    this.#spareInit?.destroy();
    // Each init ends its own command first, so that no folder is left half renamed.
    for (const command of this.#running) command.abort(new SandboxError("The sandbox was closed."));
    await Promise.allSettled([this.#exchange, ...[...this.#running].map((command) => command.result)]);
    rmSync(this.root, { force: true });
    closeSync(overlayFd);
    closeSync(processFd);
    const gone = holder.close();
    rmSync(launcher.pathOf(name), { force: true });
    await gone;
    unlockWorkDirectory(this.#parts.workDirectory);
    launcher.sandboxes.delete(this);
  }
}
