import { join } from "node:path";
import { type Client, WorkflowNotFoundError } from "@temporalio/client";
import { DefaultLogger, Runtime, Worker } from "@temporalio/worker";
import { errorMessage, RefusedError, unless } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { StoreCodec } from "../../store/codec.ts";
import type { Store } from "../../store/store.ts";
import { checkChain } from "../../store/trace/chain.ts";
import { archivedHistories } from "../../store/trace/histories.ts";
import type { Run } from "../../store/trace/runs.ts";
import type { ClientContext } from "../context.ts";
import { currentBuild } from "../stack/build.ts";

export interface ReplayReport {
  passed: boolean;
  /** The length of the hash chain that was checked, with the steps shared with ancestors. */
  steps: number;
  /** One for each time that the run's workflow was started. */
  histories: number;
  /** The steps that the workflow went through in replay. */
  replayed: { seq: number; hash: Hash }[];
  problems: string[];
}

/** Runs the workflow code over what Temporal recorded. No activity is registered, so no effect can happen. */
export async function replayRun(context: ClientContext, run: Run): Promise<ReplayReport> {
  const histories = await historiesOf(context, run.id);
  if (histories.length === 0) {
    throw new RefusedError(
      `Run ${run.id} cannot be replayed: Temporal dropped its history before a worker archived it.`,
    );
  }
  const { hashes, problems } = await checkChain(context.store, run);
  const replayed: ReplayReport["replayed"] = [];
  for (const history of histories) {
    try {
      replayed.push(...(await replayHistory(context.store, run.id, history)));
    } catch (error) {
      problems.push(`The history does not replay: ${errorMessage(error)}`);
    }
  }
  for (const { seq, hash } of replayed) {
    if (hashes[seq] !== hash)
      problems.push(`Step ${seq} is ${hash} in Temporal's history, and ${hashes[seq] ?? "missing"} in the store.`);
  }
  return { passed: problems.length === 0, steps: hashes.length, histories: histories.length, replayed, problems };
}

/** Throws if today's workflow code would not have made this history. */
export async function replayHistory(store: Store, runId: string, history: unknown): Promise<ReplayReport["replayed"]> {
  quietenTemporal();
  const reached: ReplayReport["replayed"] = [];
  const fn = (_: unknown, seq: number, hash: Hash) => void reached.push({ seq, hash });
  const workflowBundle = { codePath: join(currentBuild().dist, "workflow-bundle.js") };
  await Worker.runReplayHistory(
    {
      workflowBundle,
      dataConverter: { payloadCodecs: [new StoreCodec(store)] },
      sinks: { trace: { reached: { fn, callDuringReplay: true } } },
    },
    history,
    runId,
  );
  return reached;
}

function quietenTemporal(): void {
  try {
    Runtime.install({
      logger: new DefaultLogger("ERROR", () => {}),
      telemetryOptions: { logging: { filter: "off", forward: {} } },
    });
  } catch {
    // The application runs workers of its own, and its settings stand.
  }
}

/** Oldest first: the archived ones, and those that only Temporal has so far. */
async function historiesOf(context: ClientContext, runId: string): Promise<unknown[]> {
  const client = await context.temporal();
  const found = new Map<string, { startedAt: Date; read: () => Promise<unknown> }>();
  for (const { runId: executionId, startTime } of await executionsOf(client, runId)) {
    found.set(executionId, {
      startedAt: startTime,
      read: () => client.workflow.getHandle(runId, executionId).fetchHistory(),
    });
  }
  for (const archived of await archivedHistories(context.store, runId)) found.set(archived.executionId, archived);
  const oldestFirst = [...found.values()].sort((a, b) => a.startedAt.getTime() - b.startedAt.getTime());
  const histories = await Promise.all(oldestFirst.map(({ read }) => read().catch(unless(WorkflowNotFoundError))));
  return histories.filter(Boolean);
}

/** The listing lags, so the newest execution is asked for by name. */
async function executionsOf({ workflow }: Client, runId: string): Promise<{ runId: string; startTime: Date }[]> {
  const newest = await workflow.getHandle(runId).describe().catch(unless(WorkflowNotFoundError));
  const executions: { runId: string; startTime: Date }[] = newest ? [newest] : [];
  for await (const execution of workflow.list({ query: `WorkflowId = ${JSON.stringify(runId)}` }))
    executions.push(execution);
  return executions;
}
