import { condition, workflowInfo } from "@temporalio/workflow";
import { z } from "zod";
import { errorMessage } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { ERASED_INTENT } from "../../core/run/privacy.ts";
import { EffectError, evaluateProgram } from "../../core/task/authoring.ts";
import { type JournalEntry, WAITING_TOOLS } from "../../core/task/program.ts";
import type { Link } from "../../core/temporal/protocol.ts";
import { Effects } from "./effects.ts";
import { isolatedEnvironment, Wait } from "./isolation.ts";
import { LoopGuard } from "./loop-guard.ts";

interface Request {
  /** As JSON, which is also how it is compared with the journal. */
  intent: string;
  tool: string;
  atMs: number;
  /** Set if the effect only waits. */
  wait?: Wait;
  resolve: (value: unknown) => void;
  reject: (error: Error) => void;
}

/** One running of a task's function, seen as a source of intents that is fed their outcomes one at a time. */
export class Execution {
  /** The last link that it has been fed. */
  journal: Hash;
  readonly #requests: Request[] = [];
  readonly #guard = new LoopGuard(workflowInfo().unsafe.now);
  #nowMs: number;
  /** With its answers gone, the function cannot be followed. The journal still says what the workflow did. */
  readonly #isErased: boolean;

  constructor(program: { source: string; code: Hash; export: string }, start: Link<JournalEntry>) {
    this.journal = start.hash;
    this.#nowMs = start.item.atMs;
    this.#isErased = start.item.intent === ERASED_INTENT;
    if (this.#isErased) return;
    // The function's end is its last intent, behind any effect that it did not await.
    this.#run(program, start)
      .then(
        (output) => this.#ask("finish", { summary: "", output }),
        (error: unknown) => this.#ask("fail", failure(error, "The task's code threw: ")),
      )
      .then(undefined, (error: unknown) => this.#ask("fail", failure(error)));
  }

  get beginsWithWait(): boolean {
    return this.#requests[0]?.wait !== undefined;
  }

  /** What the function needs now, as `Calls`. A wait holds up no later call, and none counts once the function has ended. */
  async calls(): Promise<unknown> {
    await this.#settle();
    if (this.#isErased) return JSON.parse(ERASED_INTENT);
    if (this.#guard.error) return { tool: "fail", args: failure(this.#guard.error) };
    const other = this.#requests.find(({ wait }) => !wait);
    const earlier = this.#requests.slice(0, other && this.#requests.indexOf(other));
    const waits = earlier.flatMap(({ intent, atMs, wait }, overtakes) =>
      wait?.isDropped ? [] : { asked: JSON.parse(intent) as unknown, wait: { atMs, overtakes } },
    );
    const intent: unknown = other && JSON.parse(other.intent);
    return waits.length === 0 || other?.tool === "finish" || other?.tool === "fail" ? intent : { waits, other: intent };
  }

  /** Whether the function has made the call that this entry answers. */
  async expects(entry: JournalEntry): Promise<boolean> {
    await this.#settle();
    // A function that has been stopped fails the run for that, and not for straying.
    if (this.#guard.error) return true;
    return entry.intent === (this.#isErased ? ERASED_INTENT : this.#requestFor(entry)?.intent);
  }

  feed({ hash, item }: Link<JournalEntry>): void {
    this.journal = hash;
    this.#nowMs = item.atMs;
    this.#guard.restart();
    const request = this.#requestFor(item);
    if (request === undefined) return;
    this.#requests.splice(this.#requests.indexOf(request), 1);
    if (item.failure) request.reject(new EffectError(item.failure.message, item.failure.reason));
    else request.resolve(request.tool === "sleep" ? undefined : item.value);
  }

  /** Waits are answered in any order, so their entries say which. Other calls are answered in the order made. */
  #requestFor({ intent, overtakes = 0 }: JournalEntry): Request | undefined {
    const request = this.#requests[overtakes];
    return request?.intent === intent ? request : this.#requests.find(({ wait }) => !wait);
  }

  async #settle(): Promise<void> {
    await everythingSettled();
    if (this.#requests.every(({ wait }) => wait?.isDropped))
      void this.#ask("fail", { reason: "The task's code awaits something that is not an effect." });
  }

  async #run(
    { source, code, export: name }: { source: string; code: Hash; export: string },
    start: Link<JournalEntry>,
  ): Promise<unknown> {
    const environment = isolatedEnvironment({
      nowMs: () => this.#nowMs,
      seed: parseInt(start.hash.slice(0, 8), 16),
      isOver: this.#guard.isOver,
    });
    const tasks = evaluateProgram(source, environment);
    const { run, input: schema } = tasks.get(name) ?? {};
    if (run === undefined) throw new Error(`Its file exports no task "${name}" with a \`run\`.`);
    const locate = (task: object) =>
      [...tasks].flatMap(([found, each]) => (each === task ? [{ code, export: found }] : []))[0];
    const effects = new Effects({ ask: (tool, args) => this.#ask(tool, args), locate });
    const input = schema instanceof z.ZodType ? schema.parse(start.item.value) : start.item.value;
    return run(effects as never, input as never);
  }

  #ask(tool: string, args: object): Promise<unknown> {
    const intent = JSON.stringify({ tool, args });
    const answer: Promise<unknown> = new (WAITING_TOOLS.has(tool) ? Wait : Promise)((resolve, reject) => {
      this.#requests.push({ intent, tool, atMs: this.#nowMs, resolve, reject });
    });
    const request = this.#requests.at(-1);
    if (request && answer instanceof Wait) request.wait = answer;
    // A failure that nobody awaits must not fail the workflow's own task.
    void Promise.prototype.then.call(answer, undefined, () => {});
    return answer;
  }
}

function failure(error: unknown, intro = ""): { reason: string; stack?: string } {
  return { reason: intro + errorMessage(error), stack: error instanceof Error ? error.stack : undefined };
}

/** Temporal looks at conditions again only once no promise has anything left to do. */
function everythingSettled(): Promise<void> {
  let isArmed = false;
  const settled = condition(() => isArmed);
  isArmed = true;
  return settled;
}
