import type { z } from "zod";
import { RefusedError } from "../../core/errors.ts";
import type { HunkReport } from "../../core/gate/hunks.ts";
import type { Verdict } from "../../core/gate/verdict.ts";
import { Json } from "../../core/json.ts";
import { tryParse } from "../../core/parse.ts";
import { statusOf } from "../../core/run/machine.ts";
import { requireAgent, type RunInfo } from "../../core/run/run.ts";
import type { Step } from "../../core/run/step.ts";
import type { MoreGrants } from "../../core/sandbox/grants.ts";
import type { LimitChanges } from "../../core/task/limits.ts";
import { type HoldRule, Task } from "../../core/task/task.ts";
import type { Intervention } from "../../core/temporal/protocol.ts";
import { announceClient } from "../../store/clients.ts";
import { inspectorOrigin } from "../../store/settings/addresses.ts";
import { describeRuns } from "../../store/trace/run-info.ts";
import type { Run } from "../../store/trace/runs.ts";
import { type Position, positionAt } from "../../store/trace/steps.ts";
import type { Changes, Exported } from "../changes/index.ts";
import type { Applied, ApplyOptions } from "../changes/run-changes.ts";
import { type ClientContext, userName } from "../context.ts";
import type { EvidenceOptions, EvidenceRecord } from "../receipts/evidence.ts";
import type { ContinueOptions } from "../runs/continue.ts";
import type { ExecOptions, ExecResult } from "../runs/exec.ts";
import type { ExportOptions } from "../runs/export.ts";
import type { ForkOptions } from "../runs/fork.ts";
import type { HunksOptions } from "../runs/hunks.ts";
import type { ReplayReport } from "../runs/replay.ts";
import type { Reverted } from "../runs/revert.ts";
import { infoOf, type StepsOptions, watchSteps } from "../runs/watch.ts";

export interface Answer {
  /** The id from `pending`. Give it, so that the answer cannot reach a later intent. Default: the one that is held now. */
  intent?: string;
  /** Who answers, for the trace. Default: the user's login name. */
  by?: string;
}

export interface Sent {
  /** It is stored, and becomes a step once the running effect is done. If not, it is a step already. */
  queued: boolean;
}

export interface DiffOptions {
  /** Default: the head. */
  at?: number;
  /** A step of this run or another. Default: the owner's files as the run took them in. */
  from?: { run?: RunHandle<unknown>; at?: number };
  /** Also what the project ignores. */
  all?: boolean;
}

/**
 * One run. It holds no state of its own, so any number of handles in any process may name the same run.
 * What only some calls need is imported by those calls, which keeps the CLI's start short.
 */
export class RunHandle<Output = Json> {
  readonly id: string;
  readonly #context: ClientContext;
  readonly #run: Run;
  readonly #output: z.ZodType<Output> | undefined;

  constructor(context: ClientContext, run: Run, output?: z.ZodType<Output>) {
    this.id = run.id;
    this.#context = context;
    this.#run = run;
    this.#output = output;
  }

  /** The run's page in Temporal's UI, on a local stack. */
  get temporalUrl(): string | undefined {
    const { temporalUi, temporal } = this.#context.stack;
    return temporalUi && `${temporalUi}/namespaces/${temporal.namespace}/workflows/${this.id}`;
  }

  /** The run's page in a local stack's inspector. It holds no token, so it opens only where `drover ui` has. */
  get inspectorUrl(): string | undefined {
    const { home, hasExternalWorkers } = this.#context.settings;
    const origin = hasExternalWorkers ? undefined : inspectorOrigin(home);
    return origin && `${origin}/runs/${this.id}`;
  }

