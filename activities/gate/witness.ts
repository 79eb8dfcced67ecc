import { ActiveClock } from "../../core/active-clock.ts";
import { Evidence } from "../../core/check.ts";
import type { Hash } from "../../core/json.ts";
import type { Ledger } from "../../core/plan.ts";
import type { Service, Task } from "../../core/task.ts";
import type { Finding } from "../../core/verdict.ts";
import { digest } from "../../store/digest.ts";
import type { Attempt } from "../steps/attempt.ts";
import { type Observation, observeCommand } from "./command-check.ts";
import { observeFile } from "./file-check.ts";

export type Question = Pick<Finding, "check" | "source">;

/** The only maker of evidence. It runs a check on a clean fork of a tree, and enters the result in the ledger. */
export class Witness {
  /** What this witness saw itself, which the store does not have yet. */
  readonly #fresh = new Map<Hash, Evidence>();

  private constructor(
    private readonly attempt: Attempt,
    private readonly task: Task,
    public ledger: Ledger,
  ) {}

  static async of(attempt: Attempt): Promise<Witness> {
    return new Witness(attempt, await attempt.draft.task(), await attempt.draft.ledger());
  }

  async atStart(question: Question): Promise<Evidence> {
    const tree = this.attempt.draft.state.baseline;
    return (await this.#recall(question, tree)) ?? this.#collect(question, tree);
  }

  /** A pass on this very tree stands. A failure in an earlier step gets another try. */
  async now(question: Question): Promise<Evidence> {
    const { tree } = this.attempt.draft;
    const known = await this.#recall(question, tree);
    const stands = known?.passed === true || this.#fresh.has(this.#key(question, tree));
    return known && stands ? known : this.#collect(question, tree);
  }

  async save(): Promise<void> {
    const { draft } = this.attempt;
    draft.state.ledger = await draft.batch.putJson(this.ledger);
  }

  async #recall(question: Question, tree: Hash): Promise<Evidence | undefined> {
    const key = this.#key(question, tree);
    const stored = this.ledger.evidence[key];
    return (
      this.#fresh.get(key) ??
      (stored === undefined ? undefined : this.attempt.runtime.store.blobs.readJson(stored, Evidence))
    );
  }

  async #collect(question: Question, tree: Hash): Promise<Evidence> {
    using clock = new ActiveClock();
    const collectedAt = new Date().toISOString();
    const observation = await this.#observe(question, tree);
    const evidence = {
      check: question.check,
      tree,
      ...observation,
      collectedAt,
      durationMs: Math.round(clock.elapsedMs),
    };
    const key = this.#key(question, tree);
    this.#fresh.set(key, evidence);
    this.ledger.evidence[key] = await this.attempt.draft.batch.putJson(evidence);
    return evidence;
  }

  #observe(question: Question, tree: Hash): Promise<Observation> {
    const { runtime, draft, signal } = this.attempt;
    const { check } = question;
    if (check.type === "file") return observeFile(runtime.store, check, { tree, baseline: draft.state.baseline });
    return runtime.workspaces.withFork(this.attempt.requestFor(tree), async (fork) => {
      const { problems } = await fork.bringUp(this.#servicesFor(question), signal);
      if (problems.length > 0) return { passed: false, actual: "a service did not start", output: problems.join("\n") };
      return observeCommand(fork, check, signal);
    });
  }

  /** The owner's checks never meet a service of the agent's, which could give them any answer it liked. */
  #servicesFor({ source }: Question): Service[] {
    return [...(this.task.services ?? []), ...(source === "plan" ? this.attempt.draft.state.services : [])];
  }

  #key(question: Question, tree: Hash): Hash {
    return digest({ check: question.check, tree, services: this.#servicesFor(question) });
  }
}
