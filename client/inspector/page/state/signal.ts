import { useLayoutEffect, useState } from "preact/hooks";

/** A value of the whole page. Components that read it with `useSignal` are drawn again when it is set. */
export class Signal<Value> {
  readonly #listeners = new Set<(value: Value) => void>();

  constructor(public value: Value) {}

  set(value: Value): void {
    this.value = value;
    for (const listener of this.#listeners) listener(value);
  }

  subscribe(listener: (value: Value) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

export function useSignal<Value>(signal: Signal<Value>): Value {
  const [, redraw] = useState(signal.value);
  useLayoutEffect(() => {
    redraw(signal.value);
    return signal.subscribe(redraw);
  }, [signal]);
  return signal.value;
}
