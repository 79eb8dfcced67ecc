import { DroverError, RefusedError } from "../../core/errors.ts";
import { budgetsOf, outOfFunds, outOfTime } from "../../core/run/budget.ts";
import type { Hold } from "../../core/run/hold.ts";
import { requireUnended } from "../../core/run/machine.ts";
import { needsOf } from "../../core/run/state.ts";
import { isUrgent } from "../../core/run/status.ts";
import type { StepContent } from "../../core/run/step.ts";
import { Intervention, type InterventionResult } from "../../core/temporal/protocol.ts";
import { addGrants, takeGrantRequest } from "../../store/moves/grants.ts";
import { endRevert, moveTo, restoreGuards } from "../../store/moves/travel.ts";
import { Draft, WriteConflict } from "../../store/trace/draft.ts";
import { actionsUnderWay, fenceIntent } from "../../store/trace/intents.ts";
import { enqueue, hasQueue, readQueue, removeFromQueue } from "../../store/trace/queue.ts";
import { idsOf, readSpending } from "../../store/trace/spending.ts";
import { handledAt, type Position, positionAt } from "../../store/trace/steps.ts";
import { StepContext, type StepHost } from "../step/context.ts";
import type { Effects } from "../step/effect.ts";
import { grantsProblem } from "../step/failure.ts";
import { commit, positionOf } from "../step/heads.ts";
import { commitAsUnknown, effectOf } from "../step/perform.ts";

export interface InterventionRequest {
  runId: string;
  /** The same on every retry. */
  requestId: string;
  intervention: Intervention;
}

type Host = StepHost & { effects: Effects };
type Intervened = Omit<InterventionResult, "head"> & { position: Position };

/**
 * Makes the intervention a step, or queues it behind the running effect. An urgent one cuts that effect short, and
 * brings in what was queued before it. Only a cancellation comes first, and those are then ignored.
 */
export async function intervene(host: Host, request: InterventionRequest): Promise<Intervened> {
  const intervention = Intervention.parse(request.intervention);
  const result = await take(host, { ...request, intervention }, { isFromQueue: false });
  const isOver = intervention.type === "cancel" || result.position.state.isErased;
  return isOver ? { ...result, ...(await takeQueue(host, request.runId)) } : result;
}

/** Makes a step of each queued intervention, also of one that is refused. */
export async function takeQueue(host: Host, runId: string): Promise<{ position: Position }> {
  for (;;) {
    const [first] = await readQueue(host.store, [runId], 1);
    if (first === undefined) return { position: await positionOf(host, runId) };
    const { refusal: reason } = await take(host, first, { isFromQueue: true });
    if (reason === undefined) continue;
    const { type, by, ...given } = first.intervention;
    const text = "text" in given ? given.text : undefined;
    const intervention = { type: "ignored", signal: type, text, by, reason } as const;
    await take(host, { ...first, intervention }, { isFromQueue: true });
  }
}

/** Commits on whatever the head is by now. An effect that is under way then loses its own commit. */
async function take(
  host: Host,
  request: InterventionRequest,
  { isFromQueue }: { isFromQueue: boolean },
): Promise<Intervened> {
  const { store } = host;
  const { runId, requestId, intervention } = request;
  const mayWait = !isFromQueue && !isUrgent(intervention);
  for (;;) {
    const position = await positionOf(host, runId);
    const seq = await handledAt(store, runId, requestId);
    if (seq !== undefined) {
      if (isFromQueue) await removeFromQueue(store.database, runId, requestId);
      return { position, seq };
    }
    if (mayWait && (await enqueue(store, position, request))) return { position, isQueued: true };
    const draft = new Draft(store, position);
    let content: StepContent;
    try {
      content = await change({ host, position, draft }, intervention);
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      return { position, refusal: error.message };
    }
    if (!isFromQueue && !mayWait && intervention.type !== "cancel" && (await hasQueue(store, runId))) {
      await takeQueue(host, runId);
      continue;
    }
    const closed = mayWait ? undefined : await closeInterrupted(host, position);
    // That was the last compensation of a revert to the run's end, so nothing is left to cancel.
    if (closed?.state.ending && closed.state.undo.length === 0 && intervention.type === "cancel")
      return { position: closed, seq: closed.step.seq };
    if (closed) continue;
    // An attempt that was not fenced can reach outside until this step has locked the head.
    draft.inTransaction(async (queries) => {
      if ((await actionsUnderWay(queries, position)).length > 0) throw new WriteConflict();
      if (isFromQueue) await removeFromQueue(queries, runId, requestId);
    });
    const committed = await commit(host, { draft, run: position.run, requestId }, content);
    if (committed === undefined) continue;
    host.attempts.get(runId)?.abort();
    if (intervention.type === "revert" || draft.tree !== position.step.tree) host.workspaces.release(runId);
    return { position: committed, seq: committed.step.seq };
  }
}

/** An effect that has reached outside gets a step of its own before it is cut short. Returns the head, if there was one. */
async function closeInterrupted(host: Host, position: Position): Promise<Position | undefined> {
  const begun = await fenceIntent(host.store, position);
  if (begun === undefined) return undefined;
  const context = new StepContext(host, position, { signal: new AbortController().signal, asked: begun.asked });
  const effect = effectOf(host.effects, begun.kind);
  return commitAsUnknown(host, { context, effect, reached: begun.reached });
}

