import { type Hash, Json } from "../../core/json.ts";
import { type AssistantMessage, toolCalls } from "../../core/model/message.ts";
import { allowsTool, ASK_OWNER } from "../../core/offered-tools.ts";
import { tryParse } from "../../core/parse.ts";
import { type Decision, holdRules, isHeldBy } from "../../core/run/hold.ts";
import { ASK_FOR_LESS, firstLineCut, MAX_UNCUT_LENGTH, readOnNote } from "../../core/run/long-results.ts";
import { afterAnswer, repeatedBy } from "../../core/run/repeats.ts";
import {
  describeIntent,
  intentAt,
  toolError,
  type ToolIntent,
  type ToolOutcome,
  wrongArguments,
} from "../../core/run/tool-call.ts";
import { fittedResult } from "../../core/run/window.ts";
import { tokensOf } from "../../core/task/limits.ts";
import type { Tier } from "../../core/task/program.ts";
import type { HoldRule } from "../../core/task/task.ts";
import { clip } from "../../core/text.ts";
import { filesDiffer } from "../../store/trace/comparison.ts";
import { refusalsOf } from "../obstacles/refusals.ts";
import type { StepContext } from "../step/context.ts";
import { Held, holdOf } from "../step/effect.ts";
import { storeImages } from "../step/images.ts";
import type { Tool, Until } from "../step/tool.ts";
import { answered, askOwner, unanswered } from "../tools/ask-owner.ts";
import { builtInTool, findTool, mended } from "./tools.ts";

const BEFORE_A_PLAN = {
  changes: "Changes to files are thrown away until you commit a plan. This changed",
  connections: "Until a plan is committed, the network is only for fetching from fetch-only hosts.",
};

/** A tool call, whether a model made it or a task's code. That of `finish` has a kind of its own, `verify`. */
export const callEffect = {
  describe: describeIntent,

  intent: intentToRun,

  async act(context: StepContext, intent: ToolIntent): Promise<ToolOutcome> {
    const { store, draft, position } = context;
    const decision = await decisionOn(context);
    if (decision?.answer !== undefined) return answer(context, answered(decision.answer));
    if (decision?.isApproved === false) {
      if (intent.tool === ASK_OWNER) return answer(context, unanswered(decision.reason));
      await recordAnswer(context, decision);
      const reason = decision.reason === undefined ? "." : `: ${decision.reason}`;
      return answer(context, { ...toolError(`Not run. A supervisor denied it${reason}`), fate: "denied" });
    }
    if (decision?.args !== undefined)
      context.notes.push(`A supervisor changed the arguments to ${JSON.stringify(intent.args)}`);
    const rules = holdRules(await draft.task(), draft.state);
    const found = await findTool(context, intent.tool);
    // A question does nothing, and goes to the owner in any case.
    if (decision === undefined && found !== askOwner)
      await holdIfNeeded(context, intent, { rules, tier: "run" in found ? found.tier : undefined });
    const outcome = await answer(context, "run" in found ? await call(context, found, intent) : found);
    if (decision && context.outside.reached.length > 0) await recordAnswer(context, decision);
    if (rules.includes("diff") && (await filesDiffer(store, position.step.tree, draft.tree)))
      draft.emit({ type: "held", hold: await holdOf(draft, position.run, { reason: "diff", intent }) });
    return outcome;
  },

  isWait: ({ tool }: ToolIntent) => builtInTool(tool)?.until !== undefined,

  unknown: (context: StepContext, reached: string): Promise<ToolOutcome> =>
    answer(context, {
      ...toolError(
        `The outcome is unknown. This was cut short after it had reached outside (${reached}), so it may or may not ` +
          "have taken effect there. Its changes to files were not kept. Find out what happened before you repeat it.",
      ),
      fate: "unknown",
    }),
};

