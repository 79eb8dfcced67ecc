// Not execa: a part must outlive the supervisor and write straight to its log, so there is nothing for it to manage.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { errorMessage } from "../../../core/errors.ts";
import { withFile } from "../../files.ts";
import { excerpt, logPath, logSize, readLogSince } from "../logs.ts";
import { identify, killIfPresent, POLL_MS, type ProcessId, terminate } from "../processes.ts";
import type { PartName } from "../state.ts";

export interface Part {
  name: PartName;
  /** Nothing is started while this is false. */
  canStart?(): boolean;
  /** Runs before every start, and clears what a crash may have left. */
  prepare(): Promise<Launch>;
}

export interface Launch {
  command: string[];
  cwd: string;
  env: NodeJS.ProcessEnv;
  /** A descriptor that the process gets as its number 4. */
  socket?: number;
  onEnd?(): void;
  /** Polled until true. Without it, the process gets an IPC channel and sends `"ready"`. */
  isReady?: (started: { pid: number; output: () => string }) => boolean | Promise<boolean>;
  /** Why the process should make way for a new one, if it should. */
  reasonToRestart?(): string | undefined;
}

interface WatchdogOptions {
  home: string;
  onChange(running: (ProcessId & { ready: boolean }) | undefined): void;
  /** Called from the second failed start in a row: the first may be a lost race for a port, or a stray kill. */
  onCannotStart(message: string): void;
}

export const PART_TITLES = { postgres: "Postgres", temporal: "Temporal", worker: "The worker" } as const;
/** On SIGTERM Postgres would wait for its clients to leave. */
export const STOP_SIGNALS = { postgres: "SIGINT", temporal: "SIGTERM", worker: "SIGTERM" } as const;

const STABLE_MS = 10_000;
const MAX_BACKOFF_MS = 30_000;
/** Holds the program back until its pid is on record, so that no crash of the supervisor leaves an unknown orphan. */
const GATE = 'read -r go && exec "$@" </dev/null';

/** Keeps one part running until stopped. */
export class Watchdog {
  readonly #part: Part;
  readonly #options: WatchdogOptions;
  readonly #finished: Promise<void>;
  #stopping = false;
  #endPause = () => {};

  constructor(part: Part, options: WatchdogOptions) {
    this.#part = part;
    this.#options = options;
    this.#finished = this.#keepRunning();
  }

  /** Cuts short any wait, a back-off included. */
  wake(): void {
    this.#endPause();
  }

  async stop(): Promise<void> {
    this.#stopping = true;
    this.wake();
    await this.#finished;
  }

  async #keepRunning(): Promise<void> {
    let [failedStarts, shortLives] = [0, 0];
    while (!this.#stopping) {
      if (this.#part.canStart?.() === false) {
        await this.#pause(POLL_MS);
        continue;
      }
      const startedMs = performance.now();
      try {
        await this.#runOnce();
        failedStarts = 0;
      } catch (error) {
        if (++failedStarts >= 2) this.#options.onCannotStart(errorMessage(error));
      }
      shortLives = performance.now() - startedMs < STABLE_MS ? shortLives + 1 : 0;
      if (shortLives > 2 && !this.#stopping) await this.#pause(Math.min(25 * 2 ** shortLives, MAX_BACKOFF_MS));
    }
  }

  /** Returns when the process has ended; throws if it ended before it was ready. */
  async #runOnce(): Promise<void> {
    const launch = await this.#part.prepare();
    const log = logPath(this.#options.home, this.#part.name);
    const offset = logSize(log);
    const output = () => readLogSince(log, offset);
    const child = await spawnGated(launch, log);
    const id = identify(child.pid ?? 0);
    if (!id) throw new Error("it was killed as it started");
    let [ready, saidReady] = [false, false];
    child.on("message", (message) => (saidReady ||= message === "ready"));
    const exited = once(child, "exit").then(() => this.wake());
    const ending = () => child.signalCode ?? (child.exitCode === null ? undefined : `exit code ${child.exitCode}`);
    try {
      this.#options.onChange({ ...id, ready });
      child.stdin?.end("go\n");
      while (!ending()) {
        if (this.#stopping) return;
        const reason = launch.reasonToRestart?.();
        if (reason) return note(`${this.#part.name} (pid ${id.pid}) is restarted: ${reason}`);
        if (!ready && (saidReady || (await launch.isReady?.({ pid: id.pid, output })))) {
          ready = true;
          this.#options.onChange({ ...id, ready });
        } else await this.#pause(ready ? 1000 : POLL_MS);
      }
      note(`${this.#part.name} (pid ${id.pid}) ended with ${ending()}`);
      // The failure of an outdated launch says nothing about the next.
      if (!ready && !launch.reasonToRestart?.()) throw new Error(`it ended with ${ending()}.${excerpt(output())}`);
    } finally {
      launch.onEnd?.();
      this.#options.onChange({ ...id, ready: false });
      await Promise.all([terminate(id, STOP_SIGNALS[this.#part.name]), exited]);
      killIfPresent(-id.pid, "SIGKILL");
      this.#options.onChange(undefined);
    }
  }

  #pause(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, ms);
      this.#endPause = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}

/** Writes to the supervisor's log. */
export function note(message: string): void {
  console.log(`${new Date().toISOString()} ${message}`);
}

async function spawnGated({ command, cwd, env, socket, isReady }: Launch, log: string): Promise<ChildProcess> {
  const args = ["-c", GATE, "drover", ...command];
  const child = withFile(log, "a", (file) =>
    spawn("/bin/sh", args, {
      cwd,
      env,
      detached: true,
      stdio: ["pipe", file, file, isReady ? "ignore" : "ipc", socket ?? "ignore"],
    }),
  );
  // A gate that was killed shows as the process's exit.
  child.stdin?.on("error", () => {});
  await once(child, "spawn");
  return child;
}
