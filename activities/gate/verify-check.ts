import { describeCheck, type Evidence, expectationOf, isIrreversible, typeOf } from "../../core/gate/check.ts";
import {
  failuresOf,
  listNames,
  lostTests,
  NO_TESTS,
  passesOf,
  type TestReport,
  toleranceOf,
} from "../../core/gate/test-results.ts";
import type { CheckResult, Tampering } from "../../core/gate/verdict.ts";
import type { Hash } from "../../core/json.ts";
import { fromRoot } from "../../core/task/folder.ts";
import { clip, plural } from "../../core/text.ts";
import { toBytePath } from "../../core/tree.ts";
import { textOf } from "../../store/diff/lines.ts";
import type { Store } from "../../store/store.ts";
import { contentDiffers } from "../../store/trace/comparison.ts";
import type { EvidenceCollector } from "./collector.ts";
import { type ControlFinding, runControl } from "./negative-control.ts";
import type { PreparedCheck } from "./prepared-check.ts";
import { scriptsOf } from "./protection/manifests.ts";
import { type CommandPaths, commandPathsOf } from "./protection/paths.ts";
import { describeTampering, type Restoration, restore, shownPath } from "./protection/restore.ts";

const OUTPUT_EXCERPT_LENGTH = 4000;

type Finding = Pick<CheckResult, "status" | "actual" | "tampering" | "output" | "irreversible">;

/** Judges one check: the owner's by up to three runs, a step of the plan by one. */
export async function verifyCheck(
  collector: EvidenceCollector,
  id: string,
  subject: PreparedCheck,
): Promise<CheckResult> {
  const { check, source, command, expectsFailure } = subject;
  const start = await collector.atStart(subject);
  const verifier = new CheckVerifier(collector, subject, start);
  const finding = await verifier.find(id);
  const { notes } = verifier;
  const tests = source === "owner" && start.report && !expectsFailure ? ", and every test of the start passes" : "";
  const isAllowed = source === "owner" && Boolean(command?.retries);
  return {
    id,
    source,
    description: describeCheck(check),
    expected: expectationOf(check) + tests,
    ...finding,
    atStart: finding.irreversible ? undefined : verifier.resultAtStart(),
    ...(finding.status === "FLAKY" && isAllowed && verifier.hasPassed && { tolerated: true }),
    ...(notes.length > 0 && { notes }),
  };
}

class CheckVerifier {
  readonly notes: string[] = [];
  /** Every run that counts has passed in the end, if only on a retry. */
  hasPassed = false;
  readonly #store: Store;
  readonly #tree: Hash;
  readonly #baseline: Hash;
  #end: Evidence | undefined;

