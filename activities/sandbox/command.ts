import { ActiveClock } from "../../core/active-clock.ts";
import { OutputBuffer } from "./capture.ts";
import type { Command, CommandResult, LimitName, StreamName } from "./types.ts";
import { type Channel, encodeWords } from "./wire.ts";

export const CANNOT_EXECUTE = 126;
const KILLED = 128 + 9;

const SAMPLED_LIMITS: LimitName[] = ["processes", "memory", "disk"];

type Ending = { kind: "timeout" | "output" } | { kind: "error"; reason: unknown };

/** One command, from its request to its result. */
export class RunningCommand {
  /** Resolves once the program exists or never will. */
  readonly started: Promise<unknown>;
  readonly result: Promise<CommandResult>;
  readonly #channel: Channel;
  readonly #command: Command;
  readonly #captures: Record<StreamName, OutputBuffer>;
  #ending: Ending | undefined;
  #exceeded: LimitName | undefined;
  #outputBytes = 0;
  #stopWaitingForReader = (): void => {};

  /** `command.env` is the whole environment. */
  constructor(channel: Channel, command: Command) {
    const { keepBytes } = command;
    this.#channel = channel;
    this.#command = command;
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
    this.#channel.hangUp();
    this.#stopWaitingForReader();
  }

  /** False if no program can be given these arguments. */
  async #start(): Promise<boolean> {
    const { argv, env = {}, stdin = Buffer.alloc(0), limits = {} } = this.#command;
    const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
    const sampled = [limits.processes, limits.memoryBytes, limits.diskBytes].map((limit) =>
      limit === undefined || limit > Number.MAX_SAFE_INTEGER ? "" : String(Math.floor(limit)),
    );
    const words = [String(argv.length), ...argv, String(variables.length), ...variables, ...sampled];
    if (words.some((word) => word.includes("\0"))) return false;
    this.#channel.send(encodeWords(words), stdin);
    await this.#channel.receive();
    return true;
  }

  async #supervise(started: Promise<boolean>): Promise<CommandResult> {
    const { signal, timeoutMs } = this.#command;
    const abort = (): void => this.abort(signal?.reason);
    const onReached = (): void => this.#kill({ kind: "timeout" });
    const clock = timeoutMs === undefined ? undefined : new ActiveClock({ afterMs: timeoutMs, onReached });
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
      clock?.[Symbol.dispose]();
      this.#channel.destroy();
    }
  }

  async #refuseNul(): Promise<number> {
    const message = "An argument or variable cannot hold a NUL character. Write it as an escape: printf 'a\\0b'\n";
    await this.#deliver("stderr", Buffer.from(message));
    return CANNOT_EXECUTE;
  }

  async #relayOutput(): Promise<number> {
    for (;;) {
      const { type, payload } = await this.#channel.receive();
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
    const { onOutput, limits } = this.#command;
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
