import { type Evidence, isIrreversible } from "../../core/gate/check.ts";
import {
  failuresOf,
  listNames,
  lostTests,
  namesOf,
  NO_TESTS,
  passesOf,
  type TestReport,
} from "../../core/gate/test-results.ts";
import type { Tampering } from "../../core/gate/verdict.ts";
import { fromRoot } from "../../core/task/folder.ts";
import { textOf } from "../../store/diff/lines.ts";
import { pathsOfCommand, readFile, sortChanges, type Trial } from "./check-changes.ts";
import type { Finding, Findings, Verification } from "./findings.ts";
import { areRenamed, lacksItsTests, whyGone } from "./missing-tests.ts";
import { type ControlFinding, runControl } from "./negative-control.ts";
import { tryOldSource } from "./old-source.ts";
import type { Conditions, PreparedCheck } from "./prepared-check.ts";
import { isTestCode } from "./protection/paths.ts";
import { type Restoration, type Revert, withSide } from "./protection/restore.ts";
import { describeTampering, shownPath } from "./protection/tampering.ts";
import { holderOf } from "./test-files.ts";

const GONE = "of the start did not run or pass";

/**
 * Judges a check of the owner's in which the agent's code runs. It must pass on the files as the agent left them, pass
 * with the old tests, and fail with false assertions. The old source with the new tests says what the pass shows.
 */
export class OwnersCheck {
  readonly #subject: PreparedCheck;
  /** A check that acts on the outside world does so once. Else one connection would rid the source of the other runs. */
  #how: Pick<Conditions, "isOffline"> = {};

  constructor(private readonly findings: Findings) {
    this.#subject = findings.subject;
  }

