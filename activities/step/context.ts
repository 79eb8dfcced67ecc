import type { Client } from "@temporalio/client";
import type { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import { addSpent } from "../../core/run/budget.ts";
import type { OutsideEffect } from "../../core/run/outside.ts";
import type { ToolIntent } from "../../core/run/tool-call.ts";
import type { Grants } from "../../core/sandbox/grants.ts";
import { NO_USAGE, tokensOf, type Usage } from "../../core/task/limits.ts";
import type { Notifications } from "../../store/notifications.ts";
import type { Credentials } from "../../store/settings/credentials.ts";
import type { Settings } from "../../store/settings/settings.ts";
import type { WorkerSettings } from "../../store/settings/worker.ts";
import type { Store } from "../../store/store.ts";
import { Draft } from "../../store/trace/draft.ts";
import type { Position } from "../../store/trace/steps.ts";
import type { ToolProcesses } from "../tool-process/processes.ts";
import type { Workspaces } from "../workspace/workspace.ts";
import { StepFiles } from "./files.ts";
import { OutsideActions } from "./outside.ts";
import { Secrets } from "./secrets.ts";

/** What a step needs of the worker that takes it. */
export interface StepHost {
  store: Store;
  settings: Settings;
  workerSettings: WorkerSettings;
  log: Logger;
  temporal: Client;
  credentials: Credentials;
  notifications: Notifications;
  /** The most that a task may be granted here. */
  ceiling: Grants | undefined;
  workspaces: Workspaces;
  toolProcesses: ToolProcesses;
  slots: { lendDuring(wait: () => Promise<void>): Promise<void> };
  /** The last position that this worker saw of each run. Steps never change, so it saves reading them back. */
  positions: LRUCache<string, Position>;
  /** The attempt that each run has under way here. */
  attempts: Map<string, AbortController>;
}

export interface StepOptions {
  signal: AbortSignal;
  /** What a task's code asks for. */
  asked?: ToolIntent;
  /** If that is a wait: when it was asked for, and how many earlier calls it leaves unanswered. */
  wait?: { atMs: number; overtakes: number };
}

/** What an effect works with, for one attempt at one step. Nobody sees any of it until the draft commits. */
export class StepContext {
  readonly store: Store;
  /** The step's state, files and records. */
  readonly draft: Draft;
  readonly files: StepFiles;
  readonly secrets: Secrets;
  readonly outside: OutsideActions;
  readonly worker: Pick<
    StepHost,
    "settings" | "workerSettings" | "log" | "temporal" | "credentials" | "notifications" | "slots" | "toolProcesses"
  >;
  readonly signal: AbortSignal;
  readonly asked: ToolIntent | undefined;
  readonly wait: StepOptions["wait"];
  /** What the model should know besides the effect's own result. */
  readonly notes: string[] = [];
  /** Runs that this step writes to the store. */
  readonly starts: string[] = [];
  /** Time that went by in waiting for other runs, and is not charged. */
  waitedMs = 0;
  readonly #host: StepHost;

  constructor(
    host: StepHost,
    readonly position: Position,
    { signal, asked, wait }: StepOptions,
    actor?: StepContext,
  ) {
    this.#host = this.worker = host;
    this.store = host.store;
    this.asked = asked;
    this.wait = wait;
    this.draft = new Draft(host.store, position);
    this.secrets = new Secrets(host, (actor ?? this).position.run.id, this.draft);
    this.outside = actor?.outside ?? new OutsideActions(host.store, position, this.secrets);
    this.signal = AbortSignal.any([signal, this.outside.stopped]);
    this.files = new StepFiles(host.workspaces, this);
  }

  /** The same for every attempt at this step, and for no other step. */
  get idempotencyKey(): string {
    return `${this.position.run.id}@${this.draft.seq}`;
  }

  /** Adds to the run's usage. Its budgets are charged whether or not the step commits. */
  spend(usage: Partial<Usage>): void {
    this.draft.emit({ type: "spent", usage });
    this.draft.spent = addSpent(this.draft.spent, { ...usage, tokens: tokensOf({ ...NO_USAGE, ...usage }) });
  }

  /** Lists something that this step has done outside its files. */
  addOutside(effect: Pick<OutsideEffect, "summary" | "tier" | "starts">): Promise<void> {
    return this.draft.addOutside([{ runId: this.position.run.id, seq: this.draft.seq, isUndone: false, ...effect }]);
  }

  /** For looking at another run's step, with that run's grants. It is never committed. */
  at(position: Position): StepContext {
    return new StepContext(this.#host, position, { signal: this.signal });
  }

  /** For undoing the call at `position`, which may be a sub-task's: with that step's task, but as this step's action. */
  undoing(position: Position): StepContext {
    return new StepContext(this.#host, position, { signal: this.signal }, this);
  }
}
