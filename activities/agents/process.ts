import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { ActiveClock } from "../../core/active-clock.ts";
import type { CliAgent } from "../../core/model/agent.ts";
import { type AssistantMessage, type Bookmark, NO_TOKENS, TokenUsage } from "../../core/model/message.ts";
import { oneLine } from "../../core/text.ts";
import { AGENT_PROGRAMS } from "../../store/agents/check.ts";
import { loginIn } from "../../store/agents/setup.ts";
import { Redactor } from "../workspace/redactor.ts";
import { type Failure, type Program, TOKEN_VARIABLE } from "./program.ts";
import type { IncomingCall, ToolServer } from "./tool-server.ts";

/** For a program that hangs, or that keeps its model busy with tools that are switched off. No limit sees either. */
const LONGEST_TURN_MINUTES = 30;
/** How the providers' keys and tokens look. One from the program's own files is known to Drover by nothing else. */
const LOGIN_SHAPES = /\b(sk-[\w-]{16,}|eyJ[\w-]+\.[\w-]+\.[\w-]+)/g;

/**
 * Descriptor 3 leads to the worker, which never writes to it. When it closes, even by the worker's being killed, the
 * whole process group goes.
 */
const WATCHDOG = '{ read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 & exec "$@" 3<&-';
const KEPT_ERROR_LENGTH = 4000;

interface AgentTurn {
  type: "turn";
  parts: AssistantMessage["parts"];
  /** None if the program has stopped. */
  call: Pick<IncomingCall, "name" | "args"> | undefined;
  usage: TokenUsage;
  bookmark: Bookmark | undefined;
}

/** The replies before a failure are paid for all the same. */
export type FailedTurn = Failure & { usage: TokenUsage };

interface AgentProcessParts {
  name: CliAgent;
  program: Program;
  server: ToolServer;
  cwd: string;
  env: Record<string, string>;
  onStop: () => void;
}

/** One process of an agent's program, cut into turns: each ends when it calls a tool or stops. */
export class AgentProcess {
  /** Ends the program and all that it started. */
  readonly #kill: () => void;
  readonly #changes = new EventEmitter();
  readonly #incoming: IncomingCall[] = [];
  /** The call that is the run's last turn, and the one before it, each with its id in the program's stream. */
  #pending: { call: IncomingCall; id: string } | undefined;
  #answeredId: string | undefined;
  #exitReport: string | undefined;
  #counted = NO_TOKENS;
  #isStopped = false;

