import type { CapturedOutput } from "./types.ts";

const DEFAULT_KEEP_BYTES = 1024 * 1024;

/** Keeps the start and the end of a stream, in bounded memory. */
export class OutputBuffer {
  readonly #headLimit: number;
  readonly #tailLimit: number;
  readonly #head: Buffer[] = [];
  #tail: Buffer[] = [];
  #tailBytes = 0;
  #totalBytes = 0;

  constructor(keepBytes = DEFAULT_KEEP_BYTES) {
    this.#headLimit = Math.ceil(keepBytes / 2);
    this.#tailLimit = Math.floor(keepBytes / 2);
  }

  /** Copies what it keeps: a small chunk may be a view of a large buffer. */
  add(chunk: Buffer): void {
    const headRoom = Math.max(0, this.#headLimit - this.#totalBytes);
    this.#totalBytes += chunk.length;
    if (headRoom > 0) this.#head.push(Buffer.from(chunk.subarray(0, headRoom)));
    if (chunk.length <= headRoom) return;
    this.#tail.push(Buffer.from(chunk.subarray(headRoom)));
    this.#tailBytes += chunk.length - headRoom;
    if (this.#tailBytes <= 4 * this.#tailLimit) return;
    this.#tail = [this.#lastBytes()];
    this.#tailBytes = this.#tailLimit;
  }

  result(): CapturedOutput {
    return { head: Buffer.concat(this.#head), tail: this.#lastBytes(), totalBytes: this.#totalBytes };
  }

  #lastBytes(): Buffer {
    return Buffer.concat(this.#tail).subarray(Math.max(0, this.#tailBytes - this.#tailLimit));
  }
}
