import type { ObservedRun, ObservedStep } from "drover/workflow";

/** How often one call must fail in one way before the supervisor steps in, and before it does so again. */
const REPEATS = 3;

interface Failure {
  call: string;
  text: string;
  times: number;
  /** What `times` was at each report. */
  reports: number[];
}

/** What the supervisor knows of one agent. */
export class WatchedAgent {
  nextStep = 0;
  now: ObservedRun | undefined;
  readonly files = new Set<string>();
  /** The overlaps that it has been told of. */
  readonly overlaps = new Set<string>();
  /** The last step at which each call succeeded. */
  readonly workedAt = new Map<string, number>();
  /** It gives way to the agent at this index. `isPaused`: by the supervisor, which may therefore resume it. */
  waitsFor: { leader: number; message: string; isPaused: boolean } | undefined;
  readonly #failures = new Map<string, Failure>();

  constructor(
    readonly id: string,
    readonly handOffs = 0,
  ) {}

  see({ kind, seq, summary: call, text, isError, files }: ObservedStep): void {
    if (kind !== "setup") for (const file of files) this.files.add(file);
    if (kind !== "tool") return;
    const last = this.#failures.get(call);
    if (!isError) {
      this.workedAt.set(call, seq);
      this.#failures.delete(call);
    } else if (last && withoutNumbers(last.text) === withoutNumbers(text)) last.times++;
    else this.#failures.set(call, { call, text, times: 1, reports: [] });
  }

  /** A call that still fails, and has done so often enough since it was last reported. */
  reportFailure(): Failure | undefined {
    const failure = [...this.#failures.values()].find(({ times, reports }) => times - (reports.at(-1) ?? 0) >= REPEATS);
    failure?.reports.push(failure.times);
    return failure;
  }
}

/** Times and counts differ between two runs of one failure. */
function withoutNumbers(text: string): string {
  return text.replace(/[\d.]+/g, "");
}
