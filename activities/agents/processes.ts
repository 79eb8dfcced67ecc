import type { TempFolders } from "../workspace/temp-folders.ts";
import type { AgentProcess } from "./process.ts";

/** The agents' programs that this worker keeps alive between turns, one for each run. */
export class AgentProcesses {
  readonly #byRun = new Map<string, { running: AgentProcess; callId: string }>();

  constructor(readonly temp: TempFolders) {}

  runIds(): string[] {
    return [...this.#byRun.keys()];
  }

  /** Notes that the program waits for the result of this call. */
  keep(runId: string, running: AgentProcess, callId: string): void {
    this.release(runId);
    this.#byRun.set(runId, { running, callId });
  }

  /** The run's program, if it still waits at that call. One that is anywhere else is of no more use. */
  take(runId: string, callId: string | undefined): AgentProcess | undefined {
    const kept = this.#byRun.get(runId);
    this.#byRun.delete(runId);
    if (kept?.running.isWaiting && kept.callId === callId) return kept.running;
    kept?.running.stop();
    return undefined;
  }

  release(runId: string): void {
    this.take(runId, undefined);
  }
}
