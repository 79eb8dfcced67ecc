import type { Json } from "../../core/json.ts";
import type { Cursor, Observation, ObservedRun, ObservedStep, Overlap } from "../../core/run/other-runs.ts";
import type { RevertReport } from "../../core/run/revert.ts";
import type { SubtaskEdit } from "../../core/task/program.ts";
import type { HoldRule } from "../../core/task/task.ts";

export interface CommandResult {
  exitCode: number;
  stdout: string;
  stderr: string;
  timedOut: boolean;
}

export interface ForkOptions {
  /** The step to branch after. Default: the head. */
  at?: number;
  count?: number;
  steer?: string;
  model?: string;
  /** For a task written as code: changes to the sub-tasks that it starts from here on. */
  edits?: SubtaskEdit[];
  /** For a task written as code: let it make irreversible calls again, with no hold. */
  repeatOutside?: boolean;
  /** As `hold`, from the branches' first step on. */
  hold?: HoldRule[];
}

export interface ExecOptions {
  /** Default: the head. */
  at?: number;
  /** The command scores the run: its scoring scripts are those of this step, whatever the run has made of them. */
  scorerAt?: number;
  timeoutSeconds?: number;
}

export interface HandOffOptions {
  /** What the new conversation is told besides its task. */
  note?: string;
  /** Start from this other run's files, in place of the run's own. */
  onto?: string;
  model?: string;
}

/**
 * `task.runs`: effects on other runs. They reach the runs that this one started, those whose full id its owner put in
 * its input, and the sub-tasks of both. A run that one of these effects starts is cancelled if this run ends first.
 */
export class Runs {
  constructor(private readonly ask: <Value>(tool: string, args: object) => Promise<Value>) {}

  /** Waits until one of the runs has a step past the cursor, or all have ended. It writes nothing to them. */
  observe(from: Cursor | string[], { wait = true } = {}): Promise<Observation> {
    const cursor = Array.isArray(from) ? Object.fromEntries(from.map((id) => [id, 0])) : from;
    return this.ask("observe_runs", { cursor, wait });
  }

  /** A run as it is now, with all its steps. */
  async history(run: string): Promise<ObservedRun & { steps: ObservedStep[] }> {
    const steps: ObservedStep[] = [];
    for (let cursor: Cursor = { [run]: 0 }; ;) {
      const batch = await this.observe(cursor, { wait: false });
      steps.push(...batch.steps);
      const [now] = batch.runs;
      if (now && !batch.hasMore) return { ...now, steps };
      cursor = batch.cursor;
    }
  }

  /** Waits for the first of these runs to end or pause. */
  wait(...runs: string[]): Promise<ObservedRun> {
    return this.ask("await_runs", { runs });
  }

  /** What the run has changed, cut off at 30,000 characters. */
  diff(run: string): Promise<string> {
    return this.ask("diff_run", { run });
  }

  /** What a merge would find now. */
  compare(run: string, other: string): Promise<Overlap> {
    return this.ask("compare_runs", { run, other });
  }

  /** Runs a command on a scratch copy of one of the run's steps, with no network. */
  exec(run: string, command: string, options: ExecOptions = {}): Promise<CommandResult> {
    return this.ask("exec_run", { run, command, ...options });
  }

  /** From now on, holds what these rules match, in place of this meta-agent's earlier ones. They outlast it. */
  async hold(run: string, rules: HoldRule[]): Promise<void> {
    await this.ask("hold_run", { run, rules });
  }

  /** `intent` is the id from `pending`. `args` take the place of the intent's own. */
  async approve(run: string, intent: string, options: { args?: Json } = {}): Promise<void> {
    await this.ask("approve_run", { run, intent, ...options });
  }

  async deny(run: string, intent: string, reason?: string): Promise<void> {
    await this.ask("deny_run", { run, intent, reason });
  }

  /** Waits for the run's current effect, unless `interrupt` is set. */
  async steer(run: string, text: string, options: { interrupt?: boolean } = {}): Promise<void> {
    await this.ask("steer_run", { run, text, ...options });
  }

  async pause(run: string): Promise<void> {
    await this.ask("pause_run", { run });
  }

  async resume(run: string): Promise<void> {
    await this.ask("resume_run", { run });
  }

  /** Waits for its compensations, and says how they went. A run that had ended, or is not all undone, is then paused. */
  revert(run: string, to: number): Promise<RevertReport> {
    return this.ask("revert_run", { run, to });
  }

  /** Cancels the run unless it has ended. Its steps and files stay. */
  discard(run: string): Promise<ObservedRun> {
    return this.ask("discard_run", { run });
  }

  fork(run: string, options: ForkOptions = {}): Promise<string[]> {
    return this.ask("fork_run", { run, ...options });
  }

  /** Discards an agent's run, and starts its task again with a fresh conversation on the same files. */
  handOff(run: string, options: HandOffOptions = {}): Promise<string> {
    return this.ask("hand_off_run", { run, ...options });
  }

  /** Starts a run on the merged files, which must pass both runs' checks. A conflict throws, unless `resolve` is set. */
  merge(run: string, other: string, options: { resolve?: boolean; model?: string } = {}): Promise<string> {
    return this.ask("merge_runs", { run, other, ...options });
  }
}
