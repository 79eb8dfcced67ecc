import { existsSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline/promises";
import { DroverError } from "../../core/errors.ts";
import { type Pending, questionIn } from "../../core/run/run.ts";
import { hasEnded } from "../../core/run/status.ts";
import { grantFlags, type Needs, unmasked } from "../../core/sandbox/obstacles.ts";
import { clip, printable, shortId } from "../../core/text.ts";
import type { Terminal } from "../display/terminal.ts";
import type { RunHandle } from "../sdk/run-handle.ts";
import { grantsFrom } from "./grant-flags.ts";

const WHY: Record<Pending["reason"], string> = {
  rule: "This waits for approval before it runs",
  irreversible: "This is about to act outside the sandbox, which cannot be undone",
  repeat: "This may repeat a call from before a fork or a revert, which is not undone",
  diff: "This step has changed files, and waits for review",
  question: "The agent asks",
};

/** All of what would be approved, not only its summary. */
export async function showPending(terminal: Terminal, run: RunHandle, pending: Pending): Promise<void> {
  terminal.line(["yellow", `${WHY[pending.reason]}: `], questionIn(pending) ?? pending.summary);
  if (pending.reason === "question") return;
  if (pending.reason !== "diff") {
    const entries = Object.entries(Object(pending.intent.args) as Record<string, unknown>);
    for (const [name, value] of entries) {
      terminal.line(
        ["dim", `  ${name}: `],
        clip(typeof value === "string" ? value : JSON.stringify(value, null, 2), 20_000).replaceAll("\n", "\n    "),
      );
    }
    return;
  }
  for await (const chunk of run.diff({ from: { at: pending.seq - 1 }, at: pending.seq, forReading: true })) {
    terminal.line(clip(String(chunk), 20_000).trimEnd());
  }
}

export function answerCommands(runId: string, { id, reason }: Pending): string[] {
  const command = (verb: string, text = "") => `drover ${verb} ${shortId(runId)}${text} --intent ${id}`;
  return [reason === "question" ? command("answer", " TEXT") : command("approve"), command("deny")];
}

/** Puts holds to the user of an attached terminal, one at a time. Anyone else's answer takes the question away. */
export class ApprovalPrompter implements Disposable {
  readonly #open = new Map<string, { id: string; withdrawn: AbortController }>();
  #turn = Promise.resolve();

  constructor(private readonly terminal: Terminal) {}

  /** Call whenever the reader has caught up with a run. */
  update(run: RunHandle, holdId: string | undefined): void {
    const open = this.#open.get(run.id);
    if (open?.id === holdId) return;
    open?.withdrawn.abort();
    this.#open.delete(run.id);
    if (holdId === undefined) return;
    const withdrawn = new AbortController();
    this.#open.set(run.id, { id: holdId, withdrawn });
    this.#turn = this.#turn.then(() =>
      this.#ask(run, holdId, withdrawn.signal).catch((error: unknown) => {
        if (error instanceof DroverError) this.terminal.notice(["yellow", error.message]);
        else if (!withdrawn.signal.aborted) throw error;
      }),
    );
  }

  [Symbol.dispose](): void {
    for (const { withdrawn } of this.#open.values()) withdrawn.abort();
  }

  async #ask(run: RunHandle, intent: string, signal: AbortSignal): Promise<void> {
    const { pending } = await run.info();
    if (pending?.id !== intent || signal.aborted) return;
    await showPending(this.terminal, run, pending);
    if (!process.stdin.isTTY || !process.stderr.isTTY) {
      const commands = answerCommands(run.id, pending).map((command) => `\`${command}\``);
      return this.terminal.notice(`Answer with ${commands.join(" or ")}.`);
    }
    if (pending.reason === "question") {
      const text = await readLine("Your answer, or just Enter to leave it to the agent: ", signal, (line) => line);
      return text ? run.answer(text, { intent }) : run.deny(undefined, { intent });
    }
    const answer = await question("Approve? Type y, or n and a reason if you like: ", signal);
    if (answer.isYes) await run.approve({ intent });
    else await run.deny(answer.reason, { intent });
  }
}

/** Keys that were pressed before the question was shown are no answer to it. */
const TYPE_AHEAD_MS = 150;

export function question(prompt: string, signal: AbortSignal): Promise<{ isYes: boolean; reason?: string }> {
  return readLine(prompt, signal, (text) => {
    if (/^y(es)?$/i.test(text)) return { isYes: true };
    const refusal = /^no?(?:[\s,:]+(.*))?$/i.exec(text);
    return refusal ? { isYes: false, reason: refusal[1] || undefined } : undefined;
  });
}

