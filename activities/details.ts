import { activityInfo } from "@temporalio/activity";
import { isGrpcDeadlineError } from "@temporalio/client";
import { LRUCache } from "lru-cache";
import { Ledger } from "../core/gate/plan.ts";
import { privacyOf } from "../core/run/privacy.ts";
import { Task } from "../core/task/task.ts";
import { type RunDetails, SEARCH_ATTRIBUTES, taskLabel } from "../core/temporal/details.ts";
import type { Head } from "../core/temporal/head.ts";
import { oneLine } from "../core/text.ts";
import { inspectorOrigin } from "../store/settings/addresses.ts";
import type { Position } from "../store/trace/steps.ts";
import type { Runtime } from "./runtime.ts";

const MAX_PLAN_STEPS = 20;
const PROBE_INTERVAL_MS = 60_000;
const PROBE_TIMEOUT_MS = 15_000;

/** Reads from the store what a workflow shows in Temporal's UI. */
export class DetailsReader {
  readonly #isSearchable = new LRUCache<"answer", boolean>({
    max: 1,
    ttl: PROBE_INTERVAL_MS,
    allowStale: true,
    fetchMethod: async (_, last) => (await this.#probe()) ?? last ?? false,
  });

  constructor(private readonly runtime: Runtime) {
    void this.#isSearchable.fetch("answer");
  }

  /** Most steps go without a story. A workflow needs one from its first activity, and when the plan may have changed. */
  addIfNew(head: Head, before: Position | undefined, after: Position): Promise<Head> | Head {
    const isKnown = before?.step.seq === head.seq - 1 && before.state.ledger === after.state.ledger;
    return isKnown && activityInfo().activityId !== "1" ? head : this.add(head, after);
  }

  async add(head: Head, { run, state }: Position): Promise<Head> {
    const { store, settings } = this.runtime;
    // A sealed run's name and plan may quote a sensitive value, and Temporal's history cannot be erased.
    const isPublic = privacyOf(state).inTheOpen(!state.isErased, false);
    const [task, ledger, isSearchable = false] = await Promise.all([
      isPublic ? store.blobs.readJson(state.task, Task) : undefined,
      isPublic ? store.blobs.readJson(state.ledger, Ledger) : undefined,
      this.#isSearchable.fetch("answer"),
    ]);
    const origin = inspectorOrigin(settings.home);
    const story: RunDetails = {
      task: taskLabel(run.id, task?.name),
      root: run.rootId,
      link: origin && `${origin}/runs/${run.id}`,
      isSearchable,
      plan: ledger && planOf(ledger),
    };
    return { ...head, story };
  }

  /**
   * By a query, since a worker's key may not be allowed to list the attributes. One that is unknown makes it fail.
   * Undefined if Temporal was too slow to say.
   */
  async #probe(): Promise<boolean | undefined> {
    const { temporal } = this.runtime;
    const conditions = Object.values(SEARCH_ATTRIBUTES).map((name) => `${name} = "?"`);
    const count = () => temporal.workflow.count(conditions.join(" AND "));
    return temporal.withDeadline(Date.now() + PROBE_TIMEOUT_MS, count).then(
      () => true,
      (error: unknown) => (isGrpcDeadlineError(error) ? undefined : false),
    );
  }
}

function planOf({ plan, proved }: Ledger): RunDetails["plan"] {
  if (plan === null) return undefined;
  const shown = plan.steps.slice(0, MAX_PLAN_STEPS);
  const steps = shown.map(({ id, goal }) => ({ text: oneLine(`${id}: ${goal}`), isProved: proved.includes(id) }));
  return { steps, length: plan.steps.length };
}