/** What the call waits for. Undefined if its step can be taken now, if only to refuse it or, with `mayHold`, to hold it. */
export async function untilOf(context: StepContext, { mayHold }: { mayHold: boolean }): Promise<Until | undefined> {
  const { draft } = context;
  const [intent, decision] = await Promise.all([intentToRun(context), decisionOn(context)]);
  if (decision ? !decision.isApproved : mayHold && isHeldBy(holdRules(await draft.task(), draft.state), intent))
    return undefined;
  const found = await findTool(context, intent.tool);
  if (!("run" in found)) return undefined;
  const args = found.input.safeParse(intent.args);
  return args.success ? found.until?.(context, args.data) : undefined;
}

/** Whether a command acts outside shows only when it connects, so it may be stopped there instead. */
async function holdIfNeeded(
  { draft, outside }: StepContext,
  intent: ToolIntent,
  { rules, tier = "reversible" }: { rules: HoldRule[]; tier: Tier | undefined },
): Promise<void> {
  const made = await draft.madeCalls();
  const hash = made.length > 0 ? await draft.batch.hashOfJson(intent) : undefined;
  const repeated = hash === undefined ? undefined : repeatedBy(made, { tool: intent.tool, intent: hash });
  // First, since a supervisor may lift a rule and only the owner may allow this.
  if (repeated && (tier !== "reversible" || repeated.intent === hash)) throw new Held("repeat", intent);
  if (isHeldBy(rules, intent)) throw new Held("rule", intent);
  outside.holdsFor = repeated ? "repeat" : rules.includes("irreversible") ? "irreversible" : undefined;
  if (tier === "irreversible" && outside.holdsFor) throw new Held(outside.holdsFor, intent);
}

/** So that the owner is asked once for each call that a move has crossed. */
async function recordAnswer(context: StepContext, { intent, isApproved }: Decision): Promise<void> {
  const { draft } = context;
  const made = await draft.madeCalls();
  if (made.length === 0) return;
  const { tool } = await intentAsMade(context);
  await draft.recordMadeCalls(afterAnswer(made, { tool, intent }, isApproved));
}

async function intentToRun(context: StepContext): Promise<ToolIntent> {
  const made = await intentAsMade(context);
  const edited = (await decisionOn(context))?.args;
  return edited === undefined ? made : { tool: made.tool, args: await context.store.blobs.readJson(edited, Json) };
}

/** Does what the tool's declaration says. Whatever is wrong with a call goes back to its maker as the result. */
async function call(context: StepContext, tool: Tool, intent: ToolIntent): Promise<ToolOutcome> {
  const { draft, files } = context;
  const { args, malformed } = intent;
  if (malformed !== undefined)
    return toolError(`The arguments are not valid JSON (${malformed}). If they were cut off, send less in one call.`);
  const parsed = tryParse(tool.input, args);
  if (!parsed.ok) return wrongArguments(tool.name, parsed.problem);

  // Until it has committed a plan, an agent can only look. The owner's own code needs no plan.
  if (draft.state.next.type !== "code" && (await draft.ledger()).plan === null) {
    if (tool.needsPlan) {
      if (tool.changesFiles) await recordDiscardedWork(context);
      return toolError("Nothing was done. Call commit_plan before you change anything.");
    }
    files.readOnly = BEFORE_A_PLAN;
  }
  const outcome = await tool.run(context, parsed.value);
  // Storing what filled the disk would fill it again.
  if (tool.changesFiles && outcome.exceeded === "disk") files.dropChanges("It wrote too much.");
  else if (tool.changesFiles) await files.snapshot();
  if (files.hasDiscardedWork) await recordDiscardedWork(context);
  return outcome;
}

/** So that an agent which has overlooked this cannot finish as if there had been nothing to do. */
async function recordDiscardedWork({ draft }: StepContext): Promise<void> {
  draft.record({ ledger: await draft.batch.putJson({ ...(await draft.ledger()), hasDiscardedWork: true }) });
}

/** A decision counts only for the very intent that was held. */
export async function decisionOn(context: StepContext): Promise<Decision | undefined> {
  const { decision } = context.position.state;
  if (decision === null) return undefined;
  // 0.1.0 held a call with its slips. A denial of that must stand.
  const forms = [await intentAsMade(context), ...(decision.isApproved ? [] : [await intentAsWritten(context)])];
  const hashes = await Promise.all(forms.map((intent) => context.draft.batch.hashOfJson(intent)));
  return hashes.includes(decision.intent) ? decision : undefined;
}