/** Asks again until `read` makes something of the line. */
async function readLine<Value>(
  prompt: string,
  signal: AbortSignal,
  read: (text: string) => Value | undefined,
): Promise<Value> {
  const lines = createInterface({ input: process.stdin, output: process.stderr });
  lines.on("SIGINT", () => process.kill(process.pid, "SIGINT"));
  try {
    await new Promise((resolve) => setTimeout(resolve, TYPE_AHEAD_MS));
    lines.write(null, { ctrl: true, name: "u" });
    for (;;) {
      const value = read((await lines.question(prompt, { signal })).trim());
      if (value !== undefined) return value;
    }
  } finally {
    lines.close();
  }
}

export function isAttended(): boolean {
  return process.stdin.isTTY && process.stderr.isTTY && !process.env.CI && isInForeground();
}

/** A job in the background that reads its terminal is stopped, with no word. */
function isInForeground(): boolean {
  if (!existsSync("/proc/self/stat")) return true;
  const [, , group, , , foreground] = readFileSync("/proc/self/stat", "utf8")
    .replace(/^.*\) /s, "")
    .split(" ");
  return group === foreground;
}

/** A terminal is no proof that anyone sits at it. The command is printed in the end, so nothing is lost. */
const ANSWER_TIMEOUT_MS = 60_000;

/** Offers the user of an attached terminal the grants that one run was refused, each once. Others get the command. */
export class GrantOffers {
  readonly #offered = new Set<string>();
  #mayAsk: boolean;

  constructor(
    private readonly terminal: Terminal,
    private readonly run: RunHandle,
    private readonly options: { signal: AbortSignal; isAlone: boolean },
  ) {
    this.#mayAsk = options.isAlone && isAttended();
  }

  /** The run goes on meanwhile, and takes the question away if it stops. */
  async afterRefusal(refused: Needs): Promise<void> {
    const needs = this.#unoffered(refused);
    const flags = grantFlags(needs);
    if (flags === "") return;
    if (this.#mayAsk && (await this.#ask(needs, (signal) => this.run.result({ signal }))) !== undefined) return;
    const run = shortId(this.run.id);
    const command = hasEnded((await this.run.info()).status) ? `continue ${run} "Try again."` : `grant ${run}`;
    this.terminal.notice(["dim", `      To allow it: drover ${command} ${flags}`]);
  }

  /** For a run that has stopped. Returns whether it goes on. */
  async afterPause(): Promise<boolean> {
    if (!this.#mayAsk || this.options.signal.aborted) return false;
    const { needs = {}, summary = "", head } = await this.run.info();
    if (grantFlags(needs) === "") return false;
    this.terminal.notice(["yellow", `\n${summary}`]);
    await this.#ask(needs, (signal) => this.run.steps({ from: head + 1, until: "ended", signal }).next());
    return (await this.run.info()).head > head;
  }

  #unoffered({ registries, network = [], read = [] }: Needs): Needs {
    const isNew = (key: string) => !this.#offered.has(key) && Boolean(this.#offered.add(key));
    return {
      registries: registries && isNew("--registries") ? true : undefined,
      network: network.filter(isNew),
      // The worker has not looked whether the host has them.
      read: read.filter((path) => existsSync(path) && isNew(path)),
    };
  }

  /** Grants on a yes. Undefined if there was no answer, or `overtaken` came first. */
  async #ask(needs: Needs, overtaken: (signal: AbortSignal) => Promise<unknown>): Promise<boolean | undefined> {
    const { terminal, run } = this;
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, this.options.signal]);
    const timer = setTimeout(() => {
      this.#mayAsk = false;
      over.abort();
    }, ANSWER_TIMEOUT_MS);
    const end = () => over.abort();
    overtaken(signal).then(end, end);
    try {
      terminal.status(undefined);
      const { isYes } = await question(`Grant ${printable(grantFlags(needs))}? Type y or n: `, signal);
      if (!isYes) return false;
      const plain = (items?: string[]) => items?.map((item) => unmasked(item, process.env));
      const flags = { allowHost: plain(needs.network), read: plain(needs.read), registries: needs.registries };
      const grants = await grantsFrom(terminal, flags, (await run.info()).workspace);
      terminal.status("waiting for the current step");
      await run.grant(grants);
      return true;
    } catch (error) {
      if (error instanceof DroverError) terminal.notice(["yellow", error.message]);
      else if (!signal.aborted) throw error;
      return undefined;
    } finally {
      clearTimeout(timer);
      end();
    }
  }
}
