import { type Client, isGrpcServiceError, WorkflowNotFoundError } from "@temporalio/client";
import { historyToJSON } from "@temporalio/common/proto-utils";
import { UsageError } from "../../core/errors.ts";
import { parseInput } from "../../core/parse.ts";
import { Duration, durationMs } from "../../core/units.ts";
import { collect, type Collection, type GcReport, type RunReferences } from "../../store/gc/collect.ts";
import { hashesIn } from "../../store/gc/marks.ts";
import type { Store } from "../../store/store.ts";
import { isArchived } from "../../store/trace/histories.ts";
import { findRun, resolveRun } from "../../store/trace/runs.ts";
import type { ClientContext } from "../context.ts";
import { dropBallastIfTight, keepBallast } from "../stack/ballast.ts";

/** In gRPC. */
const NOT_FOUND = 5;

export interface GcOptions {
  /** Removes these runs and those that they started, in place of the old ones. Ids, unique prefixes or `last`. */
  runs?: string[];
  /** Ended runs go once they have not been changed or applied for this long. Default: 30 days. */
  olderThan?: Duration;
  /** What was stored this recently stays, and work that began this recently is not disturbed. Default: an hour. */
  grace?: Duration;
  /** Changes nothing. */
  dryRun?: boolean;
}

export async function collectGarbage(context: ClientContext, options: GcOptions): Promise<GcReport> {
  const { store, settings } = context;
  const { runs, olderThan = "30d", grace = "1h", dryRun = false } = options;
  if (runs && options.olderThan !== undefined) throw new UsageError("Name runs or give an age, but not both.");
  const selection = runs
    ? { ids: await Promise.all(runs.map(async (name) => (await resolveRun(store, name)).id)) }
    : { olderThanMs: durationMs(parseInput(Duration, olderThan, "The age")) };
  const graceMs = durationMs(parseInput(Duration, grace, "The grace period"));
  const client = await context.temporal();
  const temporal: Collection["temporal"] = {
    references: () => unarchivedReferences(store, client),
    forget: (runIds) => deleteWorkflows(client, runIds),
  };
  if (!dryRun) dropBallastIfTight(settings.home);
  const report = await collect(store, { selection, graceMs, dryRun, home: settings.home, temporal });
  if (!dryRun) await keepBallast(settings.home);
  return report;
}

/** What a task's code has asked and been told is named only by its history. Those too new to be listed are in grace. */
async function* unarchivedReferences(store: Store, { workflow }: Client): AsyncGenerator<RunReferences> {
  for await (const { workflowId, runId, startTime } of workflow.list({ query: "WorkflowType = 'run'" })) {
    const execution = { runId: workflowId, executionId: runId, startedAt: startTime };
    if ((await isArchived(store, execution)) || (await findRun(store, workflowId)) === undefined) continue;
    const history = await workflow.getHandle(workflowId, runId).fetchHistory().catch(unlessGone);
    if (history) yield { runId: workflowId, hashes: hashesIn(historyToJSON(history)) };
  }
}

/** Else a later run with the same id would be taken to have these histories. */
async function deleteWorkflows({ workflow, workflowService, options }: Client, runIds: string[]): Promise<void> {
  const query = `WorkflowType = 'run' and WorkflowId in (${runIds.map((id) => JSON.stringify(id)).join()})`;
  for await (const { workflowId, runId } of workflow.list({ query })) {
    await workflowService
      .deleteWorkflowExecution({ namespace: options.namespace, workflowExecution: { workflowId, runId } })
      .catch(unlessGone);
  }
}

function unlessGone(error: unknown): undefined {
  if (error instanceof WorkflowNotFoundError || (isGrpcServiceError(error) && error.code === NOT_FOUND))
    return undefined;
  throw error;
}
