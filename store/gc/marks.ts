import type { Hash } from "../../core/json.ts";
import type { Store } from "../store.ts";
import { referencesOf } from "./references.ts";

/** Bounds the content that is in memory at once. */
const READ_PAGE = 500;

/** Holds half of each hash, as bytes, in several sets: one takes no more than 16 million. */
class HashSet {
  readonly #sets = new Map<string, Set<string>>();

  has(hash: Hash): boolean {
    return this.#sets.get(hash.charAt(0))?.has(keyOf(hash)) ?? false;
  }

  add(hash: Hash): void {
    const first = hash.charAt(0);
    this.#sets.set(first, (this.#sets.get(first) ?? new Set<string>()).add(keyOf(hash)));
  }
}

function keyOf(hash: Hash): string {
  return Buffer.from(hash, "hex").toString("latin1", 0, 16);
}

/** The blobs and links that must stay. */
export class Marks {
  readonly #kept = new HashSet();
  /** Apart from `kept`, since a file can have the very bytes of a record. */
  readonly #followed = new HashSet();

  constructor(private readonly store: Store) {}

  has(hash: Hash): boolean {
    return this.#kept.has(hash);
  }

  /** Keeps these, stored yet or not, and all that they lead to. `areRecords`: they are known to be no one's files. */
  async keep(roots: Hash[], { areRecords = false } = {}): Promise<void> {
    for (const hash of roots) this.#kept.add(hash);
    // A level at a time, so that a root is always read as one.
    for (let level = roots; level.length > 0; areRecords = false) level = await this.#follow(level, areRecords);
  }

  async #follow(hashes: Hash[], areKeysNeeded: boolean): Promise<Hash[]> {
    const next = new Set<Hash>();
    for (const page of pagesOf([...new Set(hashes)].filter((hash) => !this.#followed.has(hash)))) {
      const found = await referencesOf(this.store, page, { areKeysNeeded, areObjectsNeeded: true });
      for (const { hash, records, files } of found) {
        this.#followed.add(hash);
        for (const kept of [hash, ...files]) this.#kept.add(kept);
        for (const record of records) next.add(record);
      }
    }
    return [...next];
  }
}

export function* pagesOf<Item>(items: Item[], size = READ_PAGE): Generator<Item[]> {
  for (let start = 0; start < items.length; start += size) yield items.slice(start, start + size);
}
