import type { Check, Evidence } from "./gate/check.ts";
import type { Json } from "./json.ts";
import type { RunInfo } from "./run/run.ts";
import type { Step, StepKind } from "./run/step.ts";
import type { AuditEntry } from "./shared-state.ts";
import type { Usage } from "./task/limits.ts";

// What `drover.inspect` gives. Each reading is bounded, whatever the run's length, and has its sensitive values masked.

/** What a run that has not ended is doing, and why it is being retried, if it is. */
export interface RunProgress {
  summary: string;
  setback?: string;
  holdId?: string;
}

export type InspectedStep = Step & {
  /** In the workspace. The sandbox's home does not count. */
  changedFiles: boolean;
  /** Since the step before. */
  elapsedMs?: number;
};

/** One run of a tree of forks. */
export interface Branch {
  run: RunInfo;
  /** The first step that it does not share with its parent. */
  first: number;
  /** A merge's second parent. */
  merged?: { run: string; seq: number };
  /** What a fork was told. */
  steer?: string;
  /** Its own steps. Empty for a long run, and in a large tree. */
  marks: Mark[];
}

export interface Mark {
  seq: number;
  kind: StepKind;
  /** Of a claim that the gate judged. */
  passed?: boolean;
  /** Of a revert. */
  to?: number;
}

/** All that the run itself had used after step `seq`. */
export interface UsageSample {
  seq: number;
  usage: Usage;
}

export interface Proof {
  source: "owner" | "plan";
  /** These two are a plan's. */
  id?: string;
  goal?: string;
  check: Check;
  description: string;
  expected: string;
  atStart?: Evidence;
  /** The newest evidence besides that. `isCurrent`: it is about the run's present files. */
  latest?: Evidence & { isCurrent: boolean };
}

export interface Proofs {
  /** The Merkle root of the plan, if one was committed. */
  root: string | null;
  proofs: Proof[];
  withdrawn: { id: string; goal: string; description: string }[];
}

export interface FileChange {
  path: string;
  status: "added" | "modified" | "deleted";
  binary: boolean;
  added: number;
  removed: number;
  /** Git's modes, unless both are a plain file's. */
  modes?: { before?: string; after?: string };
  /** Its hunks in the unified format, a line each. */
  lines: string[];
  linesLeftOut: number;
}

export interface ChangesPage {
  files: FileChange[];
  total: number;
  /** The `offset` of the next page. */
  next?: number;
  skipped: { path: string; files: number }[];
}

export interface StatePage {
  scope: string;
  tenant: string;
  role: string | null;
  /** A fork's writes are its own until it is applied. */
  isPrivate: boolean;
  fields: { key: string; description?: string; isSensitive: boolean; value: Json; version: number; absent?: string }[];
  /** The scope's audit log, newest first. */
  history: AuditEntry[];
  /** The `before` of the next page. */
  older?: number;
}
