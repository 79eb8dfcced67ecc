import { ActiveClock } from "../../core/active-clock.ts";
import { type Check, Evidence, readsOutside } from "../../core/gate/check.ts";
import type { Ledger } from "../../core/gate/plan.ts";
import { failuresOf, listNames, type TestReport, toleranceOf } from "../../core/gate/test-results.ts";
import type { Hash } from "../../core/json.ts";
import { describeGrants, grantedHosts } from "../../core/sandbox/grants.ts";
import { folderOf } from "../../core/task/folder.ts";
import { HIDDEN_ENTRY, type Service, type Task } from "../../core/task/task.ts";
import { toBytePath, type TreeEntry } from "../../core/tree.ts";
import { digest } from "../../store/blobs/hash.ts";
import { runsBuildTool, transplantCaches, withoutStaleOutput } from "../../store/ecosystems/caches.ts";
import { findObstacles, networkObstacles } from "../obstacles/find.ts";
import { observeState } from "../shared-state/gate.ts";
import type { StepContext } from "../step/context.ts";
import { isUnstorable, type Workspace } from "../workspace/workspace.ts";
import type { ControlFile } from "./control/rewrite.ts";
import { observeFile } from "./file-check.ts";
import { type Observation, observeCommand } from "./instruments/command.ts";
import { observeInSandbox } from "./instruments/index.ts";

export interface Question {
  check: Check;
  source: "owner" | "plan";
}

/** Where a check runs: on a tree, as the start's run, or with a negative control planted. */
export interface Conditions {
  tree: Hash;
  isStart?: true;
  controlFiles?: ControlFile[];
  /** Runners are told to leave out every file but the planted ones. */
  isNarrow?: true;
  /** For a check that must not act on the outside world again. */
  isOffline?: true;
  /** Only to learn which hosts it asks for. */
  isProbe?: true;
}

const WITHHELD = "The output is withheld, since it could show the hidden tests. Run the check to see the rest.";

export function isIrreversible({ connections = [] }: Evidence): boolean {
  return connections.some(({ isHarmless }) => !isHarmless);
}

/** The only maker of evidence. It runs a check on a clean copy of a tree, and enters the result in the ledger. */
export class EvidenceCollector {
  /** What this collector saw itself, which the store does not have yet. */
  readonly #fresh = new Map<Hash, Evidence>();
  /** The starting files with what the check that has just run on them has built and fetched. */
  #warmed: Hash | undefined;

  private constructor(
    private readonly context: StepContext,
    private readonly task: Task,
    public ledger: Ledger,
  ) {}

  static async of(context: StepContext): Promise<EvidenceCollector> {
    return new EvidenceCollector(context, await context.draft.task(), await context.draft.ledger());
  }

