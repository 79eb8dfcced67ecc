import type { Message } from "../../core/model/message.ts";

const MAX_BREAKPOINTS = 4;

/**
 * The indexes of the messages that end in one of Anthropic's cache breakpoints. The service writes an entry only at
 * a breakpoint, and looks for one no more than 20 blocks back from each.
 */
export function cacheBreakpoints(messages: Message[]): number[] {
  const last = messages.length - 1;
  const byPriority = [
    // Writes the entry that the next turn reads, and so does a fork from this step.
    last,
    // The end of the previous request, however many blocks have come since.
    messages.findLastIndex((message) => message.role === "assistant") - 1,
    // Sibling forks share everything but their steering message.
    messages[last]?.role === "user" ? last - 1 : -1,
    // The system message and the task. Each turn renews these, so they serve a fork whose own entry has expired.
    0,
    1,
  ];
  return [...new Set(byPriority)].filter((index) => index >= 0 && index <= last).slice(0, MAX_BREAKPOINTS);
}
