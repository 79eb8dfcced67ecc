import type { Scratch } from "../workspace/scratch.ts";
import type { Session } from "./session.ts";

/** The agents' programs that this worker keeps alive between turns, one for each run. */
export class AgentSessions {
  readonly #byRun = new Map<string, { session: Session; callId: string }>();

  constructor(readonly scratch: Scratch) {}

  runIds(): string[] {
    return [...this.#byRun.keys()];
  }

  /** Notes that the program waits for the result of this call. */
  keep(runId: string, session: Session, callId: string): void {
    this.release(runId);
    this.#byRun.set(runId, { session, callId });
  }

  /** The run's program, if it still waits at that call. One that is anywhere else is of no more use. */
  take(runId: string, callId: string | undefined): Session | undefined {
    const kept = this.#byRun.get(runId);
    this.#byRun.delete(runId);
    if (kept?.session.isWaiting && kept.callId === callId) return kept.session;
    kept?.session.stop();
    return undefined;
  }

  release(runId: string): void {
    this.take(runId, undefined);
  }
}
