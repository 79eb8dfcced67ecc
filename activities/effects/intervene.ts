import { DroverError, RefusedError } from "../../core/errors.ts";
import { budgetsOf, outOfFunds, outOfTime, raised } from "../../core/run/budget.ts";
import type { Hold } from "../../core/run/hold.ts";
import { blockedBy, needsOf, waived } from "../../core/run/machine.ts";
import type { StepContent } from "../../core/run/step.ts";
import { withLimits } from "../../core/task/limits.ts";
import { headOf } from "../../core/temporal/head.ts";
import { Intervention, type InterventionResult } from "../../core/temporal/protocol.ts";
import { addGrants, takeGrantRequest } from "../../store/moves/grants.ts";
import { guardLanding, moveTo } from "../../store/moves/travel.ts";
import { Draft, Overtaken } from "../../store/trace/draft.ts";
import { actionsUnderWay, fenceIntent } from "../../store/trace/intents.ts";
import { idsOf, readSpending } from "../../store/trace/spending.ts";
import { handledAt, type Position, positionAt } from "../../store/trace/steps.ts";
import type { Runtime } from "../runtime.ts";
import { Attempt } from "../step/context.ts";
import { arrive, commit, positionOf } from "../step/heads.ts";
import { closeAsUnknown } from "../step/perform.ts";
import { grantsProblem } from "../step/preflight.ts";
import { effectOf } from "./index.ts";

export interface InterventionRequest {
  runId: string;
  /** The same on every retry. */
  requestId: string;
  intervention: Intervention;
}

/** Commits the intervention on whatever the head is by now. An effect that is under way then loses its own commit. */
export async function intervene(runtime: Runtime, request: InterventionRequest): Promise<InterventionResult> {
  const { store } = runtime;
  const { runId, requestId } = request;
  const intervention = Intervention.parse(request.intervention);
  for (;;) {
    const position = await positionOf(runtime, runId);
    const seq = await handledAt(store, runId, requestId);
    if (seq !== undefined) return { head: arrive(runtime, position), seq };
    const draft = new Draft(store, position);
    let content: StepContent;
    try {
      content = await change({ runtime, position, draft }, intervention);
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      return { head: headOf(position), refusal: error.message };
    }
    if (await closeInterrupted(runtime, position)) continue;
    // An attempt that began after the fence can reach outside until this step has locked the head.
    draft.alongside(async (queries) => {
      if ((await actionsUnderWay(queries, position)).length > 0) throw new Overtaken();
    });
    const committed = await commit(runtime, { draft, run: position.run, requestId }, content);
    if (committed === undefined) continue;
    runtime.attempts.get(runId)?.abort();
    if (intervention.type === "revert" || draft.tree !== position.step.tree) runtime.workspaces.release(runId);
    return { head: arrive(runtime, committed), seq: committed.step.seq };
  }
}

/** An effect that has reached outside gets a step of its own before it is cut short. Returns whether there was one. */
async function closeInterrupted(runtime: Runtime, position: Position): Promise<boolean> {
  const begun = await fenceIntent(runtime.store, position);
  if (begun === undefined) return false;
  const attempt = new Attempt(runtime, position, { signal: new AbortController().signal, asked: begun.asked });
  return (await closeAsUnknown(attempt, effectOf(begun.kind), begun.reached)) !== undefined;
}

interface Target {
  runtime: Runtime;
  position: Position;
  draft: Draft;
}

