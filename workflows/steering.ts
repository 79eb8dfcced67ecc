import {
  condition,
  defineSignal,
  defineUpdate,
  log,
  proxySinks,
  setHandler,
  uuid4,
  workflowInfo,
} from "@temporalio/workflow";
import { tryParse } from "../core/parse.ts";
import { type Head, INTERVENE_UPDATE, Intervention, type InterventionResult } from "../core/protocol.ts";
import { type TraceSinks, WAKE_SIGNAL } from "../core/protocol.ts";
import { activities } from "./activities.ts";

const { trace } = proxySinks<TraceSinks>();

/** The workflow's view of the run's head, and the signals and updates by which people move it. */
export class Steering {
  head: Head | undefined;
  /** Set by the run while an effect is under way. */
  isBusy = false;
  #waiting = 0;
  #turn: Promise<unknown> = Promise.resolve();
  readonly #runId = workflowInfo().workflowId;

  constructor() {
    setHandler(
      defineUpdate<InterventionResult, [unknown]>(INTERVENE_UPDATE),
      (input) => this.intervene(Intervention.parse(input)),
      {
        validator: (input) => void Intervention.parse(input),
      },
    );
    setHandler(defineSignal(WAKE_SIGNAL), () => this.reload());
    this.#onSignal("pause", () => ({}));
    this.#onSignal("resume", (limits) => ({ limits: limits ?? undefined }));
    this.#onSignal("cancel", () => ({}));
    this.#onSignal("revert", (to) => ({ to }));
  }

  /** No new effect starts while someone is stepping in. */
  get isSettled(): boolean {
    return this.#waiting === 0;
  }

  /** An effect and an intervention can answer in either order, so only a later head counts. */
  advance(head: Head): void {
    if (this.head !== undefined && head.seq <= this.head.seq) return;
    this.head = head;
    trace.reached(head.seq, head.hash);
  }

  async reload(): Promise<void> {
    this.advance(await activities().loadHead(this.#runId));
  }

  async intervene(intervention: Intervention): Promise<InterventionResult> {
    this.#waiting++;
    try {
      // A cancel or revert makes the running effect pointless. Anything else lets it finish.
      if (intervention.type !== "cancel" && intervention.type !== "revert") await condition(() => !this.isBusy);
      const request = { runId: this.#runId, requestId: uuid4(), intervention };
      const handled = this.#turn.then(() => activities(intervention.type).intervene(request));
      this.#turn = handled.catch(() => {});
      const result = await handled;
      this.advance(result.head);
      return result;
    } finally {
      this.#waiting--;
    }
  }

  #onSignal(type: Intervention["type"], fieldsOf: (argument: unknown) => object): void {
    setHandler(defineSignal<[unknown]>(type), async (argument) => {
      const parsed = tryParse(Intervention, { type, ...fieldsOf(argument) });
      const refusal = parsed.ok ? (await this.intervene(parsed.value)).refusal : parsed.problem;
      if (refusal !== undefined) log.warn(`The ${type} signal was ignored: ${refusal}`);
    });
  }
}