  constructor(private readonly parts: AgentProcessParts) {
    const { name, program, server, cwd, env } = parts;
    const direct = [env.no_proxy ?? env.NO_PROXY ?? [], "127.0.0.1"].flat().join(",");
    const child = execa("/bin/sh", ["-c", WATCHDOG, "sh", name, ...program.command.args], {
      cwd,
      env: { ...env, ...program.command.env, NO_PROXY: direct, no_proxy: direct, [TOKEN_VARIABLE]: server.token },
      extendEnv: false,
      detached: true,
      buffer: false,
      reject: false,
      stdio: ["pipe", "pipe", "pipe", "pipe"],
    });
    this.#kill = () => void child.stdio[3].destroy();
    let errors = "";
    child.stdin.end(program.command.input);
    child.stderr.setEncoding("utf8").on("data", (text: string) => (errors = (errors + text).slice(-KEPT_ERROR_LENGTH)));
    createInterface({ input: child.stdout }).on("line", (line) => this.#onLine(line));
    child.once("exit", this.#kill);
    // By then all its output has been read.
    void child.then(({ exitCode, signal }) => {
      const lastLines = errors.trim().split("\n").slice(-3).join(" ");
      this.#exitReport = oneLine(`${signal ?? `exit code ${exitCode}`}${lastLines && `: ${lastLines}`}`, 700);
      this.#changes.emit("change");
      this.stop();
      // No sooner: a program that still lived would take the broken connection for the call's result, and go on.
      server.close();
      parts.onStop();
    });
  }

  get isWaiting(): boolean {
    return this.#pending !== undefined && !this.#isStopped;
  }

  /** Resolves with false if the program ends first, as it does when it cannot find the conversation to branch from. */
  async opened(signal: AbortSignal): Promise<boolean> {
    const { progress } = this.parts.program;
    using _ = this.#deadline();
    while (progress.session === undefined && this.#exitReport === undefined)
      await once(this.#changes, "change", { signal });
    return progress.session !== undefined;
  }

  receive(call: IncomingCall): void {
    this.#incoming.push(call);
    this.#changes.emit("change");
  }

  answer(result: Parameters<IncomingCall["answer"]>[0]): void {
    this.#pending?.call.answer(result);
    this.#answeredId = this.#pending?.id;
    this.#pending = undefined;
  }

  async nextTurn(signal: AbortSignal): Promise<AgentTurn | FailedTurn> {
    const { name, program } = this.parts;
    using _ = this.#deadline();
    for (; ; await once(this.#changes, "change", { signal })) {
      const { end } = program.progress;
      if (end !== undefined && end.type !== "done") return this.#failed(end);
      // Its history is whole only once it has exited.
      if (this.#exitReport !== undefined) {
        if (end) return this.#turn(undefined);
        const reason = `${AGENT_PROGRAMS[name].title} stopped unasked (${this.#exitReport})`;
        return this.#failed({ type: "retry", reason });
      }
      this.#pending = this.#dueCall();
      if (this.#pending) return this.#turn(this.#pending.call);
    }
  }

  stop(): void {
    this.#isStopped = true;
    this.#kill();
  }

  /** Calls and events come by different ways. A call is due once the stream has told of all that came before it. */
  #dueCall(): { call: IncomingCall; id: string } | undefined {
    const { progress, callIdField } = this.parts.program;
    if (progress.isReplying || progress.openCalls.has(this.#answeredId ?? "")) return undefined;
    for (const id of progress.openCalls) {
      const index = this.#incoming.findIndex(({ meta }) => callIdField === undefined || meta[callIdField] === id);
      const [call] = index < 0 ? [] : this.#incoming.splice(index, 1);
      if (call) return { call, id };
    }
    return undefined;
  }

  async #turn(call: IncomingCall | undefined): Promise<AgentTurn> {
    const { program } = this.parts;
    await program.catchUp?.(call?.meta);
    const { session, at, parts, usage: total } = program.progress;
    const usage = { ...total };
    for (const key of TokenUsage.keyof().options) usage[key] -= this.#counted[key];
    this.#counted = total;
    const bookmark = session === undefined || at === undefined ? undefined : { session, at };
    return { type: "turn", parts: parts.splice(0), call, usage, bookmark };
  }

  /** A server's error may quote the key that it was sent. */
  async #failed({ type, reason }: Failure): Promise<FailedTurn> {
    const clean = new Redactor(loginIn(this.parts.env)).text(reason).replace(LOGIN_SHAPES, "[a key]");
    return { type, reason: oneLine(clean, 1000), usage: (await this.#turn(undefined)).usage };
  }

  #onLine(line: string): void {
    const { program } = this.parts;
    try {
      program.onEvent(JSON.parse(line));
    } catch {
      return; // A wrapper script may print lines of its own.
    }
    const { end, openCalls } = program.progress;
    // Once it has given up on a call, its conversation and the run's have parted.
    const hasGivenUp = this.#pending !== undefined && !openCalls.has(this.#pending.id);
    if (hasGivenUp || (end !== undefined && end.type !== "done")) this.stop();
    this.#changes.emit("change");
  }

  #deadline(): Disposable {
    const { name, program } = this.parts;
    const reason = `${AGENT_PROGRAMS[name].title} called none of Drover's tools for ${LONGEST_TURN_MINUTES} minutes.`;
    const onReached = () => {
      program.progress.end ??= { type: "retry", reason };
      this.stop();
    };
    return new ActiveClock({ afterMs: LONGEST_TURN_MINUTES * 60_000, onReached });
  }
}
