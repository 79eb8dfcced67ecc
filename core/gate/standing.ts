import type { CheckResult, Verdict } from "./verdict.ts";

// How a check's result counts. Apart from the schemas, so that the inspector's page can use it without zod.

/** Whether the owner's acceptance is all that the verdict lacks. */
export function isAcceptable({ passed, checks }: Verdict): boolean {
  return !passed && checks.every(couldStand);
}

export function stands({ status, tolerated }: CheckResult): boolean {
  return status === "VERIFIED" || (status === "FLAKY" && tolerated === true);
}

export function couldStand(result: CheckResult): boolean {
  return stands(result) || mayBeAccepted(result);
}

/** A fault that honest work can have. */
export function isForReview({ status }: CheckResult): boolean {
  return status === "TESTS_CHANGED" || status === "STILL_FAILING";
}

/** The task may have been to write what looks like a subverted assertion. */
export function mayBeAccepted(result: CheckResult): boolean {
  return isForReview(result) || result.status === "TAMPERED";
}

export function showsChange(result: CheckResult): boolean {
  const { status, atStart, failedBefore = atStart === "failed", irreversible, source } = result;
  // What an owner's check does to the outside world is not the agent's work.
  return status !== "FLAKY" && couldStand(result) && (failedBefore || (irreversible === true && source === "plan"));
}

/** Whose check it is, and how it did before. */
export function describeOrigin({ id, source, atStart, failedBefore, irreversible }: CheckResult): string {
  const facts = [
    source === "owner" ? "yours" : `the agent's: ${id}`,
    atStart && `${atStart} at the start`,
    failedBefore && atStart !== "failed" && "shows the change",
    irreversible && "an outside action, judged on its record",
  ];
  return facts.filter(Boolean).join(", ");
}
