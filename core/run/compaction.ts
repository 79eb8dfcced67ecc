import type { Ledger } from "../gate/plan.ts";
import { recap, RECAP_LEGEND } from "../model/agent.ts";
import type { Message } from "../model/message.ts";
import { INSTRUCTIONS_SHARE, isInstruction } from "../task/instructions.ts";
import type { RunState } from "./state.ts";
import { CHARACTERS_PER_TOKEN, clipToTokens, estimate } from "./window.ts";

const KEPT_MESSAGES = 10;
const KEPT_MESSAGE_TOKENS = 2700;
const LONGEST_NOTES_TOKENS = 4000;

/** What the system prompt, the tools and the task leave of the window. Their estimate is high, hence the floor. */
function freeTokens(old: Message[], window: number): number {
  return Math.max(window - estimate(old.slice(0, 2)), window / 5);
}

/** How long the notes should be, and how long they can be, in tokens. */
export function notesLength(old: Message[], window: number): { wanted: number; most: number } {
  const most = freeTokens(old, window) / 3;
  return { wanted: Math.floor(Math.min(window / 10, most, LONGEST_NOTES_TOKENS)), most };
}

export const NOTES_REQUEST =
  "Your context is nearly full, and this conversation is about to be replaced by your own notes. Write them now, as " +
  "plain text and with no tool call. Give what you have learned (files, causes, commands that work), what you have " +
  "changed, what you tried that failed, and what is left to do. The task, your plan and the last ten messages to you " +
  "are kept, so also give any earlier instruction that still holds.";

/** It asks for well under `maxTokens`, since models count badly. */
export function notesRequest(maxTokens: number): string {
  return `${NOTES_REQUEST} Use at most ${Math.ceil(maxTokens / 30) * 10} words.`;
}

/** A conversation that is too long to send, as one message of about `maxTokens`. It loses its oldest turns first. */
export function retold(old: Message[], request: string, maxTokens: number): Message[] {
  const said = estimate(old.filter(({ role }) => role === "user"));
  const turnsTokens = Math.max(maxTokens - said, maxTokens / 2);
  const text = clipToTokens(recap(old, turnsTokens * CHARACTERS_PER_TOKEN), maxTokens);
  return [
    {
      role: "system",
      text: `You are at work on a task, and this is the conversation so far. ${RECAP_LEGEND}`,
      tools: [],
    },
    { role: "user", text: `${text}\n\n${request}` },
  ];
}

/** In place of notes: the earlier ones, and the turns since. */
export function lastTurns(old: Message[], maxTokens: number): string {
  const kept = old.flatMap((message): Message[] => {
    if (message.role !== "user") return [message];
    return message.text.startsWith(NOTES_HEADING)
      ? [{ ...message, text: message.text.slice(NOTES_HEADING.length) }]
      : [];
  });
  const text = clipToTokens(recap(kept, (maxTokens / 2) * CHARACTERS_PER_TOKEN), maxTokens);
  return `You wrote none, so here is what you did last. ${RECAP_LEGEND}\n\n${text}`;
}

/** Whether a compaction would make these shorter. If they are the result of one, only a smaller window can. */
export function canShrink(messages: Message[], window: { before: number; now: number }): boolean {
  const later = messages.slice(2);
  return (
    later.some(({ role }) => role === "assistant") || (window.now < window.before && estimate(later) > window.now / 4)
  );
}

interface Records {
  prompt: string;
  notes: string;
  ledger: Ledger;
  services: RunState["services"];
  /** In tokens. */
  window: number;
}

/** The new transcript. All but the notes comes from the runtime's records, so nothing of the owner's depends on a model. */
export function compacted(old: Message[], { prompt, notes, ledger, services, window }: Records): Message[] {
  const [system, ...rest] = old;
  const [task, ...later] = rest
    .filter((message) => !isInstruction(message))
    .filter((message) => message.role === "user")
    .filter(({ text }) => !text.startsWith(NOTES_HEADING) && !text.startsWith(STATE_HEADING));
  // A follow-up or a fork may have given the run another task than its first.
  const current = later.findLast(({ text }) => text.includes(prompt.trim()));
  const recent = later.slice(-KEPT_MESSAGES);
  const share = Math.min(shareOf(freeTokens(old, window) / 5, recent), KEPT_MESSAGE_TOKENS);
  const kept = later.flatMap((message) => {
    if (message === current) return message;
    return recent.includes(message) ? { ...message, text: clipToTokens(message.text, share) } : [];
  });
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
    ...latestWithin(INSTRUCTIONS_SHARE * window, rest.filter(isInstruction)),
    { role: "user", text: state.filter(Boolean).join("\n\n") },
  ];
}

/** Each is kept whole or not at all, since one that is dropped is given again when its folder is next reached. */
function latestWithin(room: number, messages: Message[]): Message[] {
  return messages.filter((_, index) => estimate(messages.slice(index)) <= room);
}

/** The most that each message may keep if all are to fit in `room`. Short ones leave their share to the long ones. */
function shareOf(room: number, messages: Message[]): number {
  const sizes = messages.map((message) => estimate([message])).sort((a, b) => a - b);
  for (const [index, size] of sizes.entries()) {
    const share = room / (sizes.length - index);
    if (size > share) return share;
    room -= size;
  }
  return Infinity;
}

/** Such news is given afresh after a compaction, and must not crowd out what the owner has said. */
export const STATE_HEADING = "The shared state now has:";
const NOTES_HEADING = "Your earlier turns were replaced by these notes of yours.";
