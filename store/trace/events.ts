import { z } from "zod";
import { UsageError } from "../../core/errors.ts";
import { statusOf } from "../../core/run/machine.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import type { Pending } from "../../core/run/run.ts";
import { RunState, type RunStatus } from "../../core/run/state.ts";
import type { Step } from "../../core/run/step.ts";
import { ToolIntent } from "../../core/run/tool-call.ts";
import type { Store } from "../store.ts";
import { STEP_COLUMNS, StepRow, stepsWithContent } from "./steps.ts";

/** A step of any run in the store. */
export interface RunEvent {
  /** Give it as `after` to go on from here, in any process. */
  cursor: string;
  run: string;
  step: Step;
  /** The run's, after this step. */
  status: RunStatus;
  /** Set on the one step that makes a hold. */
  pending?: Pending;
}

export const FIRST_CURSOR = "0::0";
const PAGE = 100;

const EventRow = StepRow.extend({ transaction: z.string(), run_id: z.string(), is_settled: z.boolean() });

/** A cursor that skips all that has been committed and is no longer in doubt. */
export async function latestCursor(store: Store): Promise<string> {
  const sql = "select pg_snapshot_xmin(pg_current_snapshot())::text as oldest";
  return `${(await store.database.column(z.string(), sql))[0]}::0`;
}

/**
 * Steps go by the number of their transaction, and transactions do not commit in that order. So a step is given only
 * once no older transaction is open: until then `isMoreDue` is set, and a reader that moved past could miss one.
 */
export async function readEvents(store: Store, after: string): Promise<{ events: RunEvent[]; isMoreDue: boolean }> {
  const [, transaction, runId, seq] = /^(\d{1,19}):([\w.:-]*):(\d{1,9})$/.exec(after) ?? [];
  if (transaction === undefined)
    throw new UsageError("That is not a cursor. Pass on the `cursor` of an event as it is.");
  const found = await store.database.rows(
    EventRow,
    `select ${STEP_COLUMNS}, run_id, transaction::text, transaction < pg_snapshot_xmin(pg_current_snapshot()) as is_settled
     from drover.steps where (transaction, run_id, seq) > ($1::xid8, $2, $3)
     order by steps.transaction, run_id, seq limit ${PAGE}`,
    [transaction, runId, seq],
  );
  const rows = found.filter(({ is_settled }) => is_settled);
  const [steps, read] = await Promise.all([
    stepsWithContent(store, rows),
    store.blobs.readManyJson(rows.map(({ state }) => state)),
  ]);
  const events = rows.map(async (row, index): Promise<RunEvent[]> => {
    const state = read(row.state, RunState);
    const { hold } = state;
    const pending = hold?.id.endsWith(`.${row.seq}`)
      ? { ...hold, intent: await store.blobs.readJson(hold.intent, ToolIntent) }
      : undefined;
    const cursor = `${row.transaction}:${row.run_id}:${row.seq}`;
    return steps.slice(index, index + 1).map((step) => ({
      cursor,
      run: row.run_id,
      step,
      status: statusOf(state),
      pending: privacyOf(state).mask(pending),
    }));
  });
  return { events: (await Promise.all(events)).flat(), isMoreDue: found.length === PAGE || rows.length < found.length };
}