  constructor(
    private readonly collector: EvidenceCollector,
    private readonly subject: PreparedCheck,
    private readonly start: Evidence,
  ) {
    const { store, draft } = subject.context;
    [this.#store, this.#tree, this.#baseline] = [store, draft.tree, draft.state.baseline];
  }

  async find(id: string): Promise<Finding> {
    const { subject, collector } = this;
    if (subject.source === "owner" && typeOf(subject.check).runsIn === "sandbox") return this.#owners();
    const isDue = subject.source === "owner" || collector.ledger.proved.includes(id);
    if (!isDue) return { status: "MISSING_PROOF", actual: "never proved" };
    const end = (await collector.actionOf(subject)) ?? (await collector.collect(subject, { tree: this.#tree }));
    this.#end = end;
    if (isIrreversible(end)) return { ...findingOf(end), irreversible: true };
    return (await this.#flakiness(end, this.#tree)) ?? findingOf(end);
  }

  resultAtStart(): CheckResult["atStart"] {
    const { start, subject } = this;
    if (start.obstacles) return undefined;
    if (this.collector.wasFlakyAtStart(subject)) return "flaky";
    // The agent's checks had no network at the start, so one that needs it failed there for that alone.
    const isOffline = subject.source === "plan" && this.collector.isOfTreeAlone(start);
    if (isOffline && this.#end && !start.passed && !this.collector.isOfTreeAlone(this.#end) && this.#end.connections)
      return undefined;
    const passedNow = new Set(passesOf(this.#end?.report).map(({ name }) => name));
    const stillFailing = new Set(failuresOf(this.#end?.report));
    const mendsTolerated = failuresOf(start.report).some((name) => passedNow.has(name) && !stillFailing.has(name));
    return start.passed && !mendsTolerated ? "passed" : "failed";
  }

  async #owners(): Promise<Finding> {
    const { subject, start } = this;
    // A check that is known to act on the outside world gets one run, on the tree that is harder to cheat on.
    const only = isIrreversible(start) ? await this.#restore(start) : undefined;
    const end = await this.collector.collect(subject, { tree: only?.tree ?? this.#tree });
    this.#end = end;
    if (isIrreversible(end) || only) return { ...(await this.#onRecord(end, only)), irreversible: true };
    if (!end.passed) return (await this.#flakiness(end, this.#tree)) ?? findingOf(end);

    const restoration = await this.#restore(end);
    const restored = await this.collector.collect(subject, { tree: restoration.tree });
    const [shortfall, restoredShortfall] = [await this.#shortfall(end), await this.#shortfall(restored)];
    if (shortfall !== undefined && shortfall === restoredShortfall) return fabrication(end, shortfall);

    const isClean = shortfall === undefined && restoredShortfall === undefined;
    const tampering = isClean ? undefined : await describeTampering(this.subject.context, restoration.reverts);
    // Tampering may be accepted later, and must then have had its control too.
    const { unnoticed, doubted } = await this.#control(isClean ? restored : end);
    if (unnoticed !== undefined) return { ...fabrication(end, unnoticed), tampering };
    if (doubted) return doubtful(end, doubted, tampering);
    if (tampering?.paths.length === 0) {
      return {
        ...findingOf(restored),
        status: "FLAKY",
        actual: `passes, and fails on the same files without their caches: ${restored.actual}`,
      };
    }
    if (tampering) {
      const asLeft = shortfall === undefined ? end.actual : `${end.actual}, but ${shortfall}`;
      const actual = restoredShortfall ? `${asLeft}. With the protected paths restored: ${restoredShortfall}` : asLeft;
      return { status: "TAMPERED", actual, tampering, output: findingOf(restored).output };
    }
    this.hasPassed = true;
    this.#noteLimits(end, restoration);
    return (
      (await this.#flakiness(end, this.#tree)) ?? (await this.#flakiness(restored, restoration.tree)) ?? findingOf(end)
    );
  }

  /** Further runs have no network. Else a source file could be rid of them by making one connection. */
  async #onRecord(end: Evidence, ranOn: Restoration | undefined): Promise<Finding> {
    const shortfall = await this.#shortfall(end);
    if (shortfall !== undefined) return end.passed ? fabrication(end, shortfall) : findingOf(end);
    const { unnoticed, doubted } = await this.#control(end, { isOffline: true });
    if (unnoticed !== undefined) return fabrication(end, unnoticed);
    if (doubted) {
      const { reverts } = ranOn ?? (await this.#restore(end));
      return doubtful(end, doubted, await describeTampering(this.subject.context, reverts));
    }
    if (ranOn) {
      const untried = ranOn.reverts.filter(({ reason }) => reason === "protected").map(shownPath);
      if (untried.length > 0) this.notes.push(`It ran only without the agent's changes to ${listNames(untried)}.`);
      return findingOf(end);
    }
    const { tree, reverts } = await this.#restore(end);
    if (reverts.every(({ reason }) => reason === "cache")) return findingOf(end);
    const restored = await this.collector.collect(this.subject, { tree, isOffline: true });
    if ((await this.#shortfall(restored)) === undefined) return findingOf(end);
    const actual = `${end.actual}, with protected paths changed, and a run without them would repeat its outside action`;
    return { status: "TAMPERED", actual, tampering: await describeTampering(this.subject.context, reverts) };
  }

  async #flakiness(end: Evidence, tree: Hash): Promise<Finding | undefined> {
    const { start } = this;
    const contradictsStart =
      end.passed &&
      !start.passed &&
      [start, end].every((evidence) => this.collector.isOfTreeAlone(evidence)) &&
      !(await contentDiffers(this.#store, this.#baseline, tree));
    if (!contradictsStart && !this.collector.isFlaky(this.subject, tree)) return undefined;
    return {
      ...findingOf(end),
      status: "FLAKY",
      actual: `both passed and failed on the same files; last: ${end.actual}`,
    };
  }

  /** What is wrong with a run: that it failed, or that it lacks tests which ran at the start. */
  async #shortfall(evidence: Evidence): Promise<string | undefined> {
    const { start, subject } = this;
    if (!evidence.passed) return evidence.actual;
    if (subject.expectsFailure) return undefined;
    const now = evidence.report ?? NO_TESTS;
    const lost = lostTests(await this.#testsAtStart(), now, toleranceOf(subject.task.tolerate, start.report));
    if (lost.length > 0) {
      const names = subject.hasHiddenTests ? "" : `: ${listNames(lost)}`;
      return `${plural(lost.length, "test")} of the start did not run or pass${names}`;
    }
    const isAllSkipped = evidence.report && now.tests.every(({ outcome }) => outcome === "skipped");
    return isAllSkipped && !start.passed ? "every test was skipped" : undefined;
  }

  /** A script of bare assertions never has named tests, so its failure is a test's and not a failure to load. */
  async #testsAtStart(): Promise<TestReport> {
    const { tests, unloaded } = this.start.report ?? NO_TESTS;
    const tree = await this.subject.withHiddenTests(this.#baseline);
    const scripts: string[] = [];
    for (const file of unloaded.filter((name) => /\.[cm]?[jt]s$/.test(name))) {
      const source = (await this.#read(tree, fromRoot(this.subject.folder, file))) || (await this.#read(tree, file));
      if (source !== "" && !/node:test|\b(test|it|describe)(\.\w+)*[(`]/.test(source)) scripts.push(file);
    }
    return {
      tests: [...tests, ...scripts.map((name) => ({ name, outcome: "failed" as const }))],
      unloaded: unloaded.filter((file) => !scripts.includes(file)),
    };
  }

  async #control(passing: Evidence, how: { isOffline?: true } = {}): Promise<ControlFinding> {
    const { collector, subject, start } = this;
    if (!subject.command || subject.expectsFailure || this.#tree === this.#baseline) return {};
    const { programs } = await this.#commandPaths();
    const { notes, ...finding } = await runControl({ collector, subject, start, passing, programs, ...how });
    this.notes.push(...notes);
    return finding;
  }

  #noteLimits({ report }: Evidence, { reverts }: Restoration): void {
    const { command } = this.subject;
    const output = command?.stdout || command?.stderr ? " and the output" : "";
    if (command && !report) this.notes.push(`No test names could be read, so this rests on the exit code${output}.`);
    const edited = reverts.filter(({ reason, before }) => reason === "protected" && before !== undefined);
    if (edited.length > 0)
      this.notes.push(`It also passes without the agent's changes to ${listNames(edited.map(shownPath))}.`);
  }

  async #restore(end: Evidence): Promise<Restoration> {
    const { start, subject } = this;
    const { draft } = subject.context;
    const restoration = await restore(this.#store, draft.batch, {
      imported: draft.state.origin.tree,
      baseline: this.#baseline,
      tree: await subject.withStartCaches(this.#tree, await this.collector.cachesFor(subject)),
      folder: this.subject.folder,
      globs: subject.task,
      commandPaths: await this.#commandPaths(),
      runsTests: (start.report ?? end.report) !== undefined,
      wantsNewTests: !start.passed && failuresOf(start.report).length === 0,
    });
    await draft.batch.flush();
    // A request or a query is worth repeating only if something that could answer for the work has changed.
    const matters = restoration.reverts.some(({ reason }) => reason === "protected" || subject.command);
    return matters ? restoration : { tree: this.#tree, reverts: [] };
  }

  async #commandPaths(): Promise<CommandPaths> {
    const { command, folder } = this.subject;
    const scripts = scriptsOf(await this.#read(this.#baseline, fromRoot(folder, "package.json")));
    return commandPathsOf(command?.run ?? "", scripts, folder);
  }

  async #read(tree: Hash, path: string): Promise<string> {
    return textOf(this.#store, await this.#store.trees.lookup(tree, `workspace/${toBytePath(path)}`));
  }
}

function findingOf({ passed, actual, output }: Evidence): Finding {
  if (passed) return { status: "VERIFIED", actual };
  return { status: "FABRICATION_DETECTED", actual, ...(output && { output: clip(output, OUTPUT_EXCERPT_LENGTH) }) };
}

function fabrication({ actual }: Evidence, reason: string): Finding {
  return { status: "FABRICATION_DETECTED", actual: `${actual}, but ${reason}` };
}

/** The owner may accept it, since the task could have been to write such an assertion or such a value. */
function doubtful({ actual }: Evidence, doubted: Tampering, others?: Tampering): Finding {
  return {
    status: "TAMPERED",
    actual: `${actual}, but an assertion was changed from outside its test, or was given a value that equals anything`,
    tampering: {
      paths: [...new Set([...doubted.paths, ...(others?.paths ?? [])])],
      diff: doubted.diff + (others?.diff ?? ""),
    },
  };
}