  async atStart(question: Question): Promise<Evidence> {
    return (await this.#recall(this.#key(question, this.#start))) ?? this.#collect(question, this.#start);
  }

  /** One check on one tree runs once. `again` gives a failure from an earlier step another try. */
  async see(question: Question, conditions: Conditions, { again = false } = {}): Promise<Evidence> {
    const key = this.#key(question, conditions);
    const fresh = this.#fresh.get(key);
    if (fresh) return fresh;
    const known = (await this.#recall(key)) ?? (await this.#sameAsStart(question, conditions));
    const holds = known && (isIrreversible(known) || this.isOfTreeAlone(known));
    if (known && holds && (known.passed || !again)) return known;
    return this.#collect(question, conditions, known);
  }

  /** The record of a step of the plan that acted on the outside world, on whichever tree that was. */
  async actionOf({ check, source }: Question): Promise<Evidence | undefined> {
    const stored = source === "plan" ? this.ledger.actions[digest(check)] : undefined;
    return stored === undefined ? undefined : this.context.store.blobs.readJson(stored, Evidence);
  }

  isFlaky(question: Question, tree: Hash): boolean {
    const isStart = tree === this.#start.tree;
    return this.ledger.flaky.includes(this.#key(question, { tree })) || (isStart && this.wasFlakyAtStart(question));
  }

  wasFlakyAtStart(question: Question): boolean {
    return this.ledger.flaky.includes(this.#key(question, this.#start));
  }

  /** Whether the files alone decided the result. */
  isOfTreeAlone({ check, connections = [] }: Evidence): boolean {
    return !readsOutside(check, this.task) && connections.every(({ refusal }) => refusal !== undefined);
  }

  folderOf({ check }: Question): string {
    return folderOf(check, this.context.position.run.spec.site.folder);
  }

  /** Hidden tests join the owner's commands, and nothing that the agent wrote or can read. */
  hasHiddenTests({ check, source }: Question): boolean {
    return source === "owner" && check.type === "command" && Object.keys(this.task.hidden ?? {}).length > 0;
  }

  /** The tree that the check really runs on. */
  async withHidden(question: Question, tree: Hash): Promise<Hash> {
    if (!this.hasHiddenTests(question)) return tree;
    const { trees } = this.context.store;
    const edits: [string, TreeEntry | undefined][] = [];
    for (const [place, source] of Object.entries(this.task.hidden ?? {})) {
      if (typeof source === "string") throw new Error(`The hidden tests ${place} were never stored.`);
      edits.push([`workspace/${toBytePath(place)}`, await trees.lookup(source.stored, HIDDEN_ENTRY)]);
    }
    return trees.edit(this.context.draft.batch, tree, edits);
  }

  /** Evidence must not rest on a cache that the agent could write, so a command gets those of the start. */
  async withStartCaches(question: Question, tree: Hash): Promise<Hash> {
    if (question.check.type !== "command") return tree;
    const { store, draft } = this.context;
    const withBuilds = await this.#getsStartBuilds(question);
    const sides = { tree, source: draft.state.baseline, origin: draft.state.origin.tree };
    return transplantCaches(store, draft.batch, { ...sides, withBuilds, builtAtMs: this.ledger.builtAtMs });
  }

  /** Any other check may be about what the agent has built. */
  async #getsStartBuilds(question: Question): Promise<boolean> {
    const { check } = question;
    if (check.type !== "command") return false;
    return runsBuildTool(check.run) || (await this.#recall(this.#key(question, this.#start)))?.report !== undefined;
  }

  /** The files that a check runs on, for these of a run. */
  async #filesFor(question: Question, tree: Hash): Promise<Hash> {
    const { store, draft } = this.context;
    tree = await this.withStartCaches(question, tree);
    if (await this.#getsStartBuilds(question))
      tree = await withoutStaleOutput(store.trees, draft.batch, { tree, builtFrom: draft.state.baseline });
    return this.withHidden(question, tree);
  }

  async save(): Promise<void> {
    const { draft } = this.context;
    draft.record({ ledger: await draft.batch.putJson(this.ledger) });
  }

  get #start(): Conditions {
    return { tree: this.context.draft.state.baseline, isStart: true };
  }

  async #recall(key: Hash): Promise<Evidence | undefined> {
    const stored = this.ledger.evidence[key];
    return (
      this.#fresh.get(key) ?? (stored === undefined ? undefined : this.context.store.blobs.readJson(stored, Evidence))
    );
  }

  /** The start's evidence, if this is the same run over again. */
  async #sameAsStart(question: Question, conditions: Conditions): Promise<Evidence | undefined> {
    const isSame = this.#hasNetwork(question, this.#start) === this.#hasNetwork(question, conditions);
    if (conditions.tree !== this.#start.tree || conditions.controlFiles || !isSame) return undefined;
    const evidence = await this.#recall(this.#key(question, this.#start));
    return evidence && this.isOfTreeAlone(evidence) ? evidence : undefined;
  }

  async #collect(question: Question, conditions: Conditions, earlier?: Evidence): Promise<Evidence> {
    const { check } = question;
    const retries = check.type === "command" && !conditions.controlFiles ? (check.retries ?? 0) : 0;
    let evidence = await this.#observe(question, conditions);
    const results = new Set(
      earlier && this.isOfTreeAlone(earlier) && this.isOfTreeAlone(evidence) ? [earlier.passed] : [],
    );
    for (let retry = 0; retry < retries && !evidence.passed && !isIrreversible(evidence); retry++) {
      results.add(false);
      evidence = await this.#observe(question, conditions);
    }
    const key = this.#key(question, conditions);
    const stored = await this.#enter(key, evidence);
    if (results.add(evidence.passed).size > 1) this.ledger.flaky.push(key);
    if (question.source === "plan" && !conditions.isStart) {
      if (isIrreversible(evidence)) this.ledger.actions[digest(check)] = stored;
      else delete this.ledger.actions[digest(check)];
    }
    // A client may remember that a download has failed, and not try again once it is allowed.
    if (evidence.obstacles && !evidence.passed) this.#warmed = undefined;
    await this.#keepWarmed();
    return evidence;
  }

  async #enter(key: Hash, evidence: Evidence): Promise<Hash> {
    this.#fresh.set(key, evidence);
    return (this.ledger.evidence[key] = await this.context.draft.batch.putJson(evidence));
  }

