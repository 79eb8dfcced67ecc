import { describeCheck, type Evidence, expectationOf, isIrreversible, typeOf } from "../../core/gate/check.ts";
import { nameMended } from "../../core/gate/summary.ts";
import { listNames, passesOf } from "../../core/gate/test-results.ts";
import type { CheckResult } from "../../core/gate/verdict.ts";
import { sortChanges, type Trial } from "./check-changes.ts";
import type { EvidenceCollector } from "./collector.ts";
import { Findings, type Verification } from "./findings.ts";
import { type Before, NEEDS_ONLY_FILES, tryOldSource } from "./old-source.ts";
import { OwnersCheck } from "./owners-check.ts";
import type { PreparedCheck } from "./prepared-check.ts";

const MAX_NAMES = 5;

/** Judges one check. `disclosed` are the tests that the claim admits to be failing. */
export async function verifyCheck(
  collector: EvidenceCollector,
  { id, subject, disclosed }: { id: string; subject: PreparedCheck; disclosed: "failing" | string[] | undefined },
): Promise<CheckResult> {
  const { check, source, command, expectsFailure } = subject;
  const start = await collector.atStart(subject);
  const findings = new Findings(collector, subject, start, disclosed);
  const isGuarded = source === "owner" && typeOf(check).runsIn === "sandbox";
  const { finding, end, before } = isGuarded
    ? await new OwnersCheck(findings).verify()
    : await verifyOnce(findings, id);
  const tests = source === "owner" && start.report && !expectsFailure ? ", and every test of the start passes" : "";
  const shown = end && before ? describeBefore({ collector, subject, start, end }, before) : { notes: [] };
  const notes = [...shown.notes, ...findings.notes];
  const atStart = collector.wasFlakyAtStart(subject) ? "flaky" : start.passed ? "passed" : "failed";
  return {
    id,
    source,
    description: describeCheck(check),
    expected: expectationOf(check) + tests,
    ...finding,
    atStart: finding.irreversible || start.obstacles ? undefined : atStart,
    failedBefore: before?.hasFailed ?? false,
    ...shown,
    hasControl: isGuarded && command && before ? findings.hasControl : undefined,
    notes: notes.length > 0 ? notes : undefined,
  };
}

/** A step of the plan, or a check in which no program has a say, gets no protection and no control. */
async function verifyOnce(findings: Findings, id: string): Promise<Verification> {
  const { collector, subject, start } = findings;
  const { tree } = subject.context.draft;
  const isProved = subject.source === "owner" || collector.ledger.proved.includes(id);
  const end =
    (await collector.actionOf(subject)) ??
    (isProved ? await collector.collect(subject, { tree }) : await runUnproved(findings));
  if (end === undefined)
    return { finding: { status: "MISSING_PROOF", actual: "it acts on the outside world, and was never proved" } };
  const finding = isIrreversible(end)
    ? { ...findings.of(end), irreversible: true }
    : ((await findings.flakiness(end, tree)) ?? findings.of(end));
  if (!findings.passes(end)) return { finding };
  const trial = { collector, subject, start, end };
  return { finding, end, before: await tryOldSource(trial, await sortChanges(trial)) };
}

/** Undefined if it would act on the outside world, which only `prove` may make it do. */
async function runUnproved({ collector, subject }: Findings): Promise<Evidence | undefined> {
  const { check, task, context, isOwners } = subject;
  const { tree } = context.draft;
  if (isOwners || !task.grants?.network?.length || (!subject.command && !typeOf(check).acts?.(check)))
    return collector.collect(subject, { tree });
  const offline = await collector.collect(subject, { tree, isOffline: true });
  return offline.connections?.some(({ missingRule }) => missingRule === undefined) ? undefined : offline;
}

function describeBefore({ subject, start, end }: Trial, before: Before) {
  const { command, hasHiddenTests } = subject;
  const named = (names: string[]) => (hasHiddenTests ? [] : names.slice(0, MAX_NAMES));
  const mended = before.mended.map((group) => ({ ...group, count: group.names.length, names: named(group.names) }));
  const [newAndPassing, untried] = [before.newAndPassing.length, before.untried.length];
  const others = mended.reduce(
    (left, { count }) => left - count,
    passesOf(end.report).length - newAndPassing - untried,
  );
  const oldAndPassing = Math.max(Math.min(others, passesOf(start.report).length), 0);
  const isUnnamed = before.hasFailed && mended.length === 0;
  const notes = hasHiddenTests ? [] : mended.map(nameMended);
  if (isUnnamed && before.wasUnloaded) notes.push("Its tests do not load on the old code.");
  if (before.newAndPassing.length > 0 && !hasHiddenTests)
    notes.push(`New, and passed on the old code too: ${listNames(before.newAndPassing)}.`);
  if (before.needsOnlyFiles) notes.push(NEEDS_ONLY_FILES);
  if (before.doubt) notes.push(`Its failure at the start shows nothing: ${before.doubt}.`);
  const output = command?.stdout || command?.stderr ? " and the output" : "";
  if (command && !end.report) notes.push(`No test names could be read, so this rests on the exit code${output}.`);
  return {
    tests: end.report && { mended, oldAndPassing, newAndPassing, untried },
    wasUnloaded: (isUnnamed && before.wasUnloaded) || undefined,
    restsOnExitCode: command && (!end.report || (isUnnamed && !before.wasUnloaded)),
    notes,
  };
}