async function callDue({ draft, position }: StepContext) {
  const { next } = position.state;
  if (!("turn" in next)) return undefined;
  return { ...next, message: await draft.turn(next.turn) };
}

async function intentAsMade(context: StepContext): Promise<ToolIntent> {
  return mended(context, await intentAsWritten(context));
}

async function intentAsWritten(context: StepContext): Promise<ToolIntent> {
  const due = await callDue(context);
  const intent = due ? intentAt(due.message, due.index) : context.asked;
  if (intent === undefined) throw new Error("No call is due.");
  return intent;
}

/** Gives the result to whoever made the call, and moves on. */
async function answer(context: StepContext, result: ToolOutcome): Promise<ToolOutcome> {
  const { draft } = context;
  const due = await callDue(context);
  const { outcome, uncut } = due ? await forModel(context, result, due) : { outcome: await completed(context, result) };
  const { text, isError, images, value, fate, exitCode } = outcome;
  draft.emit({ type: "call-answered", message: due?.message });
  if (due === undefined) {
    // To code, a command that exits with 1 has an answer like any other.
    const failure =
      isError && exitCode === undefined ? { message: text, reason: fate ?? ("failed" as const) } : undefined;
    const { stdout = "", stderr = "", timedOut = false } = outcome;
    const given =
      exitCode === undefined ? (value === undefined ? text : value) : { exitCode, stdout, stderr, timedOut };
    const tokens = tokensOf(draft.state.usage) - tokensOf(context.position.state.usage);
    const starts = context.starts.length > 0 ? context.starts : undefined;
    const overtakes = context.wait?.overtakes || undefined;
    if (!draft.state.ending)
      await draft.journal({ intent: JSON.stringify(context.asked), overtakes, value: given, failure, tokens, starts });
    return outcome;
  }
  const call = toolCalls(due.message)[due.index];
  await draft.append(
    call ? { role: "tool", callId: call.id, name: call.name, text, isError, images, uncut } : { role: "user", text },
  );
  if (draft.state.ending) await draft.dropCalls("the run had ended.");
  return outcome;
}

/** A model gets the result's images too, as much of its text as there is room for, and a way to the rest. */
async function forModel(
  context: StepContext,
  result: ToolOutcome,
  { index, message }: { index: number; message: AssistantMessage },
): Promise<{ outcome: ToolOutcome; uncut?: Hash }> {
  const { draft, files, secrets, position } = context;
  const images = result.pictures?.length ? await storeImages(context, result.pictures) : undefined;
  const outcome = await completed(context, { ...result, images });
  const room = { state: draft.state, choice: position.run.spec, index, count: toolCalls(message).length };
  const text = fittedResult(outcome.text, room);
  if (result.uncut === undefined && text === outcome.text) return { outcome };
  const noted = (note: string) => ({ ...outcome, text: `${text}\n${note}` });
  if (!allowsTool(await draft.task(), "read_file")) return { outcome: noted(ASK_FOR_LESS) };
  const whole = result.uncut === undefined ? outcome.text : await secrets.redact(await files.clean(result.uncut));
  const kept = clip(whole, MAX_UNCUT_LENGTH);
  const uncut = await draft.batch.putJson(kept);
  return { outcome: noted(readOnNote(uncut, firstLineCut(kept, text))), uncut };
}

/** Every result leaves a step through here: with what the runtime saw of the effect, and with no secret. */
export async function completed(context: StepContext, given: ToolOutcome): Promise<ToolOutcome> {
  const { uncut: _, pictures: __, ...result } = given;
  const { connections } = context.outside;
  const text = await context.files.clean(result.text);
  const observed = {
    ...(await refusalsOf(context, { ...result, text })),
    connections: connections.length > 0 ? connections : undefined,
  };
  const late = context.worker.toolProcesses.takeNotes(context.position.run.id);
  const notes = [...(observed.refusals ?? []), ...context.notes, ...late].map((note) => `[${note}]`);
  return context.secrets.redact({ ...result, ...observed, text: [text, ...notes].join("\n") });
}
