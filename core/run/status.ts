// Apart from state.ts, and with no import, so that a workflow can use it without building that file's schemas.

const LIVE = ["running", "paused", "waiting"] as const;

export function hasEnded<Status extends string>(status: Status): status is Exclude<Status, (typeof LIVE)[number]> {
  return !LIVE.some((live) => live === status);
}

export function hasPassed(status: string): boolean {
  return status === "verified" || status === "self_checked" || status === "unchanged";
}
