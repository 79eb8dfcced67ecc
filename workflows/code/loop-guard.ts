/** After ten seconds the worker replaces the whole thread, and all its workflows must be replayed. */
const MAX_BUSY_MS = 3000;
/** Within that time, a loop that keeps something at each turn could fill the worker's memory. */
const MAX_TURNS = 25_000_000;
/** A longer gap between two looks at the clock was a freeze, not work. */
const LONGEST_GAP_MS = 500;
const MAX_TURNS_UNSEEN = 64;

/**
 * All workflows of a worker share one thread, so a task's function may not compute for long between two effects.
 * `guardLoops` has put a call of `isOver` into each of its loops and functions.
 */
export class LoopGuard {
  /** Made where the function was when it was stopped. */
  error: Error | undefined;
  #turns = 0;
  #busyMs = 0;
  #lookAt = 1;
  #stride = 1;
  #lookedMs: number;

  constructor(private readonly realNowMs: () => number) {
    this.#lookedMs = realNowMs();
  }

  /** The function has been given an answer. */
  restart(): void {
    this.#turns = this.#busyMs = 0;
    this.#lookAt = this.#stride = 1;
    this.#lookedMs = this.realNowMs();
  }

  readonly isOver = (): boolean => {
    if (this.error) return true;
    if (++this.#turns < this.#lookAt) return false;
    const gapMs = Math.min(this.realNowMs() - this.#lookedMs, LONGEST_GAP_MS);
    this.#lookedMs = this.realNowMs();
    this.#busyMs += gapMs;
    this.#stride = gapMs > 1 ? 1 : Math.min(2 * this.#stride, MAX_TURNS_UNSEEN);
    this.#lookAt = this.#turns + this.#stride;
    if (this.#busyMs < MAX_BUSY_MS && this.#turns < MAX_TURNS) return false;
    const limit = this.#turns < MAX_TURNS ? "3 seconds" : "25 million turns of its loops and calls";
    this.error = new Error(
      `The task's code went on for ${limit} without awaiting an effect. End the loop, or do that work in a tool or a command.`,
    );
    return true;
  };
}
