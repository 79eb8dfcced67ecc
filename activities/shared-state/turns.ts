import { type Json, withTextsParsed } from "../../core/json.ts";
import { type AssistantMessage, toolCalls } from "../../core/model/message.ts";
import { STATE_HEADING } from "../../core/run/compaction.ts";
import { intentOf } from "../../core/run/tool-call.ts";
import { fieldOf, mayRead, valueLine } from "../../core/shared-state.ts";
import type { StepContext } from "../step/context.ts";
import { StateSession } from "./session.ts";
import { stateSet, stateUpdate, stateWait } from "./tools.ts";

// What shared state adds before and after a model's turn.

/**
 * Changes are appended to the conversation, and nothing earlier is rewritten, so the prompt cache holds. `isForgotten`:
 * the conversation has been replaced, so every value is news.
 */
export async function notifyOfStateChanges(context: StepContext, { isForgotten = false } = {}): Promise<void> {
  const session = await StateSession.of(context);
  // The model now reads the results of its last turn.
  if (session?.shared.known) session.update({ known: undefined });
  const keys = session && (await context.draft.task()).state?.fields;
  if (!session || !keys?.length) return;
  const snapshot = await session.snapshot(keys);
  const lines = keys.flatMap((key) => {
    const field = fieldOf(snapshot.definition, key);
    if (field === undefined || !mayRead(field, session.membership.role)) return [];
    const current = session.peek(snapshot, key);
    if (!isForgotten && current.version === session.shared.seen[key]) return [];
    session.reveal(snapshot, key, current);
    return valueLine(key, current);
  });
  if (lines.length > 0) context.draft.notify([STATE_HEADING, ...lines].join("\n"));
}

/** A value that the model means to write is in its turn already, so the sealing must start with that turn. */
export async function sealIfSensitive(context: StepContext, message: AssistantMessage): Promise<void> {
  const calls = toolCalls(message).filter(({ name }) =>
    [stateSet, stateUpdate, stateWait].some((each) => each.name === name),
  );
  const session = calls.length > 0 ? await StateSession.of(context) : undefined;
  if (session === undefined) return;
  const snapshot = await session.snapshot();
  for (const call of calls) {
    const { args, malformed } = intentOf(call);
    for (const { key, value } of [args, withTextsParsed(args)].flatMap(valuesIn))
      session.guardGiven(snapshot, key, value);
    if (malformed === undefined) continue;
    const named = Object.keys(snapshot.definition.fields).filter((key) => call.arguments.includes(key));
    for (const key of named) session.guardGiven(snapshot, key, call.arguments);
  }
}

/** Goes by shape alone, since a call with wrong arguments is stored too. */
function valuesIn(args: Json): { key: string; value: Json }[] {
  if (typeof args !== "object" || args === null) return [];
  const { key, value, equals } = args as Record<string, Json | undefined>;
  const given = value ?? equals;
  return typeof key === "string" && given !== undefined
    ? [{ key, value: given }]
    : Object.values(args).flatMap(valuesIn);
}