async function change(target: Target, intervention: Intervention): Promise<StepContent> {
  if (intervention.type === "revert") return revert(target, intervention);
  const { draft } = target;
  const { state } = draft;
  if (state.ending) throw new RefusedError(`The run has already ended: it is ${state.ending.status}.`);
  switch (intervention.type) {
    case "pause":
      if (state.pause !== null) throw new RefusedError("The run is paused already.");
      state.pause = intervention.reason ?? "It was asked to pause.";
      return { kind: "pause", intent: { reason: state.pause, by: intervention.by }, outcome: {} };
    case "resume": {
      if (state.pause === null && intervention.limits === undefined) throw new RefusedError("The run is not paused.");
      Object.assign(state, { pause: null, pauseAtTurn: null, limits: withLimits(state.limits, intervention.limits) });
      state.next = waived(state.next);
      state.outerBudgets = state.outerBudgets.map((budget) => raised(budget, intervention.limits));
      const blocked = blockedBy(state) ?? (await overBudget(target));
      if (blocked !== undefined) throw new RefusedError(blocked);
      return { kind: "resume", intent: { limits: intervention.limits, by: intervention.by }, outcome: {} };
    }
    case "cancel":
      // Else a fork, a merge or a hand-off of the cancelled run would keep what nobody approved.
      if (state.hold?.reason === "diff") await dropChanges(target, state.hold, "the run was cancelled.");
      Object.assign(state, {
        pause: null,
        hold: null,
        ending: { status: "cancelled", summary: "The run was cancelled." },
      });
      return { kind: "cancel", intent: { by: intervention.by }, outcome: {} };
    case "steer":
      await draft.tell(intervention.text);
      return { kind: "steer", intent: { text: intervention.text, by: intervention.by }, outcome: {} };
    case "grant":
      return grant(target, intervention);
    case "approve":
    case "deny":
      return decide(target, intervention);
    case "rules": {
      const { by, rules } = intervention;
      state.rules = Object.fromEntries(
        Object.entries({ ...state.rules, [by]: rules }).filter(([, each]) => each.length > 0),
      );
      return { kind: "rules", intent: { by, rules }, outcome: {} };
    }
    case "ignored":
      return { kind: "ignored", intent: { signal: intervention.signal }, outcome: { reason: intervention.reason } };
  }
}

/** A grant that the worker would not honour is refused here, and the run goes on as it was. */
async function grant(
  { runtime, position, draft }: Target,
  { request, by }: { request: string; by?: string },
): Promise<StepContent> {
  const grants = await takeGrantRequest(runtime.store, draft, { runId: position.run.id, request });
  if (grants === undefined) throw new RefusedError("Only the run's owner can grant, with `drover grant`.");
  const resumed = draft.state.pause !== null && needsOf(draft.state.next) !== undefined;
  await addGrants(draft, grants);
  const problem =
    grantsProblem(runtime, position.run, { ...grants, write: [] }, { areNew: true }) ??
    grantsProblem(runtime, position.run, (await draft.task()).grants ?? {}, { areNew: false });
  if (problem !== undefined) throw new RefusedError(problem);
  if (resumed) draft.state.pause = null;
  return { kind: "grant", intent: { grants, by }, outcome: { resumed } };
}

async function overBudget({ runtime: { store }, position, draft: { state } }: Target): Promise<string | undefined> {
  const budgets = budgetsOf(state);
  const spending = await readSpending(store.database, idsOf(budgets));
  const needsFunds = state.next.type === "model" && position.run.spec.script === undefined;
  return outOfTime(budgets, spending) ?? (needsFunds ? outOfFunds(budgets, spending) : undefined);
}

async function decide(target: Target, answer: Extract<Intervention, { intent: string }>): Promise<StepContent> {
  const { draft } = target;
  const { state } = draft;
  const { hold } = state;
  if (hold?.id !== answer.intent) {
    throw new RefusedError(
      `Intent ${answer.intent} is not held: ${hold ? `the one that waits now is ${hold.id}` : "nothing is"}.`,
    );
  }
  const { type, ...intent } = answer;
  const [args, reason] = answer.type === "approve" ? [answer.args, undefined] : [undefined, answer.reason];
  state.hold = null;
  if (hold.reason !== "diff") {
    const edited = args === undefined ? undefined : await draft.batch.putJson(args);
    state.decision = { intent: hold.intent, isApproved: type === "approve", reason, args: edited };
  } else if (args !== undefined) {
    throw new RefusedError("That step has already run, so its arguments cannot be changed. Approve it or deny it.");
  } else if (type === "deny") {
    await dropChanges(target, hold, reason);
  }
  return { kind: type, intent, outcome: {} };
}

async function dropChanges(
  { runtime: { store }, position, draft }: Target,
  hold: Hold,
  reason: string | undefined,
): Promise<void> {
  draft.tree = (await positionAt(store, position.run, hold.seq - 1)).step.tree;
  await draft.tell(
    `A supervisor dropped the changes that \`${hold.summary}\` made to files${reason ? `: ${reason}` : "."}`,
  );
}

async function revert(
  { runtime: { store }, position, draft }: Target,
  { to, by }: { to: number; by?: string },
): Promise<StepContent> {
  const target = await positionAt(store, position.run, to);
  const notes = await moveTo(store, draft, target);
  await guardLanding(draft, target.state);
  // A run that had ended does not start spending tokens again unasked.
  if (position.state.ending) draft.state.pause = `It was reverted to step ${to}.`;
  if (target.state.ending) draft.state.pause = null;
  return { kind: "revert", intent: { to, by }, outcome: { notes } };
}
