// Not execa: it would signal the first process only, and a command is a whole group.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import type { Readable } from "node:stream";
import { ActiveClock } from "../../../core/active-clock.ts";
import { unlessCode } from "../../../core/errors.ts";
import { type CapturedOutput, type Command, type CommandResult, OutputBuffer, type StreamName } from "../sandbox.ts";

/** How long output may stay open after the command, held by a process that has left its group. */
const DRAIN_MS = 1000;
/** Kills the group when descriptor 3 closes, as it does if the worker dies. */
const WATCHDOG = '( (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & ); exec "$@" 3<&-';

/** One command, with every process that stays in its group. */
export class ProcessGroup {
  readonly result: Promise<CommandResult>;
  readonly #pid: number | undefined;
  readonly #ending: Pick<CommandResult, "timedOut" | "exceeded"> = { timedOut: false };
  #outputBytes = 0;

  /** `command.env` is the whole environment. */
  constructor(
    private readonly command: Command,
    cwd: string,
  ) {
    const child = spawn("/bin/sh", ["-c", WATCHDOG, "drover", ...command.argv], {
      cwd,
      // Node's pipes are sockets, and a top-level bash that reads one takes itself for a remote login.
      env: { ...command.env, SHLVL: "2" },
      detached: true,
      stdio: ["pipe", "pipe", "pipe", "pipe"],
    });
    this.#pid = child.pid;
    // A command need not read its input.
    child.stdin.on("error", () => {}).end(command.stdin);
    const exited = new Promise<number>((resolve, reject) => {
      child
        .on("error", reject)
        .on("exit", (code, signal) => resolve(code ?? 128 + constants.signals[signal ?? "SIGKILL"]));
    });
    this.result = this.#supervise(exited, child).finally(() => child.stdio.forEach((stream) => stream?.destroy()));
  }

  signal(name: NodeJS.Signals): void {
    // macOS gives EPERM for a group of zombies.
    unlessCode(["ESRCH", "EPERM"], () => this.#pid !== undefined && process.kill(-this.#pid, name));
  }

  async #supervise(exited: Promise<number>, streams: Record<StreamName, Readable>): Promise<CommandResult> {
    const { signal, timeoutMs } = this.command;
    const kill = () => this.signal("SIGKILL");
    const onReached = () => {
      this.#ending.timedOut = true;
      kill();
    };
    using _ = timeoutMs === undefined ? undefined : new ActiveClock({ afterMs: timeoutMs, onReached });
    signal?.addEventListener("abort", kill);
    const drained = new AbortController();
    const reading = Promise.all([
      this.#read("stdout", streams.stdout, drained.signal),
      this.#read("stderr", streams.stderr, drained.signal),
    ]);
    reading.catch(kill);
    const exitCode = await exited.finally(() => signal?.removeEventListener("abort", kill));
    kill();
    setTimeout(() => drained.abort(), DRAIN_MS).unref();
    const [stdout, stderr] = await reading;
    signal?.throwIfAborted();
    return { exitCode, ...this.#ending, stdout, stderr };
  }

  async #read(name: StreamName, stream: Readable, drained: AbortSignal): Promise<CapturedOutput> {
    const { keepBytes, limits, onOutput } = this.command;
    const capture = new OutputBuffer(keepBytes);
    const copy = async () => {
      for await (const chunk of stream as AsyncIterable<Buffer>) {
        capture.add(chunk);
        if ((this.#outputBytes += chunk.length) > (limits?.outputBytes ?? Infinity)) {
          this.#ending.exceeded = "output";
          this.signal("SIGKILL");
        }
        await onOutput?.(name, chunk);
      }
    };
    await Promise.race([copy(), once(drained, "abort")]);
    return capture.result();
  }
}