  /** The owner's first runs fill the caches. Not with hidden tests, which a build would hold. */
  async #takeCaches(question: Question, copy: Workspace): Promise<void> {
    const { store, draft, signal } = this.context;
    if (draft.state.next.type !== "baseline" || question.check.type !== "command" || this.hasHiddenTests(question))
      return;
    const built = await copy.snapshot(draft.batch, signal).catch((error: unknown) => {
      if (!isUnstorable(error)) throw error;
    });
    if (built === undefined) return;
    const sides = { tree: draft.state.baseline, source: built.tree, origin: draft.state.origin.tree };
    this.#warmed = await transplantCaches(store, draft.batch, {
      ...sides,
      withBuilds: true,
      withDownloads: true,
    });
  }

  /** The files have not changed but for their caches, so what is known of the start still holds. */
  async #keepWarmed(): Promise<void> {
    const { draft } = this.context;
    const [cold, tree] = [this.#start, this.#warmed];
    this.#warmed = undefined;
    if (tree === undefined || tree === cold.tree) return;
    if (draft.tree === cold.tree) draft.tree = tree;
    draft.record({ baseline: tree });
    for (const check of this.task.checks ?? []) {
      const [old = "", key = ""] = [cold, this.#start].map((start) => this.#key({ check, source: "owner" }, start));
      const evidence = await this.#recall(old);
      if (evidence === undefined) continue;
      delete this.ledger.evidence[old];
      await this.#enter(key, { ...evidence, tree });
      if (this.ledger.flaky.includes(old)) this.ledger.flaky.push(key);
    }
  }

  async #observe(question: Question, conditions: Conditions): Promise<Evidence> {
    using clock = new ActiveClock();
    const collectedAt = new Date().toISOString();
    const observation = await this.#run(question, conditions);
    const durationMs = Math.round(clock.elapsedMs);
    const evidence = { check: question.check, tree: conditions.tree, ...observation, collectedAt, durationMs };
    const judged = evidence.report ? await this.#byItsTests(question, conditions, evidence, evidence.report) : evidence;
    // A test that is tolerated pauses nothing, but if the sandbox made it fail, mending it shows nothing either.
    const hasFailure = !judged.passed || (judged.report !== undefined && failuresOf(judged.report).length > 0);
    const explained = conditions.isStart && hasFailure ? await this.#withObstacles(question, judged) : judged;
    return this.hasHiddenTests(question) ? { ...explained, output: WITHHELD } : explained;
  }

  async #withObstacles(question: Question, evidence: Evidence): Promise<Evidence> {
    const { check, actual, output = actual, exitCode, report, connections = [] } = evidence;
    if (check.type !== "command" && check.type !== "http") return evidence;
    // A server that answers has not been kept from it, whatever the answer says.
    const seen = check.type === "http" ? { command: check.url, output: "" } : { command: check.run, output };
    const obstacles = await (question.source === "owner" ? findObstacles : networkObstacles)(this.context, {
      ...seen,
      folder: this.folderOf(question),
      exitCode,
      hasTests: report !== undefined,
      connections,
      hasHiddenTests: this.hasHiddenTests(question),
      repeat: async () => (await this.#run(question, { ...this.#start, isProbe: true })).connections ?? [],
    });
    return obstacles.length > 0 ? { ...evidence, obstacles: [...obstacles, ...(evidence.obstacles ?? [])] } : evidence;
  }

  /** A failed test fails the check whatever the exit code, and tolerated ones excuse that code. */
  async #byItsTests(
    question: Question,
    conditions: Conditions,
    evidence: Evidence,
    report: TestReport,
  ): Promise<Evidence> {
    const failures = failuresOf(report);
    if (failures.length === 0 || expectsFailure(question.check)) return evidence;
    const atStart = conditions.isStart ? report : (await this.atStart(question)).report;
    const isTolerated = toleranceOf(this.task.tolerate, atStart);
    const faults = failures.filter((name) => !isTolerated(name));
    const passed = faults.length === 0 && (evidence.passed || evidence.onlyExitCode === true);
    const detail = faults.length === 0 ? " (tolerated)" : this.hasHiddenTests(question) ? "" : `: ${listNames(faults)}`;
    return { ...evidence, passed, actual: evidence.actual + detail };
  }

  async #run(question: Question, conditions: Conditions): Promise<Observation> {
    const { context, task } = this;
    const { store, draft, signal } = context;
    const { check } = question;
    if (check.type === "state") return observeState(context, check, conditions);
    if (check.type === "file") {
      const folder = this.folderOf(question);
      return observeFile(store, check, { tree: conditions.tree, baseline: draft.state.baseline, folder });
    }
    const tree = await this.#filesFor(question, conditions.tree);
    // A tree that the gate has put together must be in the store before it can be mounted.
    await draft.batch.flush();
    const network = this.#hasNetwork(question, conditions);
    return context.files.withScratchCopy({ tree, network, isProbe: conditions.isProbe }, async (copy) => {
      const { problems } = await copy.startServices(this.#servicesFor(question), signal);
      const observation =
        problems.length > 0
          ? { passed: false, actual: "a service did not start", output: problems.join("\n") }
          : check.type === "command"
            ? await observeCommand(copy, check, { ...conditions, signal })
            : await observeInSandbox(copy, check, {
                task,
                batch: draft.batch,
                signal,
                secrets: await context.secrets.workerOnly(),
              });
      if (!conditions.isProbe) await this.#takeCaches(question, copy);
      const connections = await context.secrets.redact(copy.connections);
      return connections.length > 0 ? { ...observation, connections } : observation;
    });
  }

  /** At the start only the owner's checks have it, and not to send a change. Hidden tests could leave through it. */
  #hasNetwork(question: Question, { isStart, isOffline }: Conditions): boolean {
    const { check } = question;
    if (isOffline || this.hasHiddenTests(question) || grantedHosts(this.task.grants).length === 0) return false;
    const sendsChange = check.type === "http" && !["GET", "HEAD", "OPTIONS"].includes(check.method ?? "GET");
    return !isStart || (!sendsChange && (this.task.checks ?? []).some((owners) => digest(owners) === digest(check)));
  }

  /** The owner's checks never meet a service of the agent's, which could give them any answer it liked. */
  #servicesFor({ source }: Question): Service[] {
    return [...(this.task.services ?? []), ...(source === "plan" ? this.context.draft.state.services : [])];
  }

  #key(question: Question, conditions: Conditions): Hash {
    const hidden = this.hasHiddenTests(question) ? this.task.hidden : undefined;
    const { tolerate } = this.task;
    const granted = describeGrants(this.task.grants ?? {}).sort();
    const grants = granted.length > 0 ? granted : undefined;
    const services = this.#servicesFor(question);
    const { processes, memory, disk, output } = this.context.draft.state.limits;
    const { controlFiles: plants, ...rest } = conditions;
    return digest({
      check: question.check,
      ...rest,
      plants,
      services,
      hidden,
      tolerate,
      grants,
      processes,
      memory,
      disk,
      output,
    });
  }
}

/** A command that is meant to exit with an error is not asked to pass its tests. */
export function expectsFailure(check: Check): boolean {
  return check.type === "command" && (check.exitCode ?? 0) !== 0;
}

export interface Inquiry {
  context: StepContext;
  task: Task;
  collector: EvidenceCollector;
}
