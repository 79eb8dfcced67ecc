import { ActiveClock } from "../../core/active-clock.ts";
import { type Check, Evidence, isIrreversible, readsOutside, REPORT_VERSION, typeOf } from "../../core/gate/check.ts";
import type { Ledger } from "../../core/gate/plan.ts";
import { failuresOf, listNames, toleranceOf } from "../../core/gate/test-results.ts";
import type { Hash } from "../../core/json.ts";
import type { Obstacle } from "../../core/sandbox/obstacles.ts";
import type { Task } from "../../core/task/task.ts";
import { digest } from "../../store/blobs/hash.ts";
import { runsBuildTool } from "../../store/ecosystems/caches.ts";
import { findObstacles, networkObstacles } from "../obstacles/find.ts";
import type { StepContext } from "../step/context.ts";
import { type Conditions, PreparedCheck, type StartCaches } from "./prepared-check.ts";

const WITHHELD = "The output is withheld, since it could show the hidden tests. Run the check to see the rest.";

/** The only maker of evidence. It runs a check unless the ledger has the result, and enters that in the ledger. */
export class EvidenceCollector {
  /** What this step has collected, which the store does not have yet. */
  readonly #fresh = new Map<Hash, Evidence>();

  private constructor(
    private readonly context: StepContext,
    private readonly task: Task,
    public ledger: Ledger,
  ) {}

  static async of(context: StepContext): Promise<EvidenceCollector> {
    return new EvidenceCollector(context, await context.draft.task(), await context.draft.ledger());
  }

  prepare(check: Check, source: PreparedCheck["source"]): PreparedCheck {
    return new PreparedCheck(this.context, this.task, check, source);
  }

  async atStart(subject: PreparedCheck): Promise<Evidence> {
    const known = await this.#recall(subject.key(this.#start));
    // A run that an earlier release left open may know its tests under names that they no longer have.
    const isOutdated = known?.report && known.reportVersion !== REPORT_VERSION && !isIrreversible(known);
    return known && !isOutdated ? known : this.#collectAnew(subject, this.#start);
  }

