import {
  ApplicationFailure,
  CancellationScope,
  condition,
  currentUpdateInfo,
  defineSignal,
  defineUpdate,
  patched,
  proxySinks,
  setDefaultSignalHandler,
  setHandler,
  uuid4,
  workflowInfo,
} from "@temporalio/workflow";
import type { Parsed } from "../core/parse.ts";
import { isUrgent } from "../core/run/status.ts";
import type { Head } from "../core/temporal/head.ts";
import { INTERVENE_SIGNAL, INTERVENE_UPDATE, WAKE_SIGNAL } from "../core/temporal/names.ts";
import type { Intervention, InterventionResult, TraceSinks } from "../core/temporal/protocol.ts";
import { oneLine } from "../core/text.ts";
import { activities, localActivities } from "./activities.ts";
import { DetailsWriter } from "./details.ts";

const QUEUE = "queue";

const { trace } = proxySinks<TraceSinks>();

/** The workflow's view of the run's head, and the signals and updates by which people move it. */
export class Steering {
  head: Head | undefined;
  /** The store holds interventions that wait for the running effect. */
  hasQueue = false;
  /** Only for histories of 0.1.0, whose workflow itself kept interventions back while this was set. */
  wasBusy = false;
  #keptBack: Promise<void> | undefined;
  #waiting = 0;
  #turn: Promise<unknown> = Promise.resolve();
  readonly #runId = workflowInfo().workflowId;
  readonly #details = new DetailsWriter();

  constructor(head: Head | undefined) {
    if (head) this.advance(head);
    const update = defineUpdate<InterventionResult, [unknown]>(INTERVENE_UPDATE);
    setHandler(update, async (input) => {
      const parsed = await parse(input);
      if (!parsed.ok) throw ApplicationFailure.nonRetryable(parsed.problem);
      return this.intervene(parsed.value);
    });
    setHandler(defineSignal<[unknown, unknown]>(INTERVENE_SIGNAL), (input, id) => {
      const { requestId, ...fields } = Object(input) as Record<string, unknown>;
      return this.#follow(fields, idIn(requestId) ?? idIn(id));
    });
    setHandler(defineSignal(WAKE_SIGNAL), () => this.reload());

    // With no id, an answer is for what is held as it arrives. A repeat then names the same intent, and is refused.
    const answer = (field: string) => (given: unknown) => ({
      intent: this.head?.hold?.id,
      by: "signal",
      ...(typeof given === "object" || given === undefined ? given : { [field]: given }),
    });
    this.#onSignal("pause", () => ({}));
    this.#onSignal("cancel", () => ({}));
    this.#onSignal("resume", (limits) => ({ limits: limits ?? undefined }));
    this.#onSignal("revert", (to) => ({ to }));
    this.#onSignal("steer", (given) => (typeof given === "object" && given ? given : { text: given }));
    this.#onSignal("approve", answer("intent"));
    this.#onSignal("deny", answer("reason"));
    this.#onSignal("answer", answer("text"));
    setDefaultSignalHandler((signal, _, id) => this.#ignore(signal, "There is no such signal.", idIn(id)));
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
    this.#details.show(head);
    if (head.hash !== current?.hash) trace.reached(head.seq, head.hash);
  }

  async reload(): Promise<void> {
    const known = this.head;
    const { hasQueue, ...head } = await activities("load the run").loadHead(this.#runId);
    this.hasQueue ||= hasQueue;
    this.advance(head, known);
  }

  /** Shielded from Temporal's own Cancel, which must itself become a step. */
  intervene(intervention: Intervention, givenId?: string): Promise<InterventionResult> {
    return CancellationScope.nonCancellable(async () => {
      // Temporal drops a repeated update only within one execution. The store does for good.
      const updateId = currentUpdateInfo()?.id;
      const request = { runId: this.#runId, requestId: givenId ?? updateId ?? uuid4(), intervention };
      // A local activity may run before its workflow task is on record, so it needs an id that comes from outside.
      const via = intervention.type === "revert" && updateId !== undefined ? localActivities : activities;
      this.#waiting++;
      try {
        if (patched(QUEUE)) await this.#keptBack;
        else if (!isUrgent(intervention)) await (this.#keptBack = condition(() => !this.wasBusy || patched(QUEUE)));
        return await this.#inTurn(() => via(intervention.type).intervene(request));
      } finally {
        this.#waiting--;
      }
    });
  }

  /** Call between effects. */
  async takeQueue(): Promise<void> {
    this.hasQueue = false;
    await this.#inTurn(() => activities("take what was queued").dequeue(this.#runId));
  }

  /** One at a time, so that the store gets them in the order in which they came. */
  async #inTurn(call: () => Promise<InterventionResult>): Promise<InterventionResult> {
    const known = this.head;
    const handled = this.#turn.then(call);
    this.#turn = handled.catch(() => {});
    const result = await handled;
    this.hasQueue ||= result.isQueued === true;
    this.advance(result.head, known);
    return result;
  }

  /** A front that seals gives each signal an id as its second argument, so that a copy of it does nothing. */
  #onSignal(type: Intervention["type"], fieldsOf: (argument: unknown) => object): void {
    setHandler(defineSignal<[unknown, unknown]>(type), (argument, id) =>
      this.#follow({ ...fieldsOf(argument), type }, idIn(id)),
    );
  }

  /** A signal has no answer, so the trace says why one was not followed. */
  async #follow(fields: { type?: unknown }, requestId?: string): Promise<void> {
    const parsed = await parse(fields);
    const problem = parsed.ok ? (await this.intervene(parsed.value, requestId)).refusal : parsed.problem;
    if (problem === undefined) return;
    const signal = typeof fields.type === "string" ? fields.type : INTERVENE_SIGNAL;
    const reason = problem === "intent: is missing" ? "Nothing was held." : problem;
    await this.#ignore(signal, reason, requestId, parsed.ok && "text" in parsed.value ? parsed.value.text : undefined);
  }

  async #ignore(signal: string, reason: string, requestId?: string, text?: string): Promise<void> {
    const ignored = { signal: oneLine(signal) || "?", text, reason: oneLine(reason, 400) };
    await this.intervene({ type: "ignored", ...ignored }, requestId);
  }
}

/** Most runs are never stepped into, and so never pay for building the schemas. */
async function parse(input: unknown): Promise<Parsed<Intervention>> {
  return (await import(/* webpackMode: "eager" */ "../core/temporal/protocol.ts")).parseIntervention(input);
}

function idIn(given: unknown): string | undefined {
  return typeof given === "string" ? oneLine(given, 200) : undefined;
}

function gistOf({ seq, hash, status, next, blocked }: Head): string {
  return [seq, hash, status, next.type, blocked].join();
}
