import { EventEmitter, once } from "node:events";
import type { Metrics } from "./metrics.ts";

/** Bounds the steps that work at once. First come, first served. */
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
    try {
      if (this.isFull) await this.#inherit(signal);
      else this.#taken++;
    } finally {
      this.#report();
    }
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
