// Not execa: it would signal the first process only, and a tool's children must end with it.
import { type ChildProcess, spawn } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { ActiveClock } from "../../core/active-clock.ts";
import { orUndefined } from "../../core/errors.ts";
import { parseJson } from "../../core/json.ts";
import { formatDuration, formatSize } from "../../core/units.ts";
import { type Abort, CHANNEL_FD, type Failure, Report, type Request } from "./protocol.ts";

const MAIN = fileURLToPath(new URL("main.js", import.meta.url));

/**
 * Kills its own group, and those that it was last told of, when descriptor 4 closes. That happens however the worker
 * dies, and needs nothing of a process that may be spinning.
 */
const WATCHDOG = `( (trap '' HUP INT TERM; while read -r line <&4; do others=$line; done; kill -s KILL -- $others 0) >/dev/null 2>&1 3<&- & ); exec "$@" 4<&-`;

/** How long a handler has to act on its signal, before it is killed. */
const GRACE_MS = 1000;
const MEMORY_CHECK_MS = 100;
/** Of what is printed during one request. */
const MAX_OUTPUT_LENGTH = 128 * 1024;

export type Reply = { json: string } | Failure;

/** Nothing that it is given has had its secrets hidden. */
export interface Listener {
  /** `isCut`: more was printed, so the text may end in the middle of a secret. */
  printed(text: string, isCut: boolean): void;
  failedLate(failure: Failure, seq: number | undefined): void;
}

/** A process that runs a task's own code, so that whatever that code does leaves the worker standing. */
export class ToolProcess {
  listener: Listener | undefined;
  readonly #child: ChildProcess;
  readonly #channel: Socket;
  readonly #watchdog: Socket;
  readonly #exited: Promise<void>;
  #isSpent = false;
  #output = "";
  #onReply: ((reply: Reply) => void) | undefined;
  /** Why it is gone. */
  #end: Failure | undefined;

  /** `env` is the whole environment. Throws if the machine cannot start a process now. */
  static async start(options: { env: NodeJS.ProcessEnv; memoryBytes: number }, signal: AbortSignal) {
    const started = new ToolProcess(options);
    const reply = await started.#reply({ signal });
    if ("json" in reply) return started;
    throw new Error(`The process for the task's tools did not start. ${reply.message}`);
  }

