import { setTimeout } from "node:timers/promises";

const LONGEST_WAIT_MS = 120_000;

/**
 * A provider's cache entry can be read only once the first response has begun. Sibling forks that all asked at once
 * would each pay for the whole prompt, so one goes first.
 */
export class CacheWarming {
  readonly #first = new Map<string, Promise<void>>();

  /** `ask` calls its argument when the response begins. */
  async inTurn<Result>(
    prefix: string,
    signal: AbortSignal,
    ask: (onWarm?: () => void) => Promise<Result>,
  ): Promise<Result> {
    const first = this.#first.get(prefix);
    if (first) {
      await Promise.race([first, setTimeout(LONGEST_WAIT_MS, undefined, { signal, ref: false })]);
      return ask();
    }
    let onWarm = () => {};
    this.#first.set(prefix, new Promise((resolve) => (onWarm = resolve)));
    try {
      return await ask(onWarm);
    } finally {
      this.#first.delete(prefix);
      onWarm();
    }
  }
}