interface Target {
  host: StepHost;
  position: Position;
  draft: Draft;
}

async function change(target: Target, intervention: Intervention): Promise<StepContent> {
  if (intervention.type === "revert") return revert(target, intervention);
  if (intervention.type === "ignored") {
    const { type, reason, ...intent } = intervention;
    return { kind: type, intent, outcome: { reason } };
  }
  const { draft } = target;
  const { hold } = draft.state;
  const ofHold = () => ({ withdrawn: hold && !draft.state.hold ? { id: hold.id, summary: hold.summary } : undefined });
  if (intervention.type !== "cancel") requireUnended(draft.state);
  switch (intervention.type) {
    case "pause": {
      const { reason = "It was asked to pause.", by } = intervention;
      draft.emit({ type: "paused", reason });
      return { kind: "pause", intent: { reason, by }, outcome: {} };
    }
    case "resume": {
      const { limits, by } = intervention;
      draft.emit({ type: "resumed", limits });
      await requireBudget(target);
      return { kind: "resume", intent: { limits, by }, outcome: {} };
    }
    case "cancel": {
      const { host, position: head } = target;
      // Else a fork, a merge or a hand-off of the cancelled run would keep what nobody approved.
      if (hold?.reason === "diff") await dropChanges(target, hold, "the run was cancelled.");
      const notes = head.state.undo.length > 0 ? await endRevert(host.store, draft, { head }) : undefined;
      draft.emit({ type: "cancelled" });
      return { kind: "cancel", intent: { by: intervention.by }, outcome: { ...ofHold(), notes } };
    }
    case "steer":
      await draft.tell(intervention.text);
      return { kind: "steer", intent: { text: intervention.text, by: intervention.by }, outcome: ofHold() };
    case "grant":
      return grant(target, intervention);
    case "approve":
    case "deny":
      return decide(target, intervention);
    case "answer": {
      const { type, ...intent } = intervention;
      draft.emit({ type: "decided", holdId: intent.intent, isApproved: true, answer: intent.text });
      return { kind: type, intent, outcome: {} };
    }
    case "rules": {
      const { by, rules } = intervention;
      draft.emit({ type: "rules-set", rules: { [by]: rules } });
      return { kind: "rules", intent: { by, rules }, outcome: {} };
    }
  }
}

/** A grant that the worker would not honour is refused here, and the run goes on as it was. */
async function grant(
  { host, position, draft }: Target,
  { request, by }: { request: string; by?: string },
): Promise<StepContent> {
  const grants = await takeGrantRequest(host.store, draft, { runId: position.run.id, request });
  if (grants === undefined) throw new RefusedError("Only the run's owner can grant, with `drover grant`.");
  const resumed = draft.state.pause !== null && needsOf(draft.state.next) !== undefined;
  await addGrants(draft, grants);
  const problem =
    grantsProblem(host, position.run, { ...grants, write: [] }, { areNew: true }) ??
    grantsProblem(host, position.run, (await draft.task()).grants ?? {}, { areNew: false });
  if (problem !== undefined) throw new RefusedError(problem);
  return { kind: "grant", intent: { grants, by }, outcome: { resumed } };
}

async function requireBudget({ host, position, draft: { state } }: Target): Promise<void> {
  const budgets = budgetsOf(state);
  const spending = await readSpending(host.store.database, idsOf(budgets));
  const needsFunds = state.next.type === "model" && position.run.spec.script === undefined;
  const problem = outOfTime(budgets, spending) ?? (needsFunds ? outOfFunds(budgets, spending) : undefined);
  if (problem !== undefined) throw new RefusedError(problem);
}

async function decide(
  target: Target,
  answer: Extract<Intervention, { type: "approve" | "deny" }>,
): Promise<StepContent> {
  const { draft } = target;
  const { hold } = draft.state;
  const { type, ...intent } = answer;
  const [edited, reason] = answer.type === "approve" ? [answer.args, undefined] : [undefined, answer.reason];
  const args = edited === undefined ? undefined : await draft.batch.putJson(edited);
  draft.emit({ type: "decided", holdId: answer.intent, isApproved: type === "approve", reason, args });
  if (hold?.reason === "diff" && type === "deny") await dropChanges(target, hold, reason);
  return { kind: type, intent, outcome: {} };
}

async function dropChanges(
  { host: { store }, position, draft }: Target,
  hold: Hold,
  reason: string | undefined,
): Promise<void> {
  draft.tree = (await positionAt(store, position.run, hold.seq - 1)).step.tree;
  await draft.tell(
    `A supervisor dropped the changes that \`${hold.summary}\` made to files${reason ? `: ${reason}` : "."}`,
  );
}

async function revert(
  { host: { store }, position, draft }: Target,
  { to, by }: { to: number; by?: string },
): Promise<StepContent> {
  const target = await positionAt(store, position.run, to);
  const outcome = await moveTo(store, draft, target);
  await restoreGuards(draft, target.state);
  return { kind: "revert", intent: { to, by }, outcome };
}