  private constructor({ env, memoryBytes }: { env: NodeJS.ProcessEnv; memoryBytes: number }) {
    const heap = `--max-old-space-size=${Math.ceil(memoryBytes / 2 ** 20)}`;
    const child = (this.#child = spawn("/bin/sh", ["-c", WATCHDOG, "drover", process.execPath, heap, MAIN], {
      env,
      detached: true,
      stdio: ["ignore", "pipe", "pipe", "pipe", "pipe"],
    }));
    child.on("error", (error) => this.#kill(error.message));
    if (child.pid === undefined) throw new Error("The process for the task's tools could not be started.");
    this.#channel = child.stdio[CHANNEL_FD] as Socket;
    this.#watchdog = child.stdio[4] as Socket;
    for (const stream of child.stdio) stream?.on("error", () => {});
    for (const stream of [child.stdout, child.stderr])
      stream?.setEncoding("utf8").on("data", (text: string) => {
        if (this.#output.length <= MAX_OUTPUT_LENGTH) this.#output += text;
      });
    createInterface({ input: this.#channel })
      .on("error", () => {})
      .on("line", (line) => this.#receive(Report.safeParse(parseJson(line)).data));

    // Where there is no /proc, only the heap is bounded.
    orUndefined(() => writeFileSync(`/proc/${child.pid}/oom_score_adj`, "1000"));
    const memoryCheck = setInterval(() => {
      const status = orUndefined(() => readFileSync(`/proc/${child.pid}/status`, "utf8")) ?? "";
      if (Number(/^VmRSS:\s*(\d+)/m.exec(status)?.[1]) * 1024 > memoryBytes) this.#kill(outOfMemory(memoryBytes));
    }, MEMORY_CHECK_MS);
    this.#exited = new Promise((resolve) => {
      child.on("exit", (code, signal) => {
        clearInterval(memoryCheck);
        const how = signal ? `was killed by ${signal}` : `exited with ${code}`;
        const isHeapFull = this.#output.includes("JavaScript heap out of memory");
        this.#kill(isHeapFull ? outOfMemory(memoryBytes) : `The tool's process ${how}.`);
        this.#flush();
        // A daemon that it has started may keep these open.
        for (const stream of [child.stdout, child.stderr, this.#channel]) stream?.destroy();
        resolve();
      });
    });
  }

  /** False once it has ended, or something in it has thrown with nobody to catch it. */
  get isUsable(): boolean {
    return !this.#isSpent && this.#end === undefined;
  }

  /** At the timeout or the signal, the handler is told and then killed. Only the signal makes this throw. */
  ask(request: Request, limits: { timeoutMs: number; signal: AbortSignal }): Promise<Reply> {
    this.#send(request);
    return this.#reply(limits);
  }

  /** Ends it, with all that it has started. */
  stop(): Promise<void> {
    this.#kill("The tool's process was stopped.");
    return this.#exited;
  }

  async #reply({ timeoutMs, signal }: { timeoutMs?: number; signal: AbortSignal }): Promise<Reply> {
    const replied = new Promise<Reply>((resolve) => (this.#end ? resolve(this.#end) : (this.#onReply = resolve)));
    let cutShort = (_: Abort) => {};
    const aborted = new Promise<Abort>((resolve) => (cutShort = resolve));
    const onAbort = () => cutShort({ type: "abort", name: "AbortError", message: "The step was cut short." });
    const message = `It timed out after ${formatDuration(timeoutMs ?? 0)}.`;
    const onReached = () => cutShort({ type: "abort", name: "TimeoutError", message });
    using _ = timeoutMs === undefined ? undefined : new ActiveClock({ afterMs: timeoutMs, onReached });
    if (signal.aborted) onAbort();
    signal.addEventListener("abort", onAbort);
    const first = await Promise.race([aborted, replied]);
    signal.removeEventListener("abort", onAbort);
    if ("type" in first) {
      this.#send(first);
      await Promise.race([replied, setTimeout(GRACE_MS)]);
    }
    // Neither a retry nor the next step may overlap what is left of this.
    if ("type" in first || this.#end) await this.stop();
    this.#flush();
    if (!("type" in first)) return first;
    signal.throwIfAborted();
    return { message, isInDoubt: true };
  }

  #send(message: Request | Abort): void {
    this.#channel.write(`${JSON.stringify(message)}\n`);
  }

  #receive(report: Report | undefined): void {
    switch (report?.type) {
      case "ready":
        return this.#onReply?.({ json: "null" });
      case "answer":
        return this.#onReply?.({ json: report.json });
      case "failure":
        this.#onReply?.(report.failure);
        return report.isFatal ? this.#kill(report.failure.message) : undefined;
      case "late":
        // One is enough to tell, and a timer may throw for ever.
        if (this.isUsable) this.listener?.failedLate(report.failure, report.seq);
        this.#isSpent = true;
        return;
      case "groups":
        return void this.#watchdog.write(`${report.pids.map((pid) => -pid).join(" ")}\n`);
      case undefined:
        return this.#kill("The tool's code wrote to a descriptor that is Drover's.");
    }
  }

  #kill(message: string): void {
    if (this.#end) return;
    this.#end = { message, isInDoubt: true };
    this.#child.kill("SIGKILL");
    this.#child.stdio?.[4]?.destroy();
    this.#onReply?.(this.#end);
  }

  #flush(): void {
    if (this.#output !== "") this.listener?.printed(this.#output, this.#output.length > MAX_OUTPUT_LENGTH);
    this.#output = "";
  }
}

function outOfMemory(limitBytes: number): string {
  return `The tool's process used more than ${formatSize(limitBytes)} of memory. The task's limits.memory sets that.`;
}
