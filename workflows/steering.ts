import {
  ApplicationFailure,
  CancellationScope,
  condition,
  currentUpdateInfo,
  defineSignal,
  defineUpdate,
  proxySinks,
  setDefaultSignalHandler,
  setHandler,
  uuid4,
  workflowInfo,
} from "@temporalio/workflow";
import type { Parsed } from "../core/parse.ts";
import type { Head } from "../core/temporal/head.ts";
import { INTERVENE_UPDATE, WAKE_SIGNAL } from "../core/temporal/names.ts";
import type { Intervention, InterventionResult, TraceSinks } from "../core/temporal/protocol.ts";
import { oneLine } from "../core/text.ts";
import { activities, localActivities } from "./activities.ts";
import { Showing } from "./details.ts";

const { trace } = proxySinks<TraceSinks>();

/** The workflow's view of the run's head, and the signals and updates by which people move it. */
export class Steering {
  head: Head | undefined;
  /** Set by the run while an effect is under way that should be let finish. */
  isBusy = false;
  #waiting = 0;
  #turn: Promise<unknown> = Promise.resolve();
  readonly #runId = workflowInfo().workflowId;
  readonly #showing = new Showing();

  constructor(head: Head | undefined) {
    if (head) this.advance(head);
    const update = defineUpdate<InterventionResult, [unknown]>(INTERVENE_UPDATE);
    setHandler(update, async (input) => {
      const parsed = await parse(input);
      if (!parsed.ok) throw ApplicationFailure.nonRetryable(parsed.problem);
      return this.intervene(parsed.value);
    });
    setHandler(defineSignal(WAKE_SIGNAL), () => this.reload());

    // With no id, an answer is for what is held as it arrives. A repeat then names the same intent, and is refused.
    const answer = (given: unknown) => ({
      intent: this.head?.hold?.id,
      by: "signal",
      ...(typeof given === "object" && given),
    });
    this.#onSignal("pause", () => ({}));
    this.#onSignal("cancel", () => ({}));
    this.#onSignal("resume", (limits) => ({ limits: limits ?? undefined }));
    this.#onSignal("revert", (to) => ({ to }));
    this.#onSignal("steer", (given) => (typeof given === "object" && given ? given : { text: given }));
    this.#onSignal("approve", (given) =>
      answer(typeof given === "object" || given === undefined ? given : { intent: given }),
    );
    this.#onSignal("deny", (given) =>
      answer(typeof given === "object" || given === undefined ? given : { reason: given }),
    );
    setDefaultSignalHandler((signal) => this.#ignore(signal, "There is no such signal."));
  }

  /** No new effect starts while someone is stepping in. */
  get isSettled(): boolean {
    return this.#waiting === 0;
  }

  /**
   * An effect and an intervention can answer in either order, so only a later head counts. But the store's answer
   * replaces `known`, the head at the time of asking, whatever it is: that one may have been forged, or lost in a restore.
   */
  advance(head: Head, known?: Head): void {
    const current = this.head;
    const corrects = current === known && gistOf(head) !== (known && gistOf(known));
    if (current !== undefined && head.seq <= current.seq && !corrects) return;
    this.head = head;
    this.#showing.show(head);
    if (head.hash !== current?.hash) trace.reached(head.seq, head.hash);
  }

  async reload(): Promise<void> {
    const known = this.head;
    this.advance(await activities("load the run").loadHead(this.#runId), known);
  }

  /** Shielded from Temporal's own Cancel, which must itself become a step. */
  intervene(intervention: Intervention): Promise<InterventionResult> {
    return CancellationScope.nonCancellable(() => this.#deliver(intervention));
  }

  async #deliver(intervention: Intervention): Promise<InterventionResult> {
    // Temporal drops a repeated update only within one execution. The store does for good.
    const updateId = currentUpdateInfo()?.id;
    const requestId = updateId ?? uuid4();
    // A local activity may run before its workflow task is on record, so it needs an id that comes from outside.
    const via = intervention.type === "revert" && updateId !== undefined ? localActivities : activities;
    this.#waiting++;
    try {
      if (!isUrgent(intervention)) await condition(() => !this.isBusy);
      const request = { runId: this.#runId, requestId, intervention };
      const known = this.head;
      const handled = this.#turn.then(() => via(intervention.type).intervene(request));
      this.#turn = handled.catch(() => {});
      const result = await handled;
      this.advance(result.head, known);
      return result;
    } finally {
      this.#waiting--;
    }
  }

  #onSignal(type: Intervention["type"], fieldsOf: (argument: unknown) => object): void {
    setHandler(defineSignal<[unknown]>(type), async (argument) => {
      const parsed = await parse({ ...fieldsOf(argument), type });
      const problem = parsed.ok ? (await this.intervene(parsed.value)).refusal : parsed.problem;
      if (problem !== undefined)
        await this.#ignore(type, problem === "intent: is missing" ? "Nothing was held." : problem);
    });
  }

  async #ignore(signal: string, reason: string): Promise<void> {
    await this.intervene({ type: "ignored", signal: oneLine(signal) || "?", reason: oneLine(reason, 400) });
  }
}

/** Most runs are never stepped into, and so never pay for building the schemas. */
async function parse(input: unknown): Promise<Parsed<Intervention>> {
  return (await import(/* webpackMode: "eager" */ "./interventions.ts")).parseIntervention(input);
}

function gistOf({ seq, hash, status, next, blocked }: Head): string {
  return [seq, hash, status, next.type, blocked].join();
}

/** Whether it need not wait for the running effect: it makes that pointless, or can only succeed when there is none. */
function isUrgent(intervention: Intervention): boolean {
  return intervention.type === "steer"
    ? intervention.interrupt === true
    : ["cancel", "revert", "approve", "deny"].includes(intervention.type);
}
