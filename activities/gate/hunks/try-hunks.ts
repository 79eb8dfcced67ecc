import { type Check, describeCheck, readsOutside, typeOf } from "../../../core/gate/check.ts";
import {
  canNotice,
  defaultBudgetMs,
  hangsAfterMs,
  type Hunk,
  type HunkProgress,
  type HunkReport,
  outcomeOf,
} from "../../../core/gate/hunks.ts";
import type { CheckObservation } from "../../../core/gate/observation.ts";
import type { Hash } from "../../../core/json.ts";
import { oneLine } from "../../../core/text.ts";
import { replayChange } from "../../../store/diff/replay.ts";
import type { StepContext } from "../../step/context.ts";
import { EvidenceCollector } from "../collector.ts";
import type { StartCaches } from "../prepared-check.ts";
import { type SourceHunk, sourceHunks } from "./source-hunks.ts";

const MAX_NAMED_TESTS = 5;

interface HunksRequest {
  budgetMs?: number;
  onProgress: (progress: HunkProgress) => Promise<void>;
}

/** One of the owner's checks, and how it does on the whole change. */
interface Reference {
  check: Check;
  caches: StartCaches;
  seen: CheckObservation;
  durationMs: number;
}

/**
 * Runs the owner's checks without each hunk in turn. No run has a network, so none repeats an outside action, and
 * nothing enters the ledger, so the verdict stays as it is.
 */
export async function tryHunks(context: StepContext, { onProgress, ...request }: HunksRequest): Promise<HunkReport> {
  const { hunks, skipped } = await sourceHunks(context.store, context.position);
  const trial = new HunkTrial(context, await EvidenceCollector.of(context));
  if (hunks.length > 0) await trial.runOnWholeChange();
  const { checksMs, notes } = trial;
  const budgetMs = trial.hasChecks ? (request.budgetMs ?? defaultBudgetMs(checksMs)) : 0;

  const startedMs = performance.now();
  const elapsedMs = () => Math.round(performance.now() - startedMs);
  const results: Hunk[] = [];
  for (const [tried, hunk] of hunks.entries()) {
    const isReached = trial.hasChecks && elapsedMs() + checksMs <= budgetMs;
    if (isReached) await onProgress({ tried, total: hunks.length });
    results.push({ ...hunk.shown, ...(isReached ? await trial.without(hunk) : { outcome: "not_reached" }) });
  }
  return { seq: context.position.step.seq, hunks: results, skipped, notes, budgetMs, durationMs: elapsedMs() };
}

class HunkTrial {
  readonly notes: string[] = [];
  readonly #references: Reference[] = [];

  constructor(
    private readonly context: StepContext,
    private readonly collector: EvidenceCollector,
  ) {}

  get hasChecks(): boolean {
    return this.#references.length > 0;
  }

  get checksMs(): number {
    return this.#references.reduce((sum, { durationMs }) => sum + durationMs, 0);
  }

  /** The gate's own evidence will not do, since it may have had a network. */
  async runOnWholeChange(): Promise<void> {
    const { draft } = this.context;
    const task = await draft.task();
    const granted = await this.context.secrets.granted();
    const gone = task.grants?.env?.filter((name) => !Object.hasOwn(granted, name)) ?? [];
    if (gone.length > 0)
      this.notes.push(`The checks ran without ${gone.join(", ")}: a run's variables go when it ends.`);
    for (const check of (task.checks ?? []).filter((each) => typeOf(each).runsIn === "sandbox")) {
      const name = `\`${describeCheck(check)}\``;
      if (readsOutside(check, task)) {
        this.notes.push(`${name} was left out, since it looks outside the sandbox.`);
        continue;
      }
      const subject = this.collector.prepare(check, "owner");
      const caches = await this.collector.cachesFor(subject);
      const startedMs = performance.now();
      const { seen } = await subject.run({ tree: draft.tree, isOffline: true }, caches);
      if (!canNotice(seen)) {
        this.notes.push(
          `${name} was left out. With every hunk and no network, it fails: ${oneLine(seen.actual, 200)}.`,
        );
        continue;
      }
      if (subject.command && !seen.report)
        this.notes.push(`${name} gives no test names, so a hunk that it needs in order to build counts as noticed.`);
      this.#references.push({ check, caches, seen, durationMs: performance.now() - startedMs });
    }
    if (!this.hasChecks)
      this.notes.push("No hunk was tried, since the run has no check of yours that could notice one.");
  }

  async without(hunk: SourceHunk): Promise<Pick<Hunk, "outcome" | "noticedBy">> {
    const tree = await this.#treeWithout(hunk);
    let isBroken = false;
    for (const { check, caches, seen: whole, durationMs } of this.#references) {
      const timed = check.type === "command" ? { ...check, timeout: `${hangsAfterMs(durationMs)}ms` } : check;
      const subject = this.collector.prepare(timed, "owner");
      const { seen } = await subject.run({ tree, isOffline: true }, caches);
      this.context.signal.throwIfAborted();
      const noticedBy = (tests: string[]) => ({
        check: describeCheck(check),
        tests: subject.hasHiddenTests ? [] : tests.slice(0, MAX_NAMED_TESTS),
      });
      if (seen.actual.startsWith("timed out")) return { outcome: "timed_out", noticedBy: noticedBy([]) };
      const { outcome, tests } = outcomeOf(whole, seen);
      // A type check or a build that fails beside the tests is no test that holds the hunk.
      const isBuild = subject.command && !whole.report && this.#references.some((each) => each.seen.report);
      if (outcome === "noticed" && !isBuild) return { outcome, noticedBy: noticedBy(tests) };
      isBroken ||= outcome !== "unnoticed";
    }
    return { outcome: isBroken ? "broken" : "unnoticed" };
  }

  async #treeWithout(hunk: SourceHunk): Promise<Hash> {
    const { store, draft } = this.context;
    const { tree, batch } = draft;
    const to = await store.trees.edit(batch, tree, [[`workspace/${hunk.path}`, await hunk.takenBack(batch)]]);
    return replayChange(store.trees, batch, { onto: tree, from: tree, to, builtAtMs: Date.now() });
  }
}
