import { ActiveClock } from "../../core/active-clock.ts";
import { durationMs } from "../../core/duration.ts";
import { blockedBy, callDueIn } from "../../core/run/machine.ts";
import { CODE_ARGUMENTS } from "../../core/run/other-runs.ts";
import { actionsIn, type OutsideEffect, type Reach } from "../../core/run/outside.ts";
import { SEALED_FAILURE } from "../../core/run/privacy.ts";
import { statusOf } from "../../core/run/state.ts";
import type { ContentOf, EffectKind, StepContent } from "../../core/run/step.ts";
import { ToolIntent } from "../../core/run/tool-call.ts";
import { WAITING_TOOLS } from "../../core/task/program.ts";
import { effectDue } from "../../core/temporal/head.ts";
import type { EffectRequest } from "../../core/temporal/protocol.ts";
import { oneLine } from "../../core/text.ts";
import { recordIntent } from "../../store/trace/intents.ts";
import { charge } from "../../store/trace/spending.ts";
import type { Position } from "../../store/trace/steps.ts";
import type { Runtime } from "../runtime.ts";
import { Attempt, type AttemptOptions } from "./context.ts";
import { type Effect, Held, Setback } from "./effect.ts";
import { respond } from "./failure.ts";
import { commit, positionOf } from "./heads.ts";
import { requireFitToRun } from "./preflight.ts";

/** Code that sleeps so briefly is likely waiting for one of its services, which must stay up. */
const LONGEST_NAP_MS = 60_000;

/**
 * Takes one step: records the intent, acts from the parent's snapshot and commits, or leaves no trace. Returns the
 * run's head, which another step may have taken meanwhile.
 */
export async function perform<Kind extends EffectKind>(
  runtime: Runtime,
  effect: Effect<Kind>,
  request: EffectRequest & AttemptOptions,
): Promise<Position> {
  const position = await positionOf(runtime, request.runId, request.seq);
  const { run } = position;
  if (!isDue(position, effect.kind, request)) return positionOf(runtime, run.id);

  const superseded = new AbortController();
  const attempt = new Attempt(runtime, position, {
    ...request,
    signal: AbortSignal.any([request.signal, superseded.signal]),
  });
  const intent = await effect.intent(attempt);
  const begun = await recordIntent(runtime.store, position, {
    kind: effect.kind,
    intent,
    asked: request.asked,
    isIdle: isIdle(intent),
  });
  if (begun === undefined) return positionOf(runtime, run.id);
  attempt.number = begun.attempts;
  runtime.attempts.get(run.id)?.abort();
  runtime.attempts.set(run.id, superseded);

  let committed: Position | undefined;
  try {
    committed = await closeAsUnknown(attempt, effect, begun.reached);
    if (committed === undefined) {
      await requireFitToRun(attempt, { isWait: isWait(intent), spending: begun.spending });
      committed = await act(attempt, effect, intent);
    }
  } catch (cause) {
    request.signal.throwIfAborted();
    superseded.signal.throwIfAborted();
    const { reached } = attempt.outside;
    // The attempt may have been the first to meet a sensitive value, and its error may quote that.
    const { seal } = attempt.draft.state;
    const isFinal = cause instanceof Setback && cause.response === "fail" && !effect.unknown;
    // A step that has reached outside is not set aside: the next attempt closes it as unknown.
    if (actionsIn([...begun.reached, ...reached]).length > 0 && !isFinal)
      throw seal ? new Error(SEALED_FAILURE) : cause;
    const outside = await outsideEffects(attempt, effect.describe(intent), reached);
    const error =
      attempt.heldAt === undefined ? cause : new Held("irreversible", ToolIntent.parse(intent), attempt.heldAt);
    const from = { ...position, state: { ...position.state, seal } };
    await respond(runtime, from, { error, attempt: begun.attempts, failures: begun.failures + 1, outside });
  } finally {
    attempt.finish(committed);
    if (runtime.attempts.get(run.id) === superseded) runtime.attempts.delete(run.id);
    if (committed === undefined && attempt.spent.tokens > 0) await charge(runtime.store, position, attempt.spent);
  }
  return committed ?? positionOf(runtime, run.id);
}

