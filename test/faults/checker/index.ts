// Judges what a fault test left behind. It uses none of Drover's code: only SQL, S3, /proc and the outside server's log.
import type { Observed } from "../workload.ts";
import * as outside from "./outside.ts";
import * as processes from "./processes.ts";
import * as runs from "./runs.ts";
import { Reader, type Snapshot } from "./store.ts";

const CHECKS = { ...runs, ...outside, ...processes };
export type Check = keyof typeof CHECKS;

export function problemsIn(snapshot: Snapshot, observed: Observed, checks = Object.keys(CHECKS) as Check[]): string[] {
  let store: Reader;
  return checks.flatMap((check) => {
    try {
      return [...CHECKS[check]((store ??= new Reader(snapshot)), observed)];
    } catch (error) {
      return `${check}: ${error.message}`;
    }
  });
}
