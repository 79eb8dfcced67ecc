import { connect } from "node:net";
import type { Readable, Writable } from "node:stream";
import { ActiveClock } from "../../core/active-clock.ts";
import { SandboxDiedError, SandboxError, SandboxHungError } from "./sandbox.ts";

/** In the order of `enum frame` in native/launcher.h, which starts at 1. */
const FRAME_TYPES = ["ready", "failure", "stdout", "stderr", "exit"] as const;
const HEADER_BYTES = 5;

interface Frame {
  type: Exclude<(typeof FRAME_TYPES)[number], "failure">;
  payload: Buffer;
}

export function encodeWords(words: string[]): Buffer {
  if (words.some((word) => word.includes("\0"))) throw new SandboxError("A path cannot hold a NUL character.");
  return Buffer.from(words.map((word) => `${word}\0`).join(""));
}

/** A connection to the launcher, a sandbox's holder or a command's init. It reads only as fast as `receive` is called. */
export class Channel {
  #unread: Buffer = Buffer.alloc(0);
  #isOver = false;
  #wake = (): void => {};
  #cause: unknown;
  #isHung = false;
  /** Runs from the moment that the other side is told to finish. */
  #lastDeadline: ActiveClock | undefined;

  constructor(
    private readonly input: Readable,
    private readonly output: Writable,
    private readonly answerTimeoutMs: number,
  ) {
    const end = (): void => {
      this.#isOver = true;
      this.#lastDeadline?.[Symbol.dispose]();
      this.#wake();
    };
    input.on("readable", () => this.#wake());
    input.on("end", end).on("close", end);
    for (const stream of new Set([input, output])) stream.on("error", (error) => (this.#cause = error));
  }

  static connect(path: string, answerTimeoutMs: number): Channel {
    const socket = connect({ path, allowHalfOpen: true });
    return new Channel(socket, socket, answerTimeoutMs);
  }

  #send(...blocks: Buffer[]): void {
    this.output.cork();
    for (const block of blocks) {
      const size = Buffer.allocUnsafe(4);
      size.writeUInt32LE(block.length);
      this.output.write(size);
      this.output.write(block);
    }
    this.output.uncork();
  }

  /** Throws if the other side reports a failure or is gone. One call at a time. */
  async receive(): Promise<Frame> {
    for (;;) {
      const frame = this.#takeFrame();
      if (frame !== undefined) return frame;
      if (!(await this.#readMore())) throw this.#isHung ? new SandboxHungError() : new SandboxDiedError(this.#cause);
    }
  }

  /** Receives a message that is due at once. */
  async receiveAnswer(): Promise<string> {
    using _ = this.#startDeadline();
    return (await this.receive()).payload.toString();
  }

  async ask(...blocks: Buffer[]): Promise<string> {
    this.#send(...blocks);
    return this.receiveAnswer();
  }

  /** Tells the other side to finish. What it still sends can be received. */
  hangUp(): void {
    this.output.end();
    if (!this.#isOver) this.#lastDeadline ??= this.#startDeadline();
  }

  /** Hangs up, and resolves when the other side has done so too, or with false when it is found to be hung. */
  async close(): Promise<boolean> {
    this.hangUp();
    while (await this.#readMore()) this.#unread = Buffer.alloc(0);
    this.destroy();
    return !this.#isHung;
  }

  destroy(): void {
    this.input.destroy();
    this.output.destroy();
  }

  #startDeadline(): ActiveClock {
    const onReached = (): void => {
      this.#isHung = true;
      this.destroy();
    };
    return new ActiveClock({ afterMs: this.answerTimeoutMs, onReached });
  }

  async #readMore(): Promise<boolean> {
    for (;;) {
      const chunk: unknown = this.input.read();
      if (Buffer.isBuffer(chunk)) {
        this.#unread = this.#unread.length === 0 ? chunk : Buffer.concat([this.#unread, chunk]);
        return true;
      }
      if (this.#isOver) return false;
      await new Promise<void>((resolve) => (this.#wake = resolve));
    }
  }

  #takeFrame(): Frame | undefined {
    if (this.#unread.length < HEADER_BYTES) return undefined;
    const end = HEADER_BYTES + this.#unread.readUInt32LE(1);
    if (this.#unread.length < end) return undefined;
    const type = FRAME_TYPES[this.#unread.readUInt8(0) - 1];
    const payload = this.#unread.subarray(HEADER_BYTES, end);
    this.#unread = this.#unread.subarray(end);
    if (type === undefined) throw new SandboxError("The sandbox sent a message of an unknown type.");
    if (type === "failure") throw new SandboxError(`The sandbox ${payload.toString()}.`);
    return { type, payload };
  }
}
