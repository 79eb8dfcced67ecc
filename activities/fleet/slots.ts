import { addAbortListener, EventEmitter, once } from "node:events";
import { Context } from "@temporalio/activity";
import { ApplicationFailure } from "@temporalio/common";
import { NO_SLOT } from "../../core/temporal/names.ts";
import type { FleetMember } from "./member.ts";
import type { Metrics } from "./telemetry.ts";

/** How long a step waits for a slot on the worker that has its files, before it tries the others. */
const PATIENCE_MS = 3000;

/** Takes a slot, or throws to pass the step on: to a worker that has one free, or that is not draining. */
export async function admit(slots: Slots, member: FleetMember, signal: AbortSignal): Promise<Disposable> {
  if (!slots.isFull) return slots.take(signal);
  // `AbortSignal.any` would leave a record of every step on a signal that lives as long as the worker.
  const cut = new AbortController();
  using _cancelled = addAbortListener(signal, () => cut.abort(signal.reason));
  using _drained = addAbortListener(member.draining, () => cut.abort(member.draining.reason));
  const full = { message: "The worker has no free slot.", type: NO_SLOT, nonRetryable: true };
  const passOn = () => member.hasPeers && cut.abort(ApplicationFailure.create({ ...full, category: "BENIGN" }));
  // A step from the shared queue has nothing on this worker to wait for.
  if (Context.current().info.taskQueue === member.info.taskQueue) passOn();
  using _timer = setInterval(passOn, PATIENCE_MS);
  return await slots.take(cut.signal);
}

/** Bounds the steps that work at once, in order of arrival. Temporal's own count would keep a cancellation out too. */
export class Slots {
  #taken = 0;
  readonly #queue = new Set<() => void>();
  readonly #events = new EventEmitter();

  constructor(
    private readonly count: number,
    private readonly metrics: Metrics,
  ) {
    metrics.slots.set(count);
    this.#report();
  }

  get taken(): number {
    return this.#taken;
  }

  get isFull(): boolean {
    return this.#taken >= this.count;
  }

  /** Rejects with the signal's reason if that comes first. */
  async take(signal: AbortSignal): Promise<Disposable> {
    signal.throwIfAborted();
    if (this.isFull) await this.#inherit(signal).finally(() => this.#report());
    else this.#taken++;
    this.#report();
    return { [Symbol.dispose]: () => this.#release() };
  }

  /** Frees the caller's slot while it waits for another step. It has one again afterwards, even if the wait fails. */
  async lendDuring(wait: () => Promise<void>): Promise<void> {
    this.#release();
    await wait().finally(() => this.take(new AbortController().signal));
  }

  /** Resolves when a slot is free, and does not take it. */
  async vacancy(signal: AbortSignal): Promise<void> {
    while (this.isFull) await once(this.#events, "vacancy", { signal });
  }

  #inherit(signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#queue.add(resolve);
      this.#report();
      signal.addEventListener("abort", () => this.#queue.delete(resolve) && reject(signal.reason), { once: true });
    });
  }

  #release(): void {
    const [next] = this.#queue;
    if (next) {
      this.#queue.delete(next);
      return next();
    }
    this.#taken--;
    this.#report();
    this.#events.emit("vacancy");
  }

  #report(): void {
    this.metrics.slotsUsed.set(this.#taken);
    this.metrics.stepsQueued.set(this.#queue.size);
  }
}
