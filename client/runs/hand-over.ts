import type { Client } from "@temporalio/client";
import { isDatabaseUnavailable } from "../../store/database.ts";
import { findRun } from "../../store/trace/runs.ts";
import type { ClientContext } from "../context.ts";
import { explain } from "../errors.ts";

// A run exists once it is in the store, where a worker finds it if it has no workflow. So whatever can refuse a new run
// comes before that write, and nothing after it may fail the call.

const HAND_OVER_MS = 20_000;

/** Writes a run. Undefined if it was written and only Postgres's answer was lost. */
export async function writeRun<Result>(
  context: ClientContext,
  runId: string,
  write: () => Promise<Result>,
): Promise<Result | undefined> {
  // One that does not answer is reported here.
  await context.temporal();
  try {
    return await write();
  } catch (error) {
    if (isDatabaseUnavailable(error) && (await context.read(() => findRun(context.store, runId)))) return undefined;
    throw error;
  }
}

/** Has Temporal start what was just written. */
export async function handOver(context: ClientContext, start: (client: Client) => Promise<unknown>): Promise<void> {
  using _ = context.monitor.watch();
  try {
    const client = await context.temporal();
    await client.withDeadline(Date.now() + HAND_OVER_MS, () => start(client));
  } catch (error) {
    context.warn(`The work is stored, and begins as soon as a worker can take it. ${explain(error)}`);
  }
}
