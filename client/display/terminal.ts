import { StringDecoder } from "node:string_decoder";
import { styleText } from "node:util";
import { unless } from "../../core/errors.ts";
import { oneLine, printable } from "../../core/text.ts";
import { formatDuration } from "../../core/units.ts";
import { OutputError, print, write } from "./output.ts";

export type Style = Parameters<typeof styleText>[0];

const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
const ERASE_LINE = "\r\u001b[2K";

/** Text with a style. The text is made printable when it is written. */
export type Span = string | [Style, string];

/** Where a command writes. With `--json`, standard output is one document and all else goes to standard error. */
export class Terminal {
  #activity: { text: string; since: number } | undefined;
  #animation: NodeJS.Timeout | undefined;

  readonly #stream: NodeJS.WriteStream;

  constructor(
    readonly isJson = false,
    stream: NodeJS.WriteStream = isJson ? process.stderr : process.stdout,
  ) {
    this.#stream = stream;
  }

  /** For a further result of a command that has given its one JSON document. */
  withoutJson(): Terminal {
    return new Terminal(false, this.#stream);
  }

  get width(): number {
    return this.#stream.columns || 120;
  }

  line(...spans: Span[]): void {
    this.#write(this.#stream, spans);
  }

  /** For what is not the command's result. */
  notice(...spans: Span[]): void {
    this.#write(process.stderr, spans);
  }

  /** For the SDK's `onProgress`. */
  readonly progress = (message: string): void => this.notice(["dim", message]);

  /** Gives `value` as JSON, or has `describe` write it for a person. */
  async result(value: unknown, describe: () => void | Promise<void>): Promise<void> {
    this.status(undefined);
    const show = async () =>
      this.isJson ? write(process.stdout, `${printable(JSON.stringify(value, null, 2))}\n`) : describe();
    // What lost output means is decided as the process ends.
    await show().catch(unless(OutputError));
  }

  /** A line that is drawn over, with a spinner and a clock. Only a terminal gets it. */
  status(text: string | undefined, options: { keepClock?: boolean } = {}): void {
    if (!process.stderr.isTTY || text === this.#activity?.text) return;
    clearInterval(this.#animation);
    const since = (options.keepClock && this.#activity?.since) || performance.now();
    this.#activity = text === undefined ? undefined : { text, since };
    if (text !== undefined) this.#animation = setInterval(() => this.#draw(), 100).unref();
    this.#draw();
  }

  #write(stream: NodeJS.WriteStream, spans: Span[]): void {
    if (this.#activity) process.stderr.write(ERASE_LINE);
    const hasColour = stream.isTTY && stream.hasColors();
    const text = spans.map((span) => {
      if (typeof span === "string") return printable(span);
      return hasColour ? styleText(span[0], printable(span[1]), { validateStream: false }) : printable(span[1]);
    });
    print(stream, `${text.join("")}\n`);
  }

  #draw(): void {
    if (this.#activity === undefined) return void process.stderr.write(ERASE_LINE);
    const elapsedMs = performance.now() - this.#activity.since;
    const clock = elapsedMs < 2000 ? "" : ` ${formatDuration(Math.floor(elapsedMs / 1000) * 1000)}`;
    const text = oneLine(this.#activity.text, Math.max((process.stderr.columns || 80) - 16, 10));
    // Wrapping is off meanwhile, since a wide script may take more columns than characters.
    process.stderr.write(
      `${ERASE_LINE}\u001b[?7l   ${SPINNER[Math.floor(elapsedMs / 100) % SPINNER.length]} ${text}${clock}\u001b[?7h`,
    );
  }
}

/** Passes a program's output on: to a pipe byte for byte, and to a terminal as text. */
export function relayTo(stream: NodeJS.WriteStream): (chunk: Buffer) => Promise<void> {
  const decoder = new StringDecoder();
  return (chunk) => write(stream, stream.isTTY ? printable(decoder.write(chunk)) : chunk);
}
