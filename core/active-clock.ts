const TICK_MS = 100;
/** A gap between two ticks that is longer than this was a freeze, not work. */
const LONGEST_GAP_MS = 2000;

/**
 * Measures the time for which this process was really running. A laptop that sleeps in mid-command must use up
 * neither the command's timeout nor the run's time limit.
 */
export class ActiveClock implements Disposable {
  #countedMs = 0;
  #lastTick = performance.now();
  readonly #timer: NodeJS.Timeout;

  constructor(deadline?: { afterMs: number; onReached: () => void }) {
    this.#timer = setInterval(() => {
      this.#countedMs = this.elapsedMs;
      this.#lastTick = performance.now();
      if (deadline === undefined || this.#countedMs < deadline.afterMs) return;
      clearInterval(this.#timer);
      deadline.onReached();
    }, TICK_MS);
  }

  get elapsedMs(): number {
    return this.#countedMs + Math.min(performance.now() - this.#lastTick, LONGEST_GAP_MS);
  }

  [Symbol.dispose](): void {
    clearInterval(this.#timer);
  }
}
