import { randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { ActiveClock } from "../../core/active-clock.ts";
import { planDirectory } from "./directory-plan.ts";
import type { LauncherProcess } from "./launcher-process.ts";
import { environmentOf, linkTmp, type Plan, planOverlay } from "./plan.ts";
import type { ReadPolicy } from "./policy.ts";
import { egressPorts } from "./relay.ts";
import {
  type Command,
  type CommandResult,
  type LimitName,
  OutputBuffer,
  type Sandbox,
  SandboxError,
  type SandboxFiles,
  SandboxHungError,
  type SandboxSpec,
  type StreamName,
} from "./sandbox.ts";
import { type Channel, encodeWords } from "./wire.ts";

const SPARE_DELAY_MS = 3;

export const CANNOT_EXECUTE = 126;
const KILLED = 128 + 9;
const SAMPLED_LIMITS: LimitName[] = ["processes", "memory", "disk"];

interface Parts {
  launcher: LauncherProcess;
  holder: Channel;
  kind: SandboxFiles["type"];
  /** Of the socket for commands, in the launcher's folder. */
  name: string;
  plan: Plan;
  environment: Record<string, string>;
}

/** Hands a holder the plan, and resolves once it has set the files up. */
export async function openSandbox(launcher: LauncherProcess, spec: SandboxSpec, policy: ReadPolicy): Promise<Sandbox> {
  const name = randomUUID();
  const ownPath = launcher.pathOf(`${name}.files`);
  const plan =
    spec.files.type === "overlay"
      ? planOverlay(spec, spec.files, policy, ownPath)
      : planDirectory({ spec, root: spec.files.root, policy, memoryDirectory: ownPath });
  const { files } = plan;
  linkTmp(spec, plan.variables.HOME);
  const ports = egressPorts(spec.egress).map(String);
  const request = encodeWords([...plan.identity, name, String(ports.length), ...ports, ...plan.words]);
  const holder = launcher.takeHolder(spec.files.type);
  try {
    const pid = await holder.receiveAnswer();
    const { ownAddresses } = files.attach(pid, (await holder.ask(request)).split(" "));
    const environment = environmentOf({ spec, plan, policy, ownAddresses });
    if (spec.egress) launcher.relays.add(name, spec.egress);
    return new NativeSandbox({ launcher, holder, kind: spec.files.type, name, plan, environment });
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
  readonly #running = new Set<RunningCommand>();
  /** Settles when the last pause that was asked for is over. Pauses take turns. */
  #pauses: Promise<unknown> | undefined;
  /** The latest exchange with the holder. */
  #exchange: Promise<unknown> = Promise.resolve();
  /** An init that has confined itself and waits for a command. */
  #spareInit: Channel | undefined;
  #spareTimer: NodeJS.Timeout | undefined;
  #closing: Promise<void> | undefined;

  constructor(private readonly parts: Parts) {
    this.root = parts.plan.files.root;
    this.tmpAlias = parts.plan.alias;
    parts.launcher.sandboxes.add(this);
    this.#prepareSparesSoon();
  }

  async run(command: Command): Promise<CommandResult> {
    if (command.argv.length === 0) throw new SandboxError("A command needs a program to run.");
    while (this.#pauses !== undefined) await this.#pauses;
    command.signal?.throwIfAborted();
    this.#assertOpen();
    const { launcher, name, environment } = this.parts;
    const init = this.#spareInit ?? launcher.connect(name);
    this.#spareInit = undefined;
    clearTimeout(this.#spareTimer);
    const running = new RunningCommand(init, { ...command, env: { ...environment, ...command.env } });
    this.#running.add(running);
    try {
      return await running.result;
    } catch (error) {
      // Only the holder's end can now end the command's processes.
      if (error instanceof SandboxHungError) await this.#withHolder((holder) => holder.close());
      throw error;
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
    const { launcher, name, kind } = this.parts;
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
    return this.#withHolder((holder) => holder.ask(encodeWords(words)));
  }

  #withHolder<T>(exchange: (holder: Channel) => Promise<T>): Promise<T> {
    const answer = this.#exchange.then(() => exchange(this.parts.holder));
    this.#exchange = answer.catch(() => {});
    return answer;
  }

  async #shutDown(): Promise<void> {
    const { launcher, name, plan } = this.parts;
    this.#spareInit?.destroy();
    // Each init ends its own command first, so that no folder is left half renamed.
    for (const command of this.#running) command.abort(new SandboxError("The sandbox was closed."));
    await Promise.allSettled([this.#exchange, ...[...this.#running].map((command) => command.result)]);
    launcher.relays.remove(name);
    plan.files.detach();
    const gone = this.#withHolder((holder) => holder.close());
    rmSync(launcher.pathOf(name), { force: true });
    await gone;
    if (plan.alias !== undefined) rmSync(plan.alias, { force: true });
    await plan.files.cleanUp();
    launcher.sandboxes.delete(this);
  }
}

type Ending = { kind: "timeout" | "output" } | { kind: "error"; reason: unknown };

/** One command, from its request to its result. */
class RunningCommand {
  /** Resolves once the program exists or never will. */
  readonly started: Promise<unknown>;
  readonly result: Promise<CommandResult>;
  readonly #captures: Record<StreamName, OutputBuffer>;
  #ending: Ending | undefined;
  #exceeded: LimitName | undefined;
  #outputBytes = 0;
  #stopWaitingForReader = (): void => {};

  /** `command.env` is the whole environment. */
  constructor(
    private readonly channel: Channel,
    private readonly command: Command,
  ) {
    const { keepBytes } = command;
    this.#captures = { stdout: new OutputBuffer(keepBytes), stderr: new OutputBuffer(keepBytes) };
    const started = this.#start();
    this.started = started.catch(() => {});
    this.result = this.#supervise(started);
  }

  /** Kills the command. Once it is dead, `result` rejects with the reason. */
  abort(reason: unknown): void {
    this.#kill({ kind: "error", reason });
  }

  #kill(ending: Ending): void {
    if (this.#ending === undefined || (ending.kind === "error" && this.#ending.kind !== "error")) this.#ending = ending;
    this.channel.hangUp();
    this.#stopWaitingForReader();
  }

  /** False if no program can be given these arguments. */
  async #start(): Promise<boolean> {
    const { argv, env = {}, stdin = Buffer.alloc(0), limits = {} } = this.command;
    const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
    const sampled = [limits.processes, limits.memoryBytes, limits.diskBytes].map((limit) =>
      limit === undefined || limit > Number.MAX_SAFE_INTEGER ? "" : String(Math.floor(limit)),
    );
    const words = [String(argv.length), ...argv, String(variables.length), ...variables, ...sampled];
    if (words.some((word) => word.includes("\0"))) return false;
    await this.channel.ask(encodeWords(words), stdin);
    return true;
  }

  async #supervise(started: Promise<boolean>): Promise<CommandResult> {
    const { signal, timeoutMs } = this.command;
    const abort = (): void => this.abort(signal?.reason);
    const onReached = (): void => this.#kill({ kind: "timeout" });
    using _ = timeoutMs === undefined ? undefined : new ActiveClock({ afterMs: timeoutMs, onReached });
    signal?.addEventListener("abort", abort);
    try {
      const exitCode = (await started) ? await this.#relayOutput() : await this.#refuseNul();
      if (this.#ending?.kind === "error") throw this.#ending.reason;
      const timedOut = this.#ending?.kind === "timeout" && exitCode === KILLED;
      const exceeded = this.#exceeded && { exceeded: this.#exceeded };
      return {
        exitCode,
        timedOut,
        ...exceeded,
        stdout: this.#captures.stdout.result(),
        stderr: this.#captures.stderr.result(),
      };
    } finally {
      signal?.removeEventListener("abort", abort);
      this.channel.destroy();
    }
  }

  async #refuseNul(): Promise<number> {
    const message = "An argument or variable cannot hold a NUL character. Write it as an escape: printf 'a\\0b'\n";
    await this.#deliver("stderr", Buffer.from(message));
    return CANNOT_EXECUTE;
  }

  async #relayOutput(): Promise<number> {
    for (;;) {
      const { type, payload } = await this.channel.receive();
      if (type === "exit") {
        const [code, limit] = payload.toString().split(" ");
        this.#exceeded ??= SAMPLED_LIMITS.find((name) => name === limit);
        return Number(code);
      }
      if (type !== "ready") await this.#deliver(type, payload);
    }
  }

  async #deliver(stream: StreamName, chunk: Buffer): Promise<void> {
    this.#captures[stream].add(chunk);
    const { onOutput, limits } = this.command;
    this.#outputBytes += chunk.length;
    if (this.#outputBytes > (limits?.outputBytes ?? Infinity) && this.#ending === undefined) {
      this.#exceeded = "output";
      this.#kill({ kind: "output" });
    }
    if (onOutput === undefined || this.#ending?.kind === "error") return;
    const read = async (): Promise<void> => onOutput(stream, chunk);
    // A reader that is stuck must not keep a killed command alive.
    await new Promise<void>((resolve) => {
      this.#stopWaitingForReader = resolve;
      read().then(resolve, (error: unknown) => this.abort(error));
      if (this.#ending !== undefined) resolve();
    });
  }
}
