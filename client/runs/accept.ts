import { RefusedError, UsageError } from "../../core/errors.ts";
import { withAcceptance } from "../../core/gate/judge.ts";
import { isAcceptable } from "../../core/gate/standing.ts";
import { Verdict } from "../../core/gate/verdict.ts";
import { oneLine } from "../../core/text.ts";
import { Draft } from "../../store/trace/draft.ts";
import type { Run } from "../../store/trace/runs.ts";
import type { ClientContext } from "../context.ts";
import { settledHead } from "./watch.ts";

/** Passes an ended run whose only faults are those that honest work can have. The new verdict says who did so. */
export async function acceptRun(context: ClientContext, run: Run, options: { by: string }): Promise<Verdict> {
  const by = oneLine(options.by);
  if (by === "") throw new UsageError("The verdict records who accepts. Give a name with --by.");
  const { store } = context;
  const head = await settledHead(context, run);
  const draft = new Draft(store, head);
  const { state, batch } = draft;
  const refusal = (reason: string) => new RefusedError(`Run ${run.id} cannot be accepted: ${reason}`);
  if (state.ending === null) throw refusal("it has not ended. Wait for it, or cancel it.");
  if (state.verdict === null) throw refusal("it has no verdict, because the agent never claimed to be done.");
  const rejected = await store.blobs.readJson(state.verdict, Verdict);
  if (rejected.passed) throw refusal("it has passed already.");
  if (!isAcceptable(rejected)) {
    throw refusal(
      `only TESTS_CHANGED, STILL_FAILING and TAMPERED can be. Mend it with \`drover continue\`. ${rejected.summary}`,
    );
  }
  if (rejected.tree !== draft.tree) {
    throw refusal("its files changed after the verdict. Revert it to its last `finish`, or use `drover continue`.");
  }

  const verdict = withAcceptance(rejected, by);
  const { output } = await draft.ledger();
  const ending = { status: verdict.status, summary: state.ending.summary, output };
  draft.emit({ type: "ended", ending, verdict: await batch.putJson(verdict) });
  const committed = await draft.commit(run, { kind: "accept", intent: verdict.accepted, outcome: { verdict } });
  if (committed === undefined) throw refusal("it took another step meanwhile. Look at it again.");
  return verdict;
}
