import { z } from "zod";
import { NO_TOKENS, TokenUsage } from "../model/message.ts";
import { fields } from "../parse.ts";
import { Duration, Size } from "../units.ts";

const Count = z.int({ error: "expected a whole number" }).positive("must be 1 or more");

/** Limits as a task or `resume` gives them: each is optional. The last four hold for each command. */
export const LimitChanges = fields({
  steps: Count.optional(),
  tokens: Count.optional(),
  cost: z.number({ error: "expected a number of US dollars, such as 2.5" }).positive("must be more than 0").optional(),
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

/** `cost` is in US dollars. A model with no known price adds none. */
export const PricedUsage = TokenUsage.extend({ cost: z.number().optional() });
export type PricedUsage = z.infer<typeof PricedUsage>;

export const Usage = PricedUsage.extend({
  /** Model turns, tool calls and verifications. */
  steps: z.number(),
  turns: z.number(),
  /** Time spent in effects. Pauses, outages and a sleeping machine do not count. */
  activeMs: z.number(),
});
export type Usage = z.infer<typeof Usage>;

export const NO_USAGE: Usage = { ...NO_TOKENS, steps: 0, turns: 0, activeMs: 0 };

export function addUsage(usage: Usage, more: Partial<Usage>): Usage {
  const sum = { ...usage };
  for (const key of Usage.keyof().options) if (more[key] !== undefined) sum[key] = (sum[key] ?? 0) + more[key];
  return sum;
}

export function tokensOf({ inputTokens, outputTokens }: TokenUsage): number {
  return inputTokens + outputTokens;
}

/** Why a run pauses, with the cure. */
export function limitReached(name: keyof Limits, limit: string | number, raised: string | number): string {
  return `The limit on ${name} (${limit}) is reached. Raise it, such as with --limit ${name}=${raised}.`;
}
