import { Json } from "../../core/json.ts";
import { toolCalls } from "../../core/model/message.ts";
import { holdRules, isHeldBy } from "../../core/run/hold.ts";
import { callFrom, intentAt } from "../../core/run/machine.ts";
import {
  describeIntent,
  TOOL_ARGUMENTS,
  toolError,
  type ToolIntent,
  type ToolOutcome,
} from "../../core/run/tool-call.ts";
import { tokensOf } from "../../core/task/limits.ts";
import type { HoldRule } from "../../core/task/task.ts";
import { filesDiffer } from "../gate/changes.ts";
import { verify } from "../gate/verify.ts";
import { refusalsOf } from "../obstacles/refusals.ts";
import type { Attempt } from "../step/context.ts";
import { type Effect, Held } from "../step/effect.ts";
import { decisionFor, holdOf } from "../step/holds.ts";
import { withArguments } from "../step/tool.ts";
import { runTool, tierOf } from "./tools.ts";

/** A tool call, whether a model made it or a task's code. */
function callEffect<Kind extends "tool" | "verify">(
  kind: Kind,
  run: (attempt: Attempt, intent: ToolIntent) => Promise<ToolOutcome>,
) {
  return {
    kind,
    describe: describeIntent,

    async intent(attempt: Attempt): Promise<ToolIntent> {
      const intent = await intentAsMade(attempt);
      const edited = (await decisionFor(attempt, intent))?.args;
      return edited === undefined
        ? intent
        : { tool: intent.tool, args: await attempt.runtime.store.blobs.readJson(edited, Json) };
    },

    async act(attempt: Attempt, intent: ToolIntent): Promise<ToolOutcome> {
      const decision = await decisionFor(attempt, await intentAsMade(attempt));
      if (decision?.isApproved === false) {
        const reason = decision.reason === undefined ? "." : `: ${decision.reason}`;
        return answer(attempt, { ...toolError(`Not run. A supervisor denied it${reason}`), fate: "denied" });
      }
      if (decision?.args !== undefined)
        attempt.notes.push(`A supervisor changed the arguments to ${JSON.stringify(intent.args)}`);
      const rules = holdRules(await attempt.draft.task(), attempt.draft.state);
      if (decision === undefined) await requireNoHold(attempt, intent, rules);
      const outcome = await answer(attempt, await run(attempt, intent));
      if (rules.includes("diff")) await holdForReview(attempt, intent);
      return outcome;
    },

    unknown: (attempt: Attempt, reached: string): Promise<ToolOutcome> =>
      answer(attempt, {
        ...toolError(
          `The outcome is unknown. This was cut short after it had reached outside (${reached}), so it may or may not ` +
            "have taken effect there. Its changes to files were not kept. Find out what happened before you repeat it.",
        ),
        fate: "unknown",
      }),
  };
}

export const toolEffect: Effect<"tool"> = callEffect("tool", runTool);
export const verifyEffect: Effect<"verify"> = callEffect("verify", (attempt, intent) =>
  withArguments(TOOL_ARGUMENTS.finish, intent, (claim) => verify(attempt, claim)),
);

async function requireNoHold(attempt: Attempt, intent: ToolIntent, rules: HoldRule[]): Promise<void> {
  if (isHeldBy(rules, intent)) throw new Held("rule", intent);
  if (!rules.includes("irreversible")) return;
  if ((await tierOf(attempt, intent)) === "irreversible") throw new Held("irreversible", intent);
  attempt.holdIrreversible();
}

async function holdForReview({ draft, runtime, position }: Attempt, intent: ToolIntent): Promise<void> {
  if (!(await filesDiffer(runtime.store, position.step.tree, draft.tree))) return;
  draft.state.hold = await holdOf(draft, position.run, { reason: "diff", intent });
}

async function callDue({ draft, position }: Attempt) {
  const { next } = position.state;
  if (!("turn" in next)) return undefined;
  return { ...next, message: await draft.turn(next.turn) };
}

async function intentAsMade(attempt: Attempt): Promise<ToolIntent> {
  const due = await callDue(attempt);
  const intent = due ? intentAt(due.message, due.index) : attempt.asked;
  if (intent === undefined) throw new Error("No call is due.");
  return intent;
}

/** Gives the result to whoever made the call, and moves on. */
async function answer<Outcome extends ToolOutcome>(attempt: Attempt, result: Outcome): Promise<Outcome> {
  const { draft } = attempt;
  const outcome = await completed(attempt, result);
  const { text, isError, value, fate, exitCode } = outcome;
  draft.state.decision = null;
  const due = await callDue(attempt);
  if (due === undefined) {
    // To code, a command that exits with 1 has an answer like any other.
    const failure =
      isError && exitCode === undefined ? { message: text, reason: fate ?? ("failed" as const) } : undefined;
    const { stdout = "", stderr = "", timedOut = false } = outcome;
    const given =
      exitCode === undefined ? (value === undefined ? text : value) : { exitCode, stdout, stderr, timedOut };
    const tokens = tokensOf(draft.state.usage) - tokensOf(attempt.position.state.usage);
    const starts = attempt.starts.length > 0 ? attempt.starts : undefined;
    if (!draft.state.ending)
      await draft.journal({ intent: JSON.stringify(attempt.asked), value: given, failure, tokens, starts });
    return outcome;
  }
  const call = toolCalls(due.message)[due.index];
  await draft.append(call ? { role: "tool", callId: call.id, name: call.name, text, isError } : { role: "user", text });
  draft.state.next = callFrom(due.message, due.turn, due.index + 1);
  if (draft.state.ending) await draft.dropCalls("the run had ended.");
  return outcome;
}

/** Adds what the runtime saw of the effect to what the effect itself says. */
export async function completed<Outcome extends ToolOutcome>(attempt: Attempt, result: Outcome): Promise<Outcome> {
  const { connections } = attempt.outside;
  const text = await attempt.clean(result.text);
  const observed = {
    ...(await refusalsOf(attempt, { ...result, text })),
    connections: connections.length > 0 ? connections : undefined,
  };
  const notes = [...(observed.refusals ?? []), ...attempt.notes].map((note) => `[${note}]`);
  const redactor = await attempt.redactor();
  return redactor.json({ ...result, ...observed, text: [text, ...notes].join("\n") });
}