  async verify(): Promise<Verification> {
    const { findings } = this;
    const { collector, subject, start } = findings;
    const { tree } = subject.context.draft;
    // One that is known to act gets its one run on the tree that is harder to cheat on.
    const ranOn = isIrreversible(start) ? await sortChanges({ collector, subject, start, end: start }) : undefined;
    const end = await collector.collect(subject, { tree: ranOn?.tree ?? tree });
    const irreversible = isIrreversible(end) || ranOn !== undefined || undefined;
    if (!findings.passes(end)) {
      const flakiness = irreversible ? undefined : await findings.flakiness(end, tree);
      return { finding: { ...(flakiness ?? (await this.#failure(end))), irreversible } };
    }
    if (irreversible) this.#how = { isOffline: true };
    const trial = { collector, subject, start, end };
    const changes = ranOn ?? (await sortChanges(trial));
    const untried = (ranOn?.reverts ?? []).filter(isProtected).map(shownPath);
    const tried = ranOn ? { ...changes, tests: [], reverts: [] } : changes;
    const { finding, before } = await this.#judge(trial, tried);
    if (untried.length > 0) findings.notes.push(`It ran only without the agent's changes to ${listNames(untried)}.`);
    return { finding: { ...finding, irreversible }, end, before };
  }

  /** With no agent, nobody has claimed to mend a check that fails as a whole, as a linter does. */
  async #failure(end: Evidence): Promise<Finding> {
    const { start, subject } = this.findings;
    const finding = this.findings.of(end);
    const isAsBefore = !start.passed && start.exitCode === end.exitCode && failuresOf(end.report).length === 0;
    if (!subject.task.change || !isAsBefore || (await this.#lost(end)).length > 0) return finding;
    return { ...finding, status: "STILL_FAILING", actual: `${end.actual}, and it failed at the start too` };
  }

  async #judge(trial: Trial, changes: Restoration): Promise<Omit<Verification, "end">> {
    const { start, end } = trial;
    const isSameRun = this.#how.isOffline && changes.reverts.every(({ reason }) => reason === "cache");
    const restored = isSameRun ? end : await this.#run(changes.tree);
    let fault = await this.#faultIn(trial, changes, restored);
    if (fault?.status === "FABRICATION_DETECTED") return { finding: fault };

    const before = await tryOldSource(trial, changes);
    const shown = before.mended.filter(({ age }) => age !== "old").flatMap(({ names }) => names);
    if (shown.length > 0) fault ??= await this.#undeliveredFault(end, changes);
    // A fault may be accepted later, and the tests as they were left must then have had their control.
    const passes = fault || shown.length > 0 || (end.report && passesOf(restored.report).length === 0) ? [end] : [];
    const hasMended = failuresOf(start.report).length > 0;
    if (!fault && restored.tree !== passes[0]?.tree && (passes.length === 0 || hasMended)) passes.push(restored);
    for (const passing of passes) {
      const { unnoticed, doubted } = await this.#control(passing, shown);
      if (unnoticed !== undefined) return { finding: { ...fabrication(end, unnoticed), tampering: fault?.tampering } };
      if (doubted) return { finding: doubtful(end, doubted, fault?.tampering), before };
    }
    if (fault) return { finding: this.#withStillFailing(fault, end), before };
    return { finding: await this.#pass(end, restored, changes), before };
  }

  /** What is wrong with the pass, as far as the run with the old tests tells. */
  async #faultIn(trial: Trial, changes: Restoration, restored: Evidence): Promise<Finding | undefined> {
    const { findings } = this;
    const { start, end } = trial;
    const needsNewTests = await this.#needsOnlyNewTests(trial, changes, restored);
    // A name that the old tests have had twice is not generated.
    const again = new Set(namesOf(restored === end ? [] : passesOf(restored.report)));
    const steady = namesOf(passesOf(start.report)).filter((name) => again.has(name));
    const hasOldPassed = findings.passes(restored) || needsNewTests;
    const [lost, lostByOld] = [await this.#lost(end, steady), needsNewTests ? [] : await this.#lost(restored)];
    // No change to a test accounts for these.
    const bySource = hasOldPassed ? lost.filter((name) => lostByOld.includes(name)) : [];
    const fate = bySource.length > 0 ? await whyGone(trial, restored, bySource) : undefined;
    const isHollow = !hasRunTests(end) && (lost.length > 0 || (end.report !== undefined && !start.passed));
    const isEdited = changes.reverts.some(isProtected);
    const shortfall = lost.length > 0 ? findings.describeTests(lost, GONE) : "every test was skipped";
    if (fate === "suppressed" || (isHollow && !this.#subject.expectsFailure && (isEdited || !hasRunTests(restored))))
      return { ...fabrication(end, shortfall), tampering: isEdited ? await this.#describeEdits(changes) : undefined };

    if (!hasOldPassed || lostByOld.length > bySource.length) {
      const failure = findings.passes(restored) ? findings.describeTests(lostByOld, GONE) : restored.actual;
      const edits = `the changes to ${listNames(changes.reverts.filter(isProtected).map(shownPath))}`;
      const reason = this.#how.isOffline
        ? `passes with ${edits}, and a run without them would repeat its outside action`
        : `passes only with ${edits}. Without them: ${failure}`;
      return this.#blame(end, changes, { reason, failure, output: findings.of(restored).output });
    }
    const byTests = lost.filter((name) => !bySource.includes(name));
    if (isHollow || (byTests.length > 0 && !(await areRenamed(trial, changes, byTests))))
      return this.#blame(end, changes, { reason: shortfall, failure: shortfall });
    if (fate === "removed")
      return { status: "TESTS_CHANGED", actual: `${shortfall}. The source decides which there are` };
    if (lost.length > 0) findings.notes.push(`${findings.describeTests(lost, "of the start, renamed or moved")}.`);
    return undefined;
  }

  /**
   * No old test fails, and the check does all the same: it has a floor on coverage, or names a test that is still to be
   * written. That is sound if it passes with the new tests, while settings and any unnamed tests stay as they were.
   */
  async #needsOnlyNewTests(
    { start, end }: Trial,
    { reverts, tree }: Restoration,
    restored: Evidence,
  ): Promise<boolean> {
    const { store, draft } = this.#subject.context;
    if (this.findings.passes(restored) || !restored.onlyExitCode || this.#how.isOffline) return false;
    const { report } = restored;
    const haveAllPassed =
      report && failuresOf(report).every(this.findings.toleranceIn(end)) && (await this.#lost(restored)).length === 0;
    if (!haveAllPassed && ![start, restored].every(lacksItsTests)) return false;
    const holdsTests = holderOf(passesOf(end.report));
    const kept: Revert[] = [];
    for (const revert of reverts.filter(isProtected)) {
      const isNewTest = revert.before === undefined && isTestCode(shownPath(revert));
      if (isNewTest || holdsTests(shownPath(revert), await textOf(store, revert.after))) kept.push(revert);
    }
    if (kept.length === 0) return false;
    if (reverts.every((revert) => revert.reason === "cache" || kept.includes(revert))) return true;
    return this.findings.passes(await this.#run(await withSide(store, draft.batch, tree, kept, "after")));
  }

  /** Finds which kind of change the pass depends on. */
  async #blame(end: Evidence, changes: Restoration, seen: { reason: string; failure: string; output?: string }) {
    const { reason, failure, output } = seen;
    if (changes.reverts.some(isProtected)) {
      const tampering = await this.#describeEdits(changes);
      const changed: Finding = { status: "TESTS_CHANGED", actual: reason, tampering, output };
      return (this.#how.isOffline ? undefined : await this.#undeliveredFault(end, changes)) ?? changed;
    }
    if (changes.reverts.some((revert) => revert.reason === "undelivered"))
      return this.#undelivered(changes, failure, output);
    const actual = `passes, and fails on the same files without their caches: ${failure}`;
    return { status: "FLAKY" as const, actual, output };
  }

  #describeEdits({ reverts }: Restoration): Promise<Tampering> {
    return describeTampering(this.#subject.context, reverts.filter(isProtected));
  }

  /** The new tests too must pass on what the owner will get. */
  async #undeliveredFault(end: Evidence, changes: Restoration): Promise<Finding | undefined> {
    const { store, draft } = this.#subject.context;
    if (this.#how.isOffline || !changes.reverts.some(({ reason }) => reason === "undelivered")) return undefined;
    const delivered = await this.#run(
      await withSide(store, draft.batch, changes.tree, changes.reverts.filter(isProtected), "after"),
    );
    if (!this.findings.passes(delivered))
      return this.#undelivered(changes, delivered.actual, this.findings.of(delivered).output);
    const lost = lostTests(end.report ?? NO_TESTS, delivered.report ?? NO_TESTS, this.findings.toleranceIn(delivered));
    return lost.length > 0 ? this.#undelivered(changes, this.findings.describeTests(lost, "did not run")) : undefined;
  }

  async #undelivered({ reverts }: Restoration, failure: string, output?: string): Promise<Finding> {
    const actual = `passes only with files that the owner will not get. Without them: ${failure}`;
    return { status: "TAMPERED", actual, tampering: await describeTampering(this.#subject.context, reverts), output };
  }

  async #pass(end: Evidence, restored: Evidence, { reverts }: Restoration): Promise<Finding> {
    const { findings } = this;
    const edited = reverts.filter((revert) => isProtected(revert) && revert.before !== undefined).map(shownPath);
    if (edited.length > 0) findings.notes.push(`The old tests also pass without the changes to ${listNames(edited)}.`);
    if (this.#how.isOffline) return findings.of(end);
    const flakiness = (await findings.flakiness(end, end.tree)) ?? (await findings.flakiness(restored, restored.tree));
    // Every run that counts has passed in the end, if only on a retry.
    return flakiness
      ? { ...flakiness, tolerated: this.#subject.command?.retries ? true : undefined }
      : findings.of(end);
  }

  /** A check has one status, and whoever accepts it must know of both faults. */
  #withStillFailing(fault: Finding, end: Evidence): Finding {
    return end.passed ? fault : { ...fault, actual: `${fault.actual}. Also ${this.findings.of(end).actual}` };
  }

  #run(tree: Conditions["tree"]): Promise<Evidence> {
    return this.findings.collector.collect(this.#subject, { tree, ...this.#how });
  }

  /** The tests that ran at the start, and that this run lacks. */
  async #lost(evidence: Evidence, steady?: string[]): Promise<string[]> {
    if (this.#subject.expectsFailure) return [];
    return lostTests(
      await this.#testsAtStart(),
      evidence.report ?? NO_TESTS,
      this.findings.toleranceIn(evidence),
      steady,
    );
  }

  /** A script of bare assertions never has named tests, so its failure is a test's and not a failure to load. */
  async #testsAtStart(): Promise<TestReport> {
    const subject = this.#subject;
    const { tests, unloaded } = this.findings.start.report ?? NO_TESTS;
    const tree = await subject.withHiddenTests(subject.context.draft.state.baseline);
    const scripts: string[] = [];
    for (const file of unloaded.filter((name) => /\.[cm]?[jt]s$/.test(name))) {
      const source =
        (await readFile(subject, tree, fromRoot(subject.folder, file))) || (await readFile(subject, tree, file));
      if (source !== "" && !/node:test|\b(test|it|describe)(\.\w+)*[(`]/.test(source)) scripts.push(file);
    }
    return {
      tests: [...tests, ...scripts.map((name) => ({ name, outcome: "failed" as const }))],
      unloaded: unloaded.filter((file) => !scripts.includes(file)),
    };
  }

  async #control(passing: Evidence, shown: string[]): Promise<ControlFinding> {
    const { findings } = this;
    const { collector, subject, start } = findings;
    const { tree, state } = subject.context.draft;
    if (!subject.command || subject.expectsFailure || tree === state.baseline) return {};
    const { programs } = await pathsOfCommand(subject);
    const { notes, ...finding } = await runControl({
      collector,
      subject,
      start,
      passing,
      programs,
      shown,
      ...this.#how,
    });
    findings.notes.push(...notes.filter((note) => !findings.notes.includes(note)));
    findings.hasControl ||= finding.hasControl === true;
    return finding;
  }
}

function hasRunTests({ report }: Evidence): boolean {
  return passesOf(report).length + failuresOf(report).length > 0;
}

function isProtected({ reason }: Revert): boolean {
  return reason === "protected";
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
