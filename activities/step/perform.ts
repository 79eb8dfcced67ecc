import { ActiveClock } from "../../core/active-clock.ts";
import { type Due, due } from "../../core/run/machine.ts";
import { actionsIn, type OutsideAction, type OutsideEffect } from "../../core/run/outside.ts";
import { callDueIn } from "../../core/run/state.ts";
import type { EffectKind, StepContent } from "../../core/run/step.ts";
import { ToolIntent } from "../../core/run/tool-call.ts";
import type { EffectRequest } from "../../core/temporal/protocol.ts";
import { oneLine } from "../../core/text.ts";
import { recordIntent } from "../../store/trace/intents.ts";
import { charge } from "../../store/trace/spending.ts";
import type { Position } from "../../store/trace/steps.ts";
import { StepContext, type StepHost, type StepOptions } from "./context.ts";
import { type Effect, type Effects, Held, StepFailure } from "./effect.ts";
import { handleFailure, preflight, PRIVATE_FAILURE } from "./failure.ts";
import { commit, positionOf } from "./heads.ts";

export interface StepRequest extends EffectRequest, StepOptions {
  /** What the workflow believes to be due. */
  effect: Due["effect"];
}

/**
 * Takes one step: records the intent, acts from the parent's snapshot and commits, or leaves no trace. Returns the
 * run's head, which another step may have taken meanwhile.
 */
export async function perform(host: StepHost, effects: Effects, request: StepRequest): Promise<Position> {
  const position = await positionOf(host, request.runId, request.seq);
  const { run, step, state } = position;
  // Whoever can reach Temporal can ask for anything, so the store decides what comes next.
  const { status, effect, blocked } = due(state);
  const kind = due(state, { asked: request.asked, model: run.spec }).effect;
  const isDue = step.seq === request.seq && effect === request.effect && status === "running" && blocked === undefined;
  const committed =
    isDue && kind !== "code" && (await attempt(host, effectOf(effects, kind), { ...request, position }));
  return committed || positionOf(host, run.id);
}

type AnyEffect = Effect<EffectKind> & { kind: EffectKind };

export function effectOf<Kind extends EffectKind>(effects: Effects, kind: Kind): Effect<Kind> & { kind: Kind } {
  return { ...effects[kind], kind };
}

async function attempt(
  host: StepHost,
  effect: AnyEffect,
  { position, signal, ...options }: StepOptions & { position: Position },
): Promise<Position | undefined> {
  const { store, attempts } = host;
  const superseded = new AbortController();
  const context = new StepContext(host, position, { ...options, signal: AbortSignal.any([signal, superseded.signal]) });
  const { draft, outside } = context;
  const intent = await effect.intent(context);
  const isWait = effect.isWait?.(intent) ?? false;
  const begun = await recordIntent(store, position, { kind: effect.kind, intent, asked: options.asked });
  if (begun === undefined) return undefined;
  outside.attempt = begun.attempts;
  attempts.get(position.run.id)?.abort();
  attempts.set(position.run.id, superseded);

  let committed: Position | undefined;
  try {
    committed = await commitAsUnknown(host, { context, effect, reached: begun.reached });
    if (committed !== undefined) return committed;
    await preflight(host, context, { isWait, spending: begun.spending });
    using clock = new ActiveClock();
    const outcome = await effect.act(context, intent);
    context.signal.throwIfAborted();
    const steps = ["model", "compact", "tool", "verify"].includes(effect.kind) ? 1 : 0;
    context.spend({ steps, activeMs: isWait ? 0 : Math.round(clock.elapsedMs - context.waitedMs) });
    const isUnknown = ("fate" in outcome && outcome.fate === "unknown") || undefined;
    await draft.addOutside(await outsideEffects(context, effect.describe(intent), outside.reached, isUnknown));
    committed = await commit(host, { draft, run: position.run }, { kind: effect.kind, intent, outcome } as StepContent);
    return committed;
  } catch (cause) {
    signal.throwIfAborted();
    superseded.signal.throwIfAborted();
    const isFinal = cause instanceof StepFailure && cause.response === "fail" && !effect.unknown;
    // A step that has reached outside is not set aside: the next attempt closes it as unknown.
    if (actionsIn([...begun.reached, ...outside.reached]).length > 0 && !isFinal)
      throw draft.privacy.inTheOpen(cause, new Error(PRIVATE_FAILURE));
    const { heldAt, holdsFor = "irreversible" } = outside;
    const { failed } = effect;
    await handleFailure(host, context, {
      error: heldAt === undefined ? cause : new Held(holdsFor, ToolIntent.parse(intent), { target: heldAt }),
      failures: begun.failures + 1,
      outside: await outsideEffects(context, effect.describe(intent), outside.reached),
      conclude:
        failed &&
        (async (reason) => {
          const clean = new StepContext(host, position, { ...options, signal });
          const content = { kind: effect.kind, intent, outcome: await failed(clean, reason) } as StepContent;
          return commit(host, { draft: clean.draft, run: position.run }, content);
        }),
    });
    return undefined;
  } finally {
    context.files.close(committed);
    if (attempts.get(position.run.id) === superseded) attempts.delete(position.run.id);
    if (committed === undefined && draft.spent.tokens > 0) await charge(store, position, draft.spent);
  }
}

/**
 * An outside action is never repeated blindly. If an earlier attempt may have made one, this commits the step with
 * an unknown outcome, and returns the head. Otherwise it does nothing.
 */
export async function commitAsUnknown(
  host: StepHost,
  { context, effect, reached }: { context: StepContext; effect: AnyEffect; reached: OutsideAction[] },
): Promise<Position | undefined> {
  const actions = actionsIn(reached);
  if (actions.length === 0) return undefined;
  const { draft, position } = context;
  const intent = await effect.intent(context);
  const summary = effect.describe(intent);
  const targets = oneLine(actions.map(({ target }) => target ?? summary).join(", "), 300);
  await draft.addOutside(await outsideEffects(context, summary, actions, true));
  const reason = `${summary} was cut short after it had reached ${targets}, and may have taken effect there. Resuming runs it again.`;
  if (!effect.unknown) draft.emit({ type: "paused", reason });
  const content = effect.unknown
    ? ({ kind: effect.kind, intent, outcome: await effect.unknown(context, targets) } as StepContent)
    : ({ kind: "pause", intent: { reason }, outcome: {} } as const);
  return (await commit(host, { draft, run: position.run }, content)) ?? positionOf(host, position.run.id);
}

/** This step's entry in the run's list, if it needs one. */
async function outsideEffects(
  context: StepContext,
  what: string,
  reached: OutsideAction[],
  isUnknown?: true,
): Promise<OutsideEffect[]> {
  const { draft, position } = context;
  // A compensation is not itself something to undo.
  if (reached.length === 0 || position.state.undo.length > 0) return [];
  const targets = reached.flatMap(({ target }) => target ?? []).join(", ");
  const said = isUnknown ? `${what} (outcome unknown)` : what;
  const summary = oneLine(await context.files.clean(targets ? `${said} → ${targets}` : said), 300);
  const tier = reached.some((reach) => reach.tier === "irreversible") ? "irreversible" : "compensable";
  const call = callDueIn(position.state);
  return [{ runId: position.run.id, seq: draft.seq, call, summary, tier, isUndone: false, isUnknown }];
}
