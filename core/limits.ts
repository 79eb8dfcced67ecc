import { z } from "zod";
import { Duration, durationMs, formatDuration } from "./duration.ts";
import { TokenUsage } from "./message.ts";
import { fields } from "./parse.ts";
import { Size } from "./size.ts";

const Count = z.int({ error: "expected a whole number" }).positive("must be 1 or more");

/** Limits as a task or `resume` gives them: each is optional. The last four hold for each command. */
export const LimitChanges = fields({
  steps: Count.optional(),
  tokens: Count.optional(),
  duration: Duration.optional(),
  attempts: Count.optional(),
  /** How long an intent waits for approval before it counts as denied. */
  hold: Duration.optional(),
  processes: Count.optional(),
  memory: Size.optional(),
  disk: Size.optional(),
  output: Size.optional(),
});
export type LimitChanges = z.infer<typeof LimitChanges>;

export const Limits = LimitChanges.required({ steps: true, duration: true, attempts: true });
export type Limits = z.infer<typeof Limits>;

export const DEFAULT_LIMITS: Limits = { steps: 2000, duration: "12h", attempts: 3 };

export function withLimits(limits: Limits, changes: LimitChanges = {}): Limits {
  return { ...limits, ...Object.fromEntries(Object.entries(changes).filter(([, value]) => value !== undefined)) };
}

export const Usage = TokenUsage.extend({
  /** Model turns, tool calls and verifications. */
  steps: z.number(),
  turns: z.number(),
  /** Time spent in effects. Pauses, outages and a sleeping machine do not count. */
  activeMs: z.number(),
});
export type Usage = z.infer<typeof Usage>;

export const NO_USAGE: Usage = {
  inputTokens: 0,
  outputTokens: 0,
  cacheReadTokens: 0,
  cacheWriteTokens: 0,
  steps: 0,
  turns: 0,
  activeMs: 0,
};

export function addUsage(usage: Usage, more: Partial<Usage>): Usage {
  const sum = { ...usage };
  for (const key of Usage.keyof().options) sum[key] += more[key] ?? 0;
  return sum;
}

export function tokensOf({ inputTokens, outputTokens }: TokenUsage): number {
  return inputTokens + outputTokens;
}

/** Why the run may not take another step, with the cure, or undefined if it may. */
export function limitReached(usage: Usage, limits: Limits): string | undefined {
  const reason = (name: string, limit: string | number, raised: string | number) =>
    `The limit on ${name} (${limit}) is reached. Raise it, such as with --limit ${name}=${raised}.`;
  const tokens = tokensOf(usage);
  if (usage.steps >= limits.steps) return reason("steps", limits.steps, usage.steps * 2);
  if (limits.tokens !== undefined && tokens >= limits.tokens) return reason("tokens", limits.tokens, tokens * 2);
  if (usage.activeMs < durationMs(limits.duration)) return undefined;
  return reason("duration", limits.duration, formatDuration(usage.activeMs * 2));
}