/** Whoever can reach Temporal can ask for anything, so the store decides what comes next. */
function isDue({ step, state }: Position, kind: EffectKind, { seq, asked }: EffectRequest & AttemptOptions): boolean {
  const { type } = effectDue(state);
  const due = type === "code" && asked ? (asked.tool === "finish" ? "verify" : "tool") : type;
  return (
    step.seq === seq &&
    due === (kind === "compact" ? "model" : kind) &&
    statusOf(state) === "running" &&
    blockedBy(state) === undefined
  );
}

function isWait(intent: ContentOf<EffectKind>["intent"]): boolean {
  return "tool" in intent && WAITING_TOOLS.has(intent.tool);
}

function isIdle(intent: ContentOf<EffectKind>["intent"]): boolean {
  if (!("tool" in intent) || intent.tool !== "sleep") return isWait(intent);
  return durationMs(CODE_ARGUMENTS.sleep.safeParse(intent.args).data?.duration ?? 0) > LONGEST_NAP_MS;
}

async function act<Kind extends EffectKind>(attempt: Attempt, effect: Effect<Kind>, intent: ContentOf<Kind>["intent"]) {
  const { draft } = attempt;
  using clock = new ActiveClock();
  const outcome = await effect.act(attempt, intent);
  attempt.signal.throwIfAborted();
  const steps = ["model", "compact", "tool", "verify"].includes(effect.kind) ? 1 : 0;
  attempt.spend({ steps, activeMs: isWait(intent) ? 0 : Math.round(clock.elapsedMs - attempt.waitedMs) });
  draft.spent = attempt.spent;
  await draft.addOutside(await outsideEffects(attempt, effect.describe(intent), attempt.outside.reached));
  return commit(attempt.runtime, { draft, run: attempt.position.run }, {
    kind: effect.kind,
    intent,
    outcome,
  } as StepContent);
}

/**
 * An outside action is never repeated blindly. If an earlier attempt may have made one, this commits the step with
 * an unknown outcome, and returns the head. Otherwise it does nothing.
 */
export async function closeAsUnknown<Kind extends EffectKind>(
  attempt: Attempt,
  effect: Effect<Kind>,
  reached: Reach[],
): Promise<Position | undefined> {
  const actions = actionsIn(reached);
  if (actions.length === 0) return undefined;
  const { runtime, draft, position } = attempt;
  const intent = await effect.intent(attempt);
  const summary = effect.describe(intent);
  const targets = oneLine(actions.map(({ target }) => target ?? summary).join(", "), 300);
  // What may not have happened cannot be compensated either.
  const lasting = actions.map(({ target }) => ({ target, tier: "irreversible" as const }));
  await draft.addOutside(await outsideEffects(attempt, `${summary} (outcome unknown)`, lasting));
  const reason = `${summary} was cut short after it had reached ${targets}, and may have taken effect there. Resuming runs it again.`;
  if (!effect.unknown) draft.state.pause = reason;
  const content = effect.unknown
    ? ({ kind: effect.kind, intent, outcome: await effect.unknown(attempt, targets) } as StepContent)
    : ({ kind: "pause", intent: { reason }, outcome: {} } as const);
  return (await commit(runtime, { draft, run: position.run }, content)) ?? positionOf(runtime, position.run.id);
}

/** This step's entry in the run's list, if it needs one. */
async function outsideEffects(attempt: Attempt, what: string, reached: Reach[]): Promise<OutsideEffect[]> {
  const { draft, position } = attempt;
  // A compensation is not itself something to undo.
  if (reached.length === 0 || position.state.undo.length > 0) return [];
  const targets = reached.flatMap(({ target }) => target ?? []).join(", ");
  const summary = oneLine(await attempt.clean(targets ? `${what} → ${targets}` : what), 300);
  const tier = reached.some((reach) => reach.tier === "irreversible") ? "irreversible" : "compensable";
  return [{ runId: position.run.id, seq: draft.seq, call: callDueIn(position.state), summary, tier, isUndone: false }];
}
