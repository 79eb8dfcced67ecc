import type { Evidence } from "../../core/gate/check.ts";
import { failuresOf, listNames, type Tolerance, toleranceOf } from "../../core/gate/test-results.ts";
import type { CheckResult } from "../../core/gate/verdict.ts";
import type { Hash } from "../../core/json.ts";
import { clip, plural } from "../../core/text.ts";
import { contentDiffers } from "../../store/trace/comparison.ts";
import type { EvidenceCollector } from "./collector.ts";
import type { Before } from "./old-source.ts";
import type { PreparedCheck } from "./prepared-check.ts";

const OUTPUT_EXCERPT_LENGTH = 4000;

export type Finding = Pick<CheckResult, "status" | "actual" | "tampering" | "output" | "irreversible" | "tolerated">;

/** What is known of one check at the end. `before` is absent if it has not passed. */
export interface Verification {
  finding: Finding;
  end?: Evidence;
  before?: Before;
}

/** Reads single runs of one check, in the light of its start and of what the claim discloses. */
export class Findings {
  readonly notes: string[] = [];
  hasControl = false;
  readonly #isTolerated: Tolerance;
  readonly #isDisclosed: Tolerance;

  constructor(
    readonly collector: EvidenceCollector,
    readonly subject: PreparedCheck,
    readonly start: Evidence,
    disclosed: "failing" | string[] | undefined,
  ) {
    this.#isTolerated = toleranceOf(subject.task.tolerate, start.report);
    const [hadFailed, isNamed] = [toleranceOf("failing", start.report), toleranceOf(disclosed, start.report)];
    this.#isDisclosed = (name) => hadFailed(name) && isNamed(name);
  }

  /** It passes, or fails only by tests that failed at the start and are disclosed. */
  passes(evidence: Evidence): boolean {
    return evidence.passed || this.stillFailing(evidence).length > 0;
  }

  /** Empty unless they are all that is wrong with the run. */
  stillFailing({ passed, onlyExitCode, report }: Evidence): string[] {
    const faults = failuresOf(report).filter((name) => !this.#isTolerated(name));
    return !passed && onlyExitCode && faults.every(this.#isDisclosed) ? faults : [];
  }

  /** Which tests of the start need not pass in this run. */
  toleranceIn(evidence: Evidence): Tolerance {
    const stillFailing = new Set(this.stillFailing(evidence));
    return (name) => this.#isTolerated(name) || stillFailing.has(name);
  }

  /** Such as `2 tests of the start did not run: "a", "b"`. */
  describeTests(names: string[], fate: string): string {
    return `${plural(names.length, "test")} ${fate}${this.subject.hasHiddenTests ? "" : `: ${listNames(names)}`}`;
  }

  of(evidence: Evidence): Finding {
    const { passed, actual } = evidence;
    if (passed) return { status: "VERIFIED", actual };
    const output = evidence.output ? clip(evidence.output, OUTPUT_EXCERPT_LENGTH) : undefined;
    const stillFailing = this.stillFailing(evidence);
    if (stillFailing.length === 0) return { status: "FABRICATION_DETECTED", actual, output };
    const tests = this.describeTests(stillFailing, "failed before and after");
    return { status: "STILL_FAILING", actual: `${tests}. --tolerate allows that`, output };
  }

  async flakiness(end: Evidence, tree: Hash): Promise<Finding | undefined> {
    const { collector, subject, start } = this;
    const { store, draft } = subject.context;
    const contradictsStart =
      end.passed &&
      !start.passed &&
      [start, end].every((evidence) => collector.isOfTreeAlone(evidence)) &&
      !(await contentDiffers(store, draft.state.baseline, tree));
    if (!contradictsStart && !collector.isFlaky(subject, tree)) return undefined;
    return {
      ...this.of(end),
      status: "FLAKY",
      actual: `both passed and failed on the same files; last: ${end.actual}`,
    };
  }
}
