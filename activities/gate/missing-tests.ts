import type { Evidence } from "../../core/gate/check.ts";
import { failuresOf, newTests, NO_TESTS, passesOf, type TestReport } from "../../core/gate/test-results.ts";
import { textOf } from "../../store/diff/lines.ts";
import type { Trial } from "./check-changes.ts";
import type { Restoration } from "./protection/restore.ts";
import { holderOf, testFiles, titleOf } from "./test-files.ts";

// Tests that ran at the start and are not reported as passed now, and what became of them.

/** What runners say when a command names a test, or a filter, that no test answers to. */
const NO_MATCH =
  /^(ERROR: (file or directory )?not found: |Could not find '|NO TESTS RAN|No tests? (files )?found)|\d+ deselected in |No tests (were executed|matching|found for)/m;

/** It failed only because the tests that it asks for have not been written. */
export function lacksItsTests({ passed, report = NO_TESTS, output = "" }: Evidence): boolean {
  const isAbsent = (name: string) =>
    [`No module named '${name}'`, `has no attribute '${name}'`].some((text) => output.includes(text));
  if (passed || report.tests.some(({ outcome }) => outcome === "failed")) return false;
  return report.unloaded.length > 0
    ? report.unloaded.every(isAbsent)
    : report.tests.length === 0 && NO_MATCH.test(output);
}

const MAX_SEARCHED_TITLES = 50;

/** Whether the agent's tests still have each of the `lost` ones, under another name or in another place. */
export async function areRenamed({ subject, start, end }: Trial, changes: Restoration, lost: string[]) {
  const now = end.report ?? NO_TESTS;
  const added = newTests(start.report ?? NO_TESTS, now, lost);
  if (added.length < lost.length || isAnyReported(now, lost)) return false;
  const read = (side: "before" | "after") =>
    Promise.all(changes.tests.map((change) => textOf(subject.context.store, change[side])));
  const older = await read("before");
  const [oldText, newText] = [withoutLayout(older.join("\n")), withoutLayout((await read("after")).join("\n"))];
  const isKept = (body: string) => newText.split(body).length >= oldText.split(body).length;
  const [moved, passing] = [new Set(added.map(titleOf)), new Set(passesOf(now).map(titleOf).map(withoutCase))];
  return [...new Set(lost.map((name) => titleOf({ name })))].every((title) => {
    const declared = withoutCase(title);
    if (moved.has(title) || (declared !== title && passing.has(declared))) return true;
    const bodies = older.flatMap((source) => bodiesOf(declared, source)).map(withoutLayout);
    // A title that no file spells out is made from data, and changes with it.
    return bodies.length === 0 || bodies.some(isKept);
  });
}

/** The function that `test_add[1-2]`, `adds(int)[1]` or `TestAdd/zero` is a case of. */
function withoutCase(title: string): string {
  return /^(Test\w*(?=\/)|\w+(?=[[(]))/.exec(title)?.[0] ?? title;
}

/** After each place that declares this title: the rest of its line, and the lines that are indented under it. */
function bodiesOf(title: string, source: string): string[] {
  const lines = source.split("\n");
  const marks = [`"${title}"`, `'${title}'`, `\`${title}\``, ` ${title}(`];
  const depthOf = (line: string) => (line.trim() === "" ? Infinity : line.search(/\S/));
  return lines.flatMap((line, index) => {
    const mark = marks.find((each) => line.includes(each));
    if (mark === undefined) return [];
    // A formatter may give the title a line of its own, level with the body.
    const depth = depthOf(line) - Number(line.trimStart().startsWith(mark));
    const end = lines.findIndex((other, place) => place > index && depthOf(other) <= depth);
    const rest = line.slice(line.indexOf(mark) + mark.length);
    return [[rest, ...lines.slice(index + 1, end < 0 ? undefined : end)].join("\n")];
  });
}

function withoutLayout(text: string): string {
  return text.replace(/[\s,;"'`]/g, "");
}

/**
 * Judges the `lost` tests of a run that had the old tests, so that the source alone has removed them. That is honest only
 * for tests that are generated from it, or that it holds.
 */
export async function whyGone({ subject, start }: Trial, run: Evidence, lost: string[]) {
  const [atStart, now] = [start.report ?? NO_TESTS, run.report ?? NO_TESTS];
  const hadFailed = failuresOf(atStart).some((name) => lost.includes(name));
  const isReplaced = newTests(atStart, now).length >= lost.length;
  const isUnloaded = atStart.unloaded.some((file) => lost.includes(file));
  if (passesOf(now).length === 0 || isAnyReported(now, lost) || isUnloaded || (hadFailed && !isReplaced))
    return "suppressed";
  // Tests of several modules may share a title, so each file that declares it must have a test to show for it.
  const countIn = ({ tests }: TestReport) => {
    const counts = new Map<string, number>();
    for (const title of tests.map(titleOf)) counts.set(title, (counts.get(title) ?? 0) + 1);
    return (title: string) => counts.get(title) ?? 0;
  };
  const [countBefore, countNow] = [countIn(atStart), countIn(now)];
  const searched = [...new Map(lost.map((name) => [titleOf({ name }), name]))]
    .filter(([title]) => countNow(title) === 0 || countNow(title) < countBefore(title))
    .slice(0, MAX_SEARCHED_TITLES)
    .map(([title, name]) => ({ isDeclaredIn: holderOf([{ name, outcome: "passed" }]), reported: countNow(title) }));
  for await (const { path, source } of testFiles(subject.context.store, await subject.withHiddenTests(run.tree), "."))
    for (const test of searched) if (test.isDeclaredIn(path, source) && --test.reported < 0) return "suppressed";
  return isReplaced && !hadFailed ? "renamed" : "removed";
}

/** As skipped, or as failed. */
function isAnyReported({ tests }: TestReport, names: string[]): boolean {
  const wanted = new Set(names);
  return tests.some(({ name, outcome }) => outcome !== "passed" && wanted.has(name));
}
