import { setTimeout } from "node:timers/promises";
import { ActiveClock } from "../../core/active-clock.ts";
import type { Service } from "../../core/task/task.ts";
import { formatDuration } from "../../core/units.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import { bash } from "./bash.ts";

const READY_TIMEOUT_MS = 120_000;
/** How long a service with no sign of readiness must last, so that one which fails at once is caught. */
const SETTLE_MS = 300;
const LOG_BYTES = 16 * 1024;

interface Host extends Pick<Sandbox, "run" | "isListening"> {
  /** Makes a log fit to be shown. */
  clean(text: string): string;
}

export class RunningService {
  log = Buffer.alloc(0);
  /** How it ended, in words. */
  end: string | undefined;
  readonly ended: Promise<void>;
  readonly #stop = new AbortController();

  /** With `onStdout`, only the other stream is its log. */
  constructor(sandbox: Host, service: Service, onStdout?: (chunk: Buffer) => void) {
    const onOutput = (stream: string, chunk: Buffer) => {
      if (onStdout && stream === "stdout") onStdout(chunk);
      else this.log = Buffer.concat([this.log, chunk]).subarray(-LOG_BYTES);
    };
    this.ended = sandbox
      .run({ ...bash(service.command), signal: this.#stop.signal, keepBytes: 0, onOutput })
      // Stopped, or its sandbox died: either way by SIGKILL.
      .catch(() => ({ exitCode: 137, exceeded: undefined }))
      .then(({ exitCode, exceeded }) => {
        this.end = exceeded ? `was killed for passing limits.${exceeded}` : `exited with code ${exitCode}`;
      });
  }

  stop(): Promise<void> {
    this.#stop.abort();
    return this.ended;
  }
}

/** The long-running commands of one sandbox. They end with it. */
export class Services {
  readonly #started = new Map<string, RunningService>();

  constructor(private readonly sandbox: Host) {}

  /** Whether any has been started and not stopped, even one that has since exited. */
  get any(): boolean {
    return this.#started.size > 0;
  }

  has(name: string): boolean {
    return this.#started.has(name);
  }

  /** Does not wait for it. Any earlier one of that name must have ended. */
  launch(service: Service, onStdout?: (chunk: Buffer) => void): RunningService {
    const running = new RunningService(this.sandbox, service, onStdout);
    this.#started.set(service.name, running);
    return running;
  }

  /** Resolves once it is ready, or with the reason why it is not. */
  async start(service: Service, signal: AbortSignal): Promise<string | undefined> {
    await this.stop(service.name);
    if (service.port !== undefined && (await this.sandbox.isListening(service.port))) {
      return `Service ${service.name} was not started: another service listens on port ${service.port}.`;
    }
    const running = this.launch(service);
    using clock = new ActiveClock();
    while (running.end === undefined && clock.elapsedMs < READY_TIMEOUT_MS) {
      if (await this.#isReady(service, clock, signal)) return undefined;
      await setTimeout(Math.min(5 + clock.elapsedMs / 20, 250), undefined, { signal });
    }
    const problem =
      running.end === undefined
        ? `was not ready after ${formatDuration(READY_TIMEOUT_MS)}`
        : `${running.end} before it was ready (it must stay in the foreground)`;
    await running.stop();
    return `Service ${service.name} ${problem}.\n${this.sandbox.clean(running.log.toString())}`.trimEnd();
  }

  async stop(name: string): Promise<void> {
    await this.#started.get(name)?.stop();
    this.#started.delete(name);
  }

  describe(name: string): string {
    const running = this.#started.get(name);
    const status = running?.end ?? "is running";
    return `Service ${name} ${running ? status : "is not running"}.\n${this.sandbox.clean(running?.log.toString() ?? "")}`.trimEnd();
  }

  async #isReady({ port, ready }: Service, clock: ActiveClock, signal: AbortSignal): Promise<boolean> {
    if (port === undefined && ready === undefined) return clock.elapsedMs >= SETTLE_MS;
    if (port !== undefined && !(await this.sandbox.isListening(port))) return false;
    return (
      ready === undefined || (await this.sandbox.run({ ...bash(ready), timeoutMs: 10_000, signal })).exitCode === 0
    );
  }
}
