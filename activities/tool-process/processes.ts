import { LRUCache } from "lru-cache";
import type { ToolProcess } from "./process.ts";

/** Each holds tens of megabytes. */
const MAX_IDLE = 32;
const IDLE_MS = 5 * 60_000;

/** The tool processes that this worker keeps between calls, one for each run. That saves a start, and no more. */
export class ToolProcesses {
  readonly #idle = new LRUCache<string, { running?: ToolProcess; setup: string }>({
    max: MAX_IDLE,
    ttl: IDLE_MS,
    ttlAutopurge: true,
    dispose: ({ running }) => void running?.stop(),
  });
  readonly #notes = new LRUCache<string, string[]>({ max: 1000 });

  runIds(): string[] {
    return [...this.#idle.keys()];
  }

  /** `setup` is a digest of all that the process was started with. */
  keep(runId: string, running: ToolProcess, setup: string): void {
    if (running.isUsable) this.#idle.set(runId, { running, setup });
    else void running.stop();
  }

  take(runId: string, setup: string): ToolProcess | undefined {
    const kept = this.#idle.get(runId);
    const running = kept?.setup === setup && kept.running?.isUsable ? kept.running : undefined;
    if (kept && running) kept.running = undefined;
    this.release(runId);
    return running;
  }

  release(runId: string): void {
    this.#idle.delete(runId);
  }

  /** For news of a call whose step has been committed. It goes with the result of the run's next call, of any tool. */
  addNote(runId: string, note: string): void {
    this.#notes.set(runId, [...this.takeNotes(runId), note]);
  }

  takeNotes(runId: string): string[] {
    const notes = this.#notes.get(runId) ?? [];
    this.#notes.delete(runId);
    return notes;
  }
}
