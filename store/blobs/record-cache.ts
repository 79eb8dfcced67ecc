import { LRUCache } from "lru-cache";
import type { Hash } from "../../core/json.ts";

/** Most records are never read again, and V8's heap grows by about three times what is kept. */
const MAX_BYTES = 8 * 1024 * 1024;

export interface Pin {
  readonly text: string;
}

/** Recent records, as they are stored, so a sealed one is still sealed here. */
export class RecordCache {
  readonly #recent = new LRUCache<Hash, string>({ maxSize: MAX_BYTES, sizeCalculation: (text) => text.length + 200 });
  /** Weak, because a step that fails just drops its batch. */
  readonly #pins = new Map<Hash, WeakRef<Pin>>();
  readonly #dropped = new FinalizationRegistry<Hash>((hash) => this.#pinOf(hash) ?? this.#pins.delete(hash));

  get(hash: Hash): string | undefined {
    return this.#recent.get(hash) ?? this.#pinOf(hash)?.text;
  }

  set(hash: Hash, text: string): void {
    this.#recent.set(hash, text);
  }

  /** For a record that is not in the store yet. It stays readable for as long as the result is held. */
  pin(hash: Hash, text: string): Pin {
    this.set(hash, text);
    const shared = this.#pinOf(hash);
    if (shared) return shared;
    const pin = { text };
    this.#pins.set(hash, new WeakRef(pin));
    this.#dropped.register(pin, hash);
    return pin;
  }

  #pinOf(hash: Hash): Pin | undefined {
    return this.#pins.get(hash)?.deref();
  }
}
