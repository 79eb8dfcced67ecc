import { randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { RunningCommand } from "./command.ts";
import { planDirectory } from "./directory-plan.ts";
import { environmentOf } from "./environment.ts";
import { type HeldFiles, holdDirectory, holdOverlay } from "./held-files.ts";
import type { LauncherProcess } from "./launcher-process.ts";
import { egressPorts } from "./outlet.ts";
import { planOverlay } from "./overlay-plan.ts";
import type { ReadPolicy } from "./policy.ts";
import { linkTmp } from "./tmp-links.ts";
import type { Command, CommandResult, Sandbox, SandboxFiles, SandboxSpec } from "./types.ts";
import { type Channel, encodeWords, SandboxError } from "./wire.ts";

const SPARE_DELAY_MS = 3;

interface Parts {
  launcher: LauncherProcess;
  holder: Channel;
  kind: SandboxFiles["type"];
  /** Of the socket for commands, in the launcher's folder. */
  name: string;
  files: HeldFiles;
  alias: string | undefined;
  environment: Record<string, string>;
}

export async function openSandbox(launcher: LauncherProcess, spec: SandboxSpec, policy: ReadPolicy): Promise<Sandbox> {
  const name = randomUUID();
  const ownPath = launcher.pathOf(`${name}.files`);
  const [plan, files] =
    spec.files.type === "overlay"
      ? [planOverlay(spec, spec.files, policy), holdOverlay(spec.files, ownPath)]
      : [
          planDirectory({ spec, root: spec.files.root, policy, memoryDirectory: ownPath }),
          holdDirectory(spec.files, ownPath),
        ];
  linkTmp(spec, plan.variables.HOME);
  const ports = egressPorts(spec.egress).map(String);
  const request = encodeWords([...plan.identity, name, String(ports.length), ...ports, ...plan.words]);
  const holder = launcher.takeHolder(spec.files.type);
  try {
    const pid = (await holder.receive()).payload.toString();
    const { ownAddresses } = files.attach(pid, (await holder.ask(request)).split(" "));
    const environment = environmentOf({ spec, plan, policy, ownAddresses });
    if (spec.egress) launcher.relays.add(name, spec.egress);
    return new NativeSandbox({ launcher, holder, kind: spec.files.type, name, files, environment, alias: plan.alias });
  } catch (error) {
    files.detach();
    await holder.close();
    await files.cleanUp();
    rmSync(launcher.pathOf(name), { force: true });
    throw error;
  }
}

class NativeSandbox implements Sandbox {
  readonly root: string;
  readonly tmpAlias: string | undefined;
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
    this.root = parts.files.root;
    this.tmpAlias = parts.alias;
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
    return (await this.#askHolder("listening", String(port))) === "yes";
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#shutDown());
  }

  /** Waits a moment, so as not to slow down a `run` or `close` that follows at once. */
  #prepareSparesSoon(): void {
    const { launcher, name, kind } = this.#parts;
    clearTimeout(this.#spareTimer);
    this.#spareTimer = setTimeout(() => {
      launcher.prepareHolder(kind);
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
    await this.#askHolder("pause");
    try {
      return await action();
    } finally {
      if (this.#closing === undefined) await this.#askHolder("resume");
    }
  }

  async #askHolder(...words: string[]): Promise<string> {
    this.#assertOpen();
    const answer = this.#exchange.then(() => this.#parts.holder.ask(encodeWords(words)));
    this.#exchange = answer.catch(() => {});
    return answer;
  }

  async #shutDown(): Promise<void> {
    const { launcher, holder, name, files, alias } = this.#parts;
    this.#spareInit?.destroy();
    // Each init ends its own command first, so that no folder is left half renamed.
    for (const command of this.#running) command.abort(new SandboxError("The sandbox was closed."));
    await Promise.allSettled([this.#exchange, ...[...this.#running].map((command) => command.result)]);
    launcher.relays.remove(name);
    files.detach();
    const gone = holder.close();
    rmSync(launcher.pathOf(name), { force: true });
    await gone;
    if (alias !== undefined) rmSync(alias, { force: true });
    await files.cleanUp();
    launcher.sandboxes.delete(this);
  }
}