  /** The run as it is now. */
  async info(): Promise<RunInfo<Output>> {
    const info = await infoOf(this.#context, this.id);
    return info.isOutputMasked ? (info as RunInfo<Output>) : this.#typed(info);
  }

  /** Every step, as it commits. */
  steps(options: StepsOptions = {}): AsyncGenerator<Step> {
    return watchSteps(this.#context, this.#run, options);
  }

  /** Waits until the run has ended or paused. Only here is an output that repeats a sensitive value given whole. */
  async result(options: Pick<StepsOptions, "until" | "signal"> = {}): Promise<RunInfo<Output>> {
    await this.steps({ ...options, from: Infinity }).next();
    options.signal?.throwIfAborted();
    const { isOutputMasked, ...info } = await this.info();
    const whole = isOutputMasked && (await this.#at(info.head)).state.ending?.output;
    return whole ? this.#typed({ ...info, output: await this.#context.store.blobs.readJson(whole, Json) }) : info;
  }

  /** The runs of this one's tree of forks, newest first. */
  family(): Promise<RunInfo[]> {
    return describeRuns(this.#context.store, { rootId: this.#run.rootId });
  }

  /** Returns at once. If the pause is `queued` behind the running effect, `result()` waits for it. */
  pause(): Promise<Sent> {
    return this.#send({ type: "pause" });
  }

  /** Goes on, with the caller's keys if it has any. */
  async resume(options: { limits?: LimitChanges } = {}): Promise<void> {
    const isPausing = (await this.info()).queued?.some(({ type }) => type === "pause");
    const { state } = await this.#at();
    if (state.pause === null && (state.ending || (options.limits === undefined && !isPausing))) {
      throw new RefusedError(`Run ${this.id} is not paused: it is ${statusOf(state)}.`);
    }
    const task = await this.#context.store.blobs.readJson(state.task, Task);
    const { keysFor, requirePriceUnder, saveKeys } = await import("../tasks/models.ts");
    const keys = await keysFor(this.#context, { ...this.#run.spec, task }, this.id);
    await requirePriceUnder([options.limits ?? {}], { ...this.#run.spec, task, keys });
    await saveKeys(this.#context, [this.id], keys);
    await this.#intervene({ type: "resume", limits: options.limits });
  }

  /**
   * Adds to the run's grants, once the running effect is done. The values of `env` are the caller's. A run that is
   * paused for lack of a grant goes on.
   */
  async grant(grants: MoreGrants, { by = userName(this.#context.env) }: { by?: string } = {}): Promise<void> {
    await (await import("../runs/grant.ts")).grantRun(this.#context, this.#run, { grants, by });
  }

  /** Stops the running effect, or a revert's compensations, and ends the run. Its steps and files stay. */
  async cancel(): Promise<void> {
    await this.#intervene({ type: "cancel" });
  }

  /** Tells the model something, and returns at once. It is `queued` behind the running effect, unless `interrupt` is set. */
  async steer(text: string, options: { interrupt?: boolean; by?: string } = {}): Promise<Sent> {
    requireAgent(this.#run, "Nobody would read this.");
    return this.#send({ type: "steer", text, ...options });
  }

  /** Lets the held intent run, with `args` in place of its own if they are given. */
  async approve(options: Answer & { args?: Json } = {}): Promise<void> {
    await this.#intervene({ type: "approve", args: options.args, ...(await this.#answer(options)) });
  }

  /** The held intent never runs, or the held step's changes are dropped. The model is told the reason. */
  async deny(reason?: string, options: Answer = {}): Promise<void> {
    await this.#intervene({ type: "deny", reason, ...(await this.#answer(options)) });
  }

  /** Answers the agent's question. `deny` leaves the matter to the agent. */
  async answer(text: string, options: Answer = {}): Promise<void> {
    await this.#intervene({ type: "answer", text, ...(await this.#answer(options)) });
  }

  /** Until it is disposed, a run with `askOwner: "attached"` waits for an answer to its questions. */
  attach(): AsyncDisposable {
    return announceClient(this.#context.store, this.id, "terminal");
  }

  /** From now on, holds what these rules match. They take the place of the earlier ones of `by`; none lifts those. */
  async hold(rules: HoldRule[], options: { by?: string } = {}): Promise<void> {
    await this.#intervene({ type: "rules", rules, by: options.by ?? userName(this.#context.env) });
  }

  /** Passes an ended run that needs review, or is `TAMPERED`. The verdict records who did, and for which paths. */
  async accept({ by = userName(this.#context.env) }: { by?: string } = {}): Promise<Verdict> {
    return (await import("../runs/accept.ts")).acceptRun(this.#context, this.#run, { by });
  }

  /**
   * Adds a step that returns to the files and the conversation of step `to`, and waits for its compensations. Unless
   * `outcome.isComplete`, some have failed, and the same call tries those again. The run is then paused, as is one that
   * had ended.
   */
  async revert(to: number, options: Pick<StepsOptions, "onWaiting"> & { by?: string } = {}): Promise<Reverted> {
    return (await import("../runs/revert.ts")).revertRun(this.#context, this.#run, { ...options, to });
  }

  async fork(options: ForkOptions = {}): Promise<RunHandle<Output>[]> {
    const { forkRun } = await import("../runs/fork.ts");
    const runs = await forkRun(this.#context, this.#run, options);
    return runs.map((run) => new RunHandle(this.#context, run, options.task ? undefined : this.#output));
  }

  /** Gives a run that has ended more to do. Returns the number of the step that begins the follow-up. */
  async continue(prompt: string, options: ContinueOptions = {}): Promise<number> {
    return (await import("../runs/continue.ts")).continueRun(this.#context, this.#run, { ...options, prompt });
  }

  /** A signed statement of the verdict, which `verifyReceipt` checks with no server. */
  async receipt(): Promise<string> {
    return (await import("../receipts/issue.ts")).receiptOf(this.#context, this.#run);
  }

  async evidence(options: EvidenceOptions = {}): Promise<EvidenceRecord[]> {
    return (await import("../receipts/evidence.ts")).evidenceOf(this.#context, this.#run, options);
  }

  /** Takes each source hunk of the run's diff back, and says which of them the owner's checks notice. It adds no step. */
  async hunks(options: HunksOptions = {}): Promise<HunkReport> {
    return (await import("../runs/hunks.ts")).hunksAt(this.#context, await this.#at(), options);
  }

  async replay(): Promise<ReplayReport> {
    return (await import("../runs/replay.ts")).replayRun(this.#context, this.#run);
  }

  /** Runs a program on a scratch copy, in the run's sandbox. */
  async exec(argv: string[], options: ExecOptions = {}): Promise<ExecResult> {
    const { execAt } = await import("../runs/exec.ts");
    const { exitCode, stdout, stderr } = await execAt(this.#context, await this.#at(options.at), argv, options);
    return { exitCode, stdout: String(stdout), stderr: String(stderr) };
  }

  async changes(options: DiffOptions = {}): Promise<Changes> {
    return (await import("../../store/diff/patch.ts")).listChanges(
      this.#context.store,
      await this.#comparison(options),
    );
  }

  /** In git's format. `forReading` leaves out the content of binary files. */
  async *diff(options: DiffOptions & { forReading?: boolean } = {}): AsyncGenerator<Buffer> {
    const { renderPatch } = await import("../changes/index.ts");
    yield* renderPatch(this.#context.store, await this.#comparison(options), options);
  }

  /** Writes all of a step's workspace into a new or empty folder. */
  async checkout(directory: string, { at, signal }: { at?: number; signal?: AbortSignal } = {}): Promise<void> {
    const { after: tree, rules: original } = await this.#comparison({ at });
    const { checkoutTree } = await import("../changes/index.ts");
    await checkoutTree(this.#context.store, { tree, original, directory, env: this.#context.env, signal });
  }

  /** The owner's folder, where it is now: it is found again after a rename or a move. */
  async directory(): Promise<string> {
    return (await import("../changes/run-changes.ts")).userFolderOf(this.#context.store, await this.#at());
  }

  /** Merges the run's changes into the owner's folder. If there are `conflicts`, nothing was written. */
  async apply(options: ApplyOptions = {}): Promise<Applied> {
    const { applyRun } = await import("../changes/run-changes.ts");
    return applyRun(this.#context.store, await this.#at(), { ...options, by: userName(this.#context.env) });
  }

  /** The verdict, then the diff: a file for `git apply`. */
  async *exportPatch(options: ExportOptions = {}): AsyncGenerator<Buffer> {
    yield* (await import("../runs/export.ts")).patchOf(this.#context, await this.#at(), options);
  }

  /** One commit on a new branch of the owner's repository, with the verdict as its message. */
  async exportBranch(branch: string, options: ExportOptions = {}): Promise<Exported> {
    return (await import("../runs/export.ts")).branchOf(this.#context, await this.#at(), { ...options, branch });
  }

  #typed(info: RunInfo): RunInfo<Output> {
    if (info.output === undefined || this.#output === undefined) return info as RunInfo<Output>;
    const output = tryParse(this.#output, info.output);
    if (output.ok) return { ...info, output: output.value };
    throw new RefusedError(
      `The output of run ${this.id} fails a rule that JSON Schema could not give the gate: ${output.problem}`,
    );
  }

  #at(seq?: number): Promise<Position> {
    return this.#context.read(() => positionAt(this.#context.store, this.#run, seq));
  }

  async #comparison({ at, from, all }: DiffOptions) {
    const { comparisonOf } = await import("../changes/run-changes.ts");
    return comparisonOf(this.#context.store, await this.#at(at), {
      from: from && (await (from.run ?? this).#at(from.at)),
      all,
    });
  }

  async #answer({ intent, by = userName(this.#context.env) }: Answer): Promise<{ intent: string; by: string }> {
    const { state } = await this.#at();
    const id = intent ?? state.hold?.id;
    if (id === undefined || state.ending)
      throw new RefusedError(`Run ${this.id} holds nothing for approval or an answer.`);
    return { intent: id, by };
  }

  async #intervene(intervention: Intervention, options?: { mayQueue: true }): Promise<number | undefined> {
    return (await import("../runs/intervene.ts")).intervene(this.#context, this.id, intervention, options);
  }

  async #send(intervention: Intervention): Promise<Sent> {
    return { queued: (await this.#intervene(intervention, { mayQueue: true })) === undefined };
  }
}
