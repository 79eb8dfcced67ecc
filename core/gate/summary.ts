import { oneLine, plural } from "../text.ts";
import { listNames } from "./test-results.ts";
import { isForReview } from "./standing.ts";
import type { CheckResult, MendedTests, Verdict } from "./verdict.ts";

// A verdict's first line: what was shown, in a reviewer's words.

interface Outcome extends Pick<Verdict, "status" | "checks" | "accepted"> {
  faults: CheckResult[];
  /** The checks that show a change. */
  showing: CheckResult[];
}

export function summarise(outcome: Outcome): string {
  const { status, checks, faults, accepted } = outcome;
  const sentences = (...parts: (string | false | undefined)[]) => parts.filter(Boolean).join(" ");
  if (status === "rejected") return describeFaults(faults);
  if (status === "needs_review") return sentences(describeFaults(faults), describeShown(outcome, { isSound: false }));
  const paths = accepted?.paths.length ? `Changes to ${plural(accepted.paths.length, "protected path")}` : "Its faults";
  const acceptance = accepted && `${paths} were accepted by ${accepted.by}.`;
  if (status === "unchanged") {
    const passing = checks.length > 0 && !accepted && `${counted(checks.length, "check", "pass")}.`;
    return sentences("No file changed.", passing, acceptance);
  }
  return sentences(describeShown(outcome, { isSound: !accepted }), acceptance);
}

/** The worst fault in full. A plan that repeats the owner's check repeats its fault too. */
function describeFaults(faults: CheckResult[]): string {
  const first = faults.find((fault) => !isForReview(fault)) ?? faults[0];
  const statuses = [...new Set(faults.map(({ status }) => status))].join(", ");
  if (first === undefined) return "";
  const isSentence = first.status === "NO_EVIDENCE";
  const subject = isSentence ? "" : first.actual.startsWith("passes ") ? `${nameOf(first)} ` : `${nameOf(first)}: `;
  return `${capitalised(subject + oneLine(first.actual, 400))} (${statuses}).`;
}

/** Two checks may run the same tests, so the counts are those of one. `isSound`: every old test passes as it was. */
function describeShown({ checks, showing }: Outcome, { isSound }: { isSound: boolean }): string {
  const steady = checks.filter(({ status }) => status !== "FLAKY");
  const owners = steady.filter(({ source }) => source === "owner");
  const counting = owners.length > 0 ? owners : steady;
  const weight = (result: CheckResult) => 2 * Number(showing.includes(result)) + Number(result.tests !== undefined);
  const [lead, ...others] = counting.toSorted((a, b) => weight(b) - weight(a));
  if (lead === undefined) return "";

  const isShown = showing.includes(lead);
  const { mended = [], oldAndPassing = 0, newAndPassing = 0, untried = 0 } = lead.tests ?? {};
  const all = oldAndPassing === 1 ? "the old test" : `the ${plural(oldAndPassing, "old test")}`;
  const old = mended.every(({ age }) => age === "new") ? all : plural(oldAndPassing, "other test");
  const clauses = [
    ...(isShown ? mended.map(describeMended) : []),
    isShown && mended.length === 0 && describeWhole(lead),
    isSound && oldAndPassing > 0 && `${old} still ${oldAndPassing === 1 ? "passes" : "pass"}`,
    newAndPassing > 0 && `${counted(newAndPassing, "new test", "pass")} on the old code too`,
    untried > 0 && `${counted(untried, "new test", "pass")}, and could not be run on the old code`,
    isSound &&
      !isShown &&
      !lead.tests &&
      `${nameOf(lead)} passes${lead.atStart === "passed" ? " before and after" : ""}`,
    isSound && others.length > 0 && counted(others.length, "other check", "pass"),
  ];
  const line = clauses.filter(Boolean).join("; ");
  return [
    isShown ? `${capitalised(line)}.` : `No change is shown${line && `: ${line}`}.`,
    owners.length === 0 && "Every check is the agent's own.",
    !isShown && showing.length > 0 && "Only a check that the agent chose fails on the old code.",
    describeLimits(lead),
  ]
    .filter(Boolean)
    .join(" ");
}

function describeWhole(result: CheckResult): string {
  if (result.irreversible) return `${nameOf(result)} acted on the outside world and passed`;
  return `${nameOf(result)} fails on the old code${result.wasUnloaded ? ` with ${FAILURES.load},` : ""} and passes now`;
}

function describeLimits({ restsOnExitCode, hasControl }: CheckResult): string | false {
  if (restsOnExitCode) return `This rests on an exit code${hasControl === false ? ", with no negative control" : ""}.`;
  return hasControl === false && "There was no negative control.";
}

const FAILURES = { assertion: "an assertion or an exception", load: "a load error" };

function describeMended({ age, failure, count, names }: MendedTests): string {
  const how = `on the old code with ${FAILURES[failure]}`;
  if (count > 1) return `${plural(count, `${age} test`)} fail ${how}, and pass now`;
  return `1 ${age} test${names.length > 0 ? ` (${listNames(names)})` : ""} fails ${how}, and passes now`;
}

/** For the notes under a check, which have room for names. */
export function nameMended({ failure, count, names }: MendedTests): string {
  return `Failed on the old code with ${FAILURES[failure]}: ${listNames(names, count)}.`;
}

function nameOf({ description }: CheckResult): string {
  return `\`${oneLine(description, 80)}\``;
}

function counted(count: number, noun: string, verb: "pass"): string {
  return `${plural(count, noun)} ${verb}${count === 1 ? "es" : ""}`;
}

function capitalised(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
