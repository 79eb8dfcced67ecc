import type { Ledger } from "../gate/plan.ts";
import type { Message } from "../model/message.ts";
import { parseModel } from "../model/model.ts";
import { clip } from "../text.ts";
import type { ModelChoice } from "./run.ts";
import type { RunState } from "./state.ts";

/** An outside agent compacts its own conversation. */
const DEFAULT_WINDOW_TOKENS = { anthropic: 200_000, openai: 200_000, chat: 128_000, script: Infinity, agent: Infinity };
/** The rest is room for the summary, and for an estimate that was too low. */
const FULL_SHARE = 0.8;
/** On the safe side for code and logs. */
const CHARACTERS_PER_TOKEN = 3;
const KEPT_MESSAGES = 10;

/** A turn comes with the provider's own count. What is appended after it can only be estimated. */
export function contextWith(contextTokens: number | null, message: Message): number | null {
  return contextTokens !== null && "text" in message
    ? contextTokens + Math.ceil(message.text.length / CHARACTERS_PER_TOKEN)
    : contextTokens;
}

export function isWindowFull(contextTokens: number | null, { model, modelOptions }: ModelChoice): boolean {
  const window = modelOptions.contextTokens ?? DEFAULT_WINDOW_TOKENS[parseModel(model).provider];
  return contextTokens !== null && contextTokens > FULL_SHARE * window;
}

export const SUMMARY_REQUEST =
  "Your context is nearly full, and this conversation is about to be replaced by your own notes. Write them now, as " +
  "plain text and with no tool call. Give what you have learned (files, causes, commands that work), what you have " +
  "changed, what you tried that failed, and what is left to do. The task, your plan and the last ten messages to you " +
  "are kept, so also give any earlier instruction that still holds.";

/** The new transcript. All but the notes comes from the runtime's records, so nothing of the owner's depends on a model. */
export function compacted(
  old: Message[],
  {
    prompt,
    notes,
    ledger,
    services,
  }: { prompt: string; notes: string; ledger: Ledger; services: RunState["services"] },
): Message[] {
  const [system, ...rest] = old;
  const [task, ...later] = rest
    .filter((message) => message.role === "user")
    .filter(({ text }) => !text.startsWith(NOTES_HEADING) && !text.startsWith(STATE_HEADING));
  // A follow-up or a fork may have given the run another task than its first.
  const current = later.findLast(({ text }) => text.includes(prompt.trim()));
  const recent = later.slice(-KEPT_MESSAGES);
  const kept = later.flatMap((message) =>
    message === current ? message : recent.includes(message) ? { ...message, text: clip(message.text, 8000) } : [],
  );
  const steps = ledger.plan?.steps.map(
    ({ id, goal, check }) =>
      `- ${id}${ledger.proved.includes(id) ? " (proved earlier)" : ""}: ${goal}\n  ${JSON.stringify(check)}`,
  );
  const state = [
    `${NOTES_HEADING} Your files are as you left them.`,
    notes,
    steps ? `Your committed plan:\n${steps.join("\n")}` : "You have not committed a plan.",
    services.length > 0 && `Your services: ${services.map(({ name }) => name).join(", ")}.`,
    "Go on with the task.",
  ];
  return [
    ...[system, task].filter((message) => message !== undefined),
    ...kept,
    { role: "user", text: state.filter(Boolean).join("\n\n") },
  ];
}

/** Such news is given afresh after a compaction, and must not crowd out what the owner has said. */
export const STATE_HEADING = "The shared state now has:";
const NOTES_HEADING = "Your earlier turns were replaced by these notes of yours.";
