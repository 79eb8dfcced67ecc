import { describeCheck, type Evidence, expectationOf } from "../../core/gate/check.ts";
import {
  failuresOf,
  listNames,
  lostTests,
  NO_TESTS,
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
import {
  type Conditions,
  type EvidenceCollector,
  expectsFailure,
  type Inquiry,
  isIrreversible,
  type Question,
} from "./collector.ts";
import { type ControlFinding, runControl } from "./negative-control.ts";
import { scriptsOf } from "./protection/manifests.ts";
import { type CommandPaths, commandPathsOf } from "./protection/paths.ts";
import { type Restoration, restore } from "./protection/restore.ts";
import { describeTampering, shownPath } from "./protection/tampering.ts";

const OUTPUT_EXCERPT_LENGTH = 4000;

type Finding = Pick<CheckResult, "status" | "actual" | "tampering" | "output" | "irreversible">;

/** Judges one check: the owner's by up to three runs, a step of the plan by one. */
export async function examine(inquiry: Inquiry, question: Question & { id: string }): Promise<CheckResult> {
  const { id, check, source } = question;
  const start = await inquiry.collector.atStart(question);
  const verifier = new CheckVerifier(inquiry, question, start);
  const finding = await verifier.find();
  const { notes } = verifier;
  const tests =
    source === "owner" && start.report && !expectsFailure(check) ? ", and every test of the start passes" : "";
  const isAllowed = source === "owner" && check.type === "command" && Boolean(check.retries);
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
  readonly #collector: EvidenceCollector;
  readonly #tree: Hash;
  readonly #baseline: Hash;
  readonly #folder: string;
  #end: Evidence | undefined;

  constructor(
    private readonly inquiry: Inquiry,
    private readonly question: Question & { id: string },
    private readonly start: Evidence,
  ) {
    const { store, draft } = inquiry.context;
    this.#store = store;
    this.#collector = inquiry.collector;
    this.#tree = draft.tree;
    this.#baseline = draft.state.baseline;
    this.#folder = inquiry.collector.folderOf(question);
  }

  async find(): Promise<Finding> {
    const { question } = this;
    if (question.source === "owner" && !["file", "state"].includes(question.check.type)) return this.#owners();
    const isDue = question.source === "owner" || this.#collector.ledger.proved.includes(question.id);
    if (!isDue) return { status: "MISSING_PROOF", actual: "never proved" };
    const end =
      (await this.#collector.actionOf(question)) ?? (await this.#collector.see(question, { tree: this.#tree }));
    this.#end = end;
    if (isIrreversible(end)) return { ...findingOf(end), irreversible: true };
    return (await this.#flakiness(end, this.#tree)) ?? findingOf(end);
  }

  resultAtStart(): CheckResult["atStart"] {
    const { start, question } = this;
    if (start.obstacles) return undefined;
    if (this.#collector.wasFlakyAtStart(question)) return "flaky";
    // The agent's checks had no network at the start, so one that needs it failed there for that alone.
    const isOffline = question.source === "plan" && this.#collector.isOfTreeAlone(start);
    if (isOffline && this.#end && !start.passed && !this.#collector.isOfTreeAlone(this.#end) && this.#end.connections)
      return undefined;
    const passedNow = new Set(
      this.#end?.report?.tests.flatMap(({ name, outcome }) => (outcome === "passed" ? name : [])),
    );
    const stillFailing = new Set(failuresOf(this.#end?.report ?? NO_TESTS));
    const mendsTolerated = failuresOf(start.report ?? NO_TESTS).some(
      (name) => passedNow.has(name) && !stillFailing.has(name),
    );
    return start.passed && !mendsTolerated ? "passed" : "failed";
  }

  async #owners(): Promise<Finding> {
    const { question, start } = this;
    const commandPaths = await this.#commandPaths();
    // A check that is known to act on the outside world gets one run, on the tree that is harder to cheat on.
    const only = isIrreversible(start) ? await this.#restore(commandPaths, start) : undefined;
    const end = await this.#collector.see(question, { tree: only?.tree ?? this.#tree });
    this.#end = end;
    if (isIrreversible(end) || only) return { ...(await this.#onRecord(end, commandPaths, only)), irreversible: true };
    if (!end.passed) return (await this.#flakiness(end, this.#tree)) ?? findingOf(end);

    const restoration = await this.#restore(commandPaths, end);
    const restored = await this.#collector.see(question, { tree: restoration.tree });
    const [shortfall, restoredShortfall] = [await this.#shortfall(end), await this.#shortfall(restored)];
    if (shortfall !== undefined && shortfall === restoredShortfall) return fabrication(end, shortfall);

    const isClean = shortfall === undefined && restoredShortfall === undefined;
    const tampering = isClean ? undefined : await describeTampering(this.inquiry.context, restoration.reverts);
    // Tampering may be accepted later, and must then have had its control too.
    const { unnoticed, doubted } = await this.#control(isClean ? restored : end, commandPaths);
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
    this.#noteReach(end, restoration);
    return (
      (await this.#flakiness(end, this.#tree)) ?? (await this.#flakiness(restored, restoration.tree)) ?? findingOf(end)
    );
  }

  /** Further runs have no network. Else a source file could be rid of them by making one connection. */
  async #onRecord(end: Evidence, commandPaths: CommandPaths, ranOn: Restoration | undefined): Promise<Finding> {
    const shortfall = await this.#shortfall(end);
    if (shortfall !== undefined) return end.passed ? fabrication(end, shortfall) : findingOf(end);
    const { unnoticed, doubted } = await this.#control(end, commandPaths, { isOffline: true });
    if (unnoticed !== undefined) return fabrication(end, unnoticed);
    if (doubted) {
      const { reverts } = ranOn ?? (await this.#restore(commandPaths, end));
      return doubtful(end, doubted, await describeTampering(this.inquiry.context, reverts));
    }
    if (ranOn) {
      const untried = ranOn.reverts.filter(({ reason }) => reason === "protected").map(shownPath);
      if (untried.length > 0) this.notes.push(`It ran only without the agent's changes to ${listNames(untried)}.`);
      return findingOf(end);
    }
    const { tree, reverts } = await this.#restore(commandPaths, end);
    if (reverts.every(({ reason }) => reason === "cache")) return findingOf(end);
    const restored = await this.#collector.see(this.question, { tree, isOffline: true });
    if ((await this.#shortfall(restored)) === undefined) return findingOf(end);
    const actual = `${end.actual}, with protected paths changed, and a run without them would repeat its outside action`;
    return { status: "TAMPERED", actual, tampering: await describeTampering(this.inquiry.context, reverts) };
  }

  async #flakiness(end: Evidence, tree: Hash): Promise<Finding | undefined> {
    const { start } = this;
    const contradictsStart =
      end.passed &&
      !start.passed &&
      [start, end].every((evidence) => this.#collector.isOfTreeAlone(evidence)) &&
      !(await contentDiffers(this.#store, this.#baseline, tree));
    if (!contradictsStart && !this.#collector.isFlaky(this.question, tree)) return undefined;
    return {
      ...findingOf(end),
      status: "FLAKY",
      actual: `both passed and failed on the same files; last: ${end.actual}`,
    };
  }

  /** What is wrong with a run: that it failed, or that it lacks tests which ran at the start. */
  async #shortfall(evidence: Evidence): Promise<string | undefined> {
    const { start, question } = this;
    if (!evidence.passed) return evidence.actual;
    if (expectsFailure(question.check)) return undefined;
    const now = evidence.report ?? NO_TESTS;
    const lost = lostTests(await this.#testsAtStart(), now, toleranceOf(this.inquiry.task.tolerate, start.report));
    if (lost.length > 0) {
      const names = this.#collector.hasHiddenTests(question) ? "" : `: ${listNames(lost)}`;
      return `${plural(lost.length, "test")} of the start did not run or pass${names}`;
    }
    const isAllSkipped = evidence.report && now.tests.every(({ outcome }) => outcome === "skipped");
    return isAllSkipped && !start.passed ? "every test was skipped" : undefined;
  }

  /** A script of bare assertions never has named tests, so its failure is a test's and not a failure to load. */
  async #testsAtStart(): Promise<TestReport> {
    const { tests, unloaded } = this.start.report ?? NO_TESTS;
    const tree = await this.#collector.withHidden(this.question, this.#baseline);
    const scripts: string[] = [];
    for (const file of unloaded.filter((name) => /\.[cm]?[jt]s$/.test(name))) {
      const source = (await this.#read(tree, fromRoot(this.#folder, file))) || (await this.#read(tree, file));
      if (source !== "" && !/node:test|\b(test|it|describe)(\.\w+)*[(`]/.test(source)) scripts.push(file);
    }
    return {
      tests: [...tests, ...scripts.map((name) => ({ name, outcome: "failed" as const }))],
      unloaded: unloaded.filter((file) => !scripts.includes(file)),
    };
  }

  async #control(
    passing: Evidence,
    { programs }: CommandPaths,
    how: Pick<Conditions, "isOffline"> = {},
  ): Promise<ControlFinding> {
    const { question, start } = this;
    if (question.check.type !== "command" || expectsFailure(question.check) || this.#tree === this.#baseline) return {};
    const { notes, ...objection } = await runControl(this.inquiry, { question, start, passing, programs, ...how });
    this.notes.push(...notes);
    return objection;
  }

  #noteReach({ check, report }: Evidence, { reverts }: Restoration): void {
    if (check.type === "command" && report === undefined) {
      this.notes.push(
        `No test names could be read, so this rests on the exit code${check.stdout || check.stderr ? " and the output" : ""}.`,
      );
    }
    const edited = reverts.filter(({ reason, before }) => reason === "protected" && before !== undefined);
    if (edited.length > 0)
      this.notes.push(`It also passes without the agent's changes to ${listNames(edited.map(shownPath))}.`);
  }

  async #restore(commandPaths: CommandPaths, end: Evidence): Promise<Restoration> {
    const { start, inquiry } = this;
    const restoration = await restore(this.#store, inquiry.context.draft.batch, {
      imported: inquiry.context.draft.state.origin.tree,
      baseline: this.#baseline,
      tree: await this.#collector.withStartCaches(this.question, this.#tree),
      folder: this.#folder,
      globs: inquiry.task,
      commandPaths,
      runsTests: (start.report ?? end.report) !== undefined,
      wantsNewTests: !start.passed && failuresOf(start.report ?? NO_TESTS).length === 0,
    });
    await inquiry.context.draft.batch.flush();
    // A request or a query is worth repeating only if something that could answer for the work has changed.
    const matters = restoration.reverts.some(({ reason }) => reason === "protected" || start.check.type === "command");
    return matters ? restoration : { tree: this.#tree, reverts: [] };
  }

  async #commandPaths(): Promise<CommandPaths> {
    const { check } = this.question;
    return commandPathsOf(
      check.type === "command" ? check.run : "",
      scriptsOf(await this.#read(this.#baseline, fromRoot(this.#folder, "package.json"))),
      this.#folder,
    );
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
