import { JournalEntry } from "../../core/task/program.ts";
import type { EffectRequest } from "../../core/temporal/protocol.ts";
import { moveTo } from "../../store/moves/travel.ts";
import { Draft } from "../../store/trace/draft.ts";
import { type Position, positionAt, readLinks } from "../../store/trace/steps.ts";
import type { StepHost } from "../step/context.ts";
import { positionOf } from "../step/heads.ts";

/**
 * Where a counterfactual run goes live. Its changed code has asked for the first `reused` effects of its journal
 * again, so the run goes back to just before the next one.
 */
export async function diverge(
  host: StepHost,
  { runId, seq, reused }: EffectRequest & { reused: number },
): Promise<Position> {
  const { store } = host;
  const position = await positionOf(host, runId);
  const { run, state } = position;
  if (position.step.seq !== seq || state.next.type !== "code" || !state.next.isCounterfactual) return position;
  const entries = (await readLinks(store, JournalEntry, { last: state.journal })).slice(1).map(({ item }) => item);
  const firstDifferent = entries[reused];
  const to = firstDifferent ? firstDifferent.seq - 1 : seq;

  const draft = new Draft(store, position);
  const crossed = firstDifferent ? await moveTo(store, draft, await positionAt(store, run, to)) : { notes: [] };
  draft.emit({ type: "went-live", head: state });
  const saved = entries.slice(0, reused);
  const outcome = {
    ...crossed,
    savedSteps: saved.length,
    savedTokens: saved.reduce((sum, { tokens = 0 }) => sum + tokens, 0),
  };
  return (await draft.commit(run, { kind: "diverge", intent: { to }, outcome })) ?? positionOf(host, runId);
}
