import { condition } from "@temporalio/workflow";
import { z } from "zod";
import { errorMessage } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { ERASED_INTENT } from "../../core/run/erasure.ts";
import { EffectError, evaluateProgram } from "../../core/task/authoring.ts";
import type { JournalEntry } from "../../core/task/program.ts";
import type { Link } from "../../core/temporal/protocol.ts";
import { Effects } from "./effects.ts";
import { isolatedEnvironment } from "./isolation.ts";

interface Request {
  /** As JSON, which is also how it is compared with the journal. */
  intent: string;
  resolve: (value: unknown) => void;
  reject: (error: Error) => void;
}

/** One running of a task's function, seen as a source of intents that is fed their outcomes one at a time. */
export class Execution {
  /** The last link that it has been fed. */
  journal: Hash;
  readonly #requests: Request[] = [];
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
        (error: unknown) => this.#ask("fail", { reason: `The task's code threw: ${errorMessage(error)}` }),
      )
      .then(undefined, (error: unknown) => this.#ask("fail", { reason: errorMessage(error) }));
  }

  /** What the function waits for now. */
  async intent(): Promise<string> {
    await everythingSettled();
    if (this.#isErased) return ERASED_INTENT;
    if (this.#requests.length === 0)
      void this.#ask("fail", { reason: "The task's code awaits something that is not an effect." });
    return this.#requests[0]?.intent ?? "";
  }

  feed({ hash, item }: Link<JournalEntry>): void {
    this.journal = hash;
    this.#nowMs = item.atMs;
    const request = this.#requests.shift();
    if (item.failure) request?.reject(new EffectError(item.failure.message, item.failure.reason));
    else request?.resolve(item.value);
  }

  async #run(
    { source, code, export: name }: { source: string; code: Hash; export: string },
    start: Link<JournalEntry>,
  ): Promise<unknown> {
    const environment = isolatedEnvironment({ nowMs: () => this.#nowMs, seed: parseInt(start.hash.slice(0, 8), 16) });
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
    const answer = new Promise((resolve, reject) => this.#requests.push({ intent, resolve, reject }));
    // A failure that nobody awaits must not fail the workflow's own task.
    answer.catch(() => {});
    return answer;
  }
}

/** Temporal looks at conditions again only once no promise has anything left to do. */
function everythingSettled(): Promise<void> {
  let isArmed = false;
  const settled = condition(() => isArmed);
  isArmed = true;
  return settled;
}
