// Apart from state.ts, and with no import, so that a workflow can use it without building that file's schemas.

const LIVE = ["running", "paused", "waiting"] as const;

export function hasEnded<Status extends string>(status: Status): status is Exclude<Status, (typeof LIVE)[number]> {
  return !LIVE.some((live) => live === status);
}

export function hasPassed(status: string): boolean {
  return ["verified", "no_regression", "self_checked", "unchanged"].includes(status);
}

/** The gate ended the run, so its last verdict is its result. */
export function isJudged(status: string): boolean {
  return hasPassed(status) || status === "needs_review" || status === "rejected";
}

/** Whether an intervention goes ahead of the running effect: it makes that pointless, or needs there to be none. */
export function isUrgent({ type, interrupt }: { type: string; interrupt?: boolean }): boolean {
  return type === "steer" ? interrupt === true : ["cancel", "revert", "approve", "deny", "answer"].includes(type);
}