  /** One check on one tree runs once. `again` gives a failure from an earlier step another try. */
  async collect(subject: PreparedCheck, conditions: Conditions, { again = false } = {}): Promise<Evidence> {
    const key = subject.key(conditions);
    const fresh = this.#fresh.get(key);
    if (fresh) return fresh;
    const known = (await this.#recall(key)) ?? (await this.#sameAsStart(subject, conditions));
    const holds = known && (isIrreversible(known) || this.isOfTreeAlone(known));
    if (known && holds && (known.passed || !again)) return known;
    return this.#collectAnew(subject, conditions, known);
  }

  /** The record of a step of the plan that acted on the outside world, on whichever tree that was. */
  actionOf({ check, source }: PreparedCheck): Promise<Evidence | undefined> {
    return this.#read(source === "plan" ? this.ledger.actions[digest(check)] : undefined);
  }

  isFlaky(subject: PreparedCheck, tree: Hash): boolean {
    const isStart = tree === this.#start.tree;
    return this.ledger.flaky.includes(subject.key({ tree })) || (isStart && this.wasFlakyAtStart(subject));
  }

  wasFlakyAtStart(subject: PreparedCheck): boolean {
    return this.ledger.flaky.includes(subject.key(this.#start));
  }

  /** Whether the files alone decided the result. */
  isOfTreeAlone({ check, connections = [] }: Evidence): boolean {
    return !readsOutside(check, this.task) && connections.every(({ refusal }) => refusal !== undefined);
  }

  /** Builds and tests get the start's builds. Any other check may be about what the agent has built. */
  async cachesFor(subject: PreparedCheck): Promise<StartCaches> {
    const { command } = subject;
    const withBuilds =
      command && (runsBuildTool(command.run) || (await this.#recall(subject.key(this.#start)))?.report);
    return { withBuilds: Boolean(withBuilds), builtAtMs: this.ledger.builtAtMs };
  }

  async save(): Promise<void> {
    const { draft } = this.context;
    draft.record({ ledger: await draft.batch.putJson(this.ledger) });
  }

  get #start(): Conditions {
    return { tree: this.context.draft.state.baseline, isStart: true };
  }

  async #recall(key: Hash): Promise<Evidence | undefined> {
    return this.#fresh.get(key) ?? this.#read(this.ledger.evidence[key]);
  }

  async #read(stored: Hash | undefined): Promise<Evidence | undefined> {
    return stored === undefined ? undefined : this.context.store.blobs.readJson(stored, Evidence);
  }

  async #enter(key: Hash, evidence: Evidence): Promise<Hash> {
    this.#fresh.set(key, evidence);
    return (this.ledger.evidence[key] = await this.context.draft.batch.putJson(evidence));
  }

  /** The start's evidence, if this is the same run over again. */
  async #sameAsStart(subject: PreparedCheck, conditions: Conditions): Promise<Evidence | undefined> {
    const isSame = subject.hasNetwork(this.#start) === subject.hasNetwork(conditions);
    if (conditions.tree !== this.#start.tree || conditions.controlFiles || !isSame) return undefined;
    const evidence = await this.#recall(subject.key(this.#start));
    return evidence && this.isOfTreeAlone(evidence) ? evidence : undefined;
  }

  async #collectAnew(subject: PreparedCheck, conditions: Conditions, earlier?: Evidence): Promise<Evidence> {
    const retries = conditions.controlFiles ? 0 : (subject.command?.retries ?? 0);
    let { evidence, warmed } = await this.#observe(subject, conditions);
    const results = new Set(
      earlier && this.isOfTreeAlone(earlier) && this.isOfTreeAlone(evidence) ? [earlier.passed] : [],
    );
    for (let retry = 0; retry < retries && !evidence.passed && !isIrreversible(evidence); retry++) {
      results.add(false);
      ({ evidence, warmed = warmed } = await this.#observe(subject, conditions));
    }
    const key = subject.key(conditions);
    const stored = await this.#enter(key, evidence);
    if (results.add(evidence.passed).size > 1) this.ledger.flaky.push(key);
    if (subject.source === "plan" && !conditions.isStart && !conditions.isBefore) {
      if (isIrreversible(evidence)) this.ledger.actions[digest(subject.check)] = stored;
      else delete this.ledger.actions[digest(subject.check)];
    }
    // A client may remember that a download has failed, and not try again once it is allowed.
    if (warmed !== undefined && (evidence.passed || !evidence.obstacles)) await this.#startFrom(warmed);
    return evidence;
  }

  /** The files have not changed but for their caches, so what is known of the start still holds. */
  async #startFrom(tree: Hash): Promise<void> {
    const { draft } = this.context;
    const cold = this.#start;
    if (tree === cold.tree) return;
    if (draft.tree === cold.tree) draft.tree = tree;
    draft.record({ baseline: tree });
    for (const check of this.task.checks ?? []) {
      const subject = this.prepare(check, "owner");
      const [old, key] = [subject.key(cold), subject.key(this.#start)];
      const evidence = await this.#recall(old);
      if (evidence === undefined) continue;
      delete this.ledger.evidence[old];
      await this.#enter(key, { ...evidence, tree });
      if (this.ledger.flaky.includes(old)) this.ledger.flaky.push(key);
    }
  }

  async #observe(subject: PreparedCheck, conditions: Conditions): Promise<{ evidence: Evidence; warmed?: Hash }> {
    using clock = new ActiveClock();
    const collectedAt = new Date().toISOString();
    const { seen, warmed } = await subject.run(conditions, await this.cachesFor(subject));
    const durationMs = Math.round(clock.elapsedMs);
    const { tree, isBefore } = conditions;
    const evidence: Evidence = { check: subject.check, tree, isBefore, ...seen, collectedAt, durationMs };
    if (seen.report) evidence.reportVersion = REPORT_VERSION;
    const failures = failuresOf(seen.report);
    if (failures.length > 0 && !subject.expectsFailure) {
      const { report } = conditions.isStart ? seen : await this.atStart(subject);
      const isTolerated = toleranceOf(this.task.tolerate, report);
      const faults = failures.filter((name) => !isTolerated(name));
      // A failed test fails the check whatever the exit code, and tolerated ones excuse that code.
      evidence.passed = faults.length === 0 && (seen.passed || seen.onlyExitCode === true);
      evidence.actual += faults.length === 0 ? " (tolerated)" : subject.hasHiddenTests ? "" : `: ${listNames(faults)}`;
    }
    // A test that is tolerated pauses nothing, but if the sandbox made it fail, mending it shows nothing either.
    if (conditions.isStart && (!evidence.passed || failures.length > 0)) {
      const obstacles = await this.#obstaclesTo(subject, evidence);
      if (obstacles.length > 0) evidence.obstacles = [...obstacles, ...(seen.obstacles ?? [])];
    }
    if (subject.hasHiddenTests) evidence.output = WITHHELD;
    return { evidence, warmed };
  }

  async #obstaclesTo(subject: PreparedCheck, evidence: Evidence): Promise<Obstacle[]> {
    const { check, actual, output = actual, exitCode, report, connections = [] } = evidence;
    const command = subject.command?.run ?? typeOf(check).url?.(check);
    if (command === undefined) return [];
    const probe = { ...this.#start, isProbe: true as const };
    return (subject.source === "owner" ? findObstacles : networkObstacles)(this.context, {
      command,
      // A server that answers has not been kept from it, whatever the answer says.
      output: subject.command ? output : "",
      folder: subject.folder,
      exitCode,
      hasTests: report !== undefined,
      connections,
      hasHiddenTests: subject.hasHiddenTests,
      repeat: async () => (await subject.run(probe, await this.cachesFor(subject))).seen.connections ?? [],
    });
  }
}
