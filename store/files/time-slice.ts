import { setImmediate } from "node:timers/promises";

const SLICE_MS = 10;

/**
 * Walks use synchronous calls, which are several times faster for small files. Awaiting the returned function between
 * files lets heartbeats and other runs go on, and is where a cancelled walk stops.
 */
export function timeSlicer(signal: AbortSignal | undefined): () => Promise<void> | undefined {
  let sliceEnd = performance.now() + SLICE_MS;
  const rest = async () => {
    await setImmediate();
    signal?.throwIfAborted();
    sliceEnd = performance.now() + SLICE_MS;
  };
  return () => (performance.now() > sliceEnd ? rest() : undefined);
}
