import { RefusedError } from "./errors.ts";
import type { Json } from "./json.ts";
import type { JournalEntry } from "./program.ts";
import { type Seal, STATE_ARGUMENTS } from "./shared-state.ts";
import type { RunState } from "./state.ts";

// What is shown of a run that has met sensitive values, and what is left of it after their erasure.

export const MASK = "[sensitive]";
/** A shorter text would match by chance all over a trace. It is still masked as a field's value. */
const MIN_MASKED_LENGTH = 4;
const MAX_MASKED_TEXTS = 1000;
/** These hold Drover's own words, on which readers of a step switch. */
const TAGS = new Set(["kind", "type", "role", "status", "source", "tool", "fate"]);

export const ERASED = "erased: it had used sensitive state that has since been erased, and it cannot go on.";
/** Stands in for an erased step's intent and outcome. */
export const ERASED_PART = "erased";
/** Stands in for all that erased code asked for, so that its workflow still replays. */
export const ERASED_INTENT = JSON.stringify({ tool: "fail", args: { reason: "erased" } });

export class ErasedError extends RefusedError {
  override name = "ErasedError";

  constructor() {
    super(`This run is ${ERASED} Start a new run.`);
  }
}

/** Stored in the open beside the encrypted state, so it holds no text that a model or a value could have shaped. */
export function erasedState(state: RunState): RunState {
  const summary = `The run is ${ERASED}`;
  return {
    ...state,
    notices: [],
    next: { type: "model", summary: "erased" },
    services: [],
    verdict: null,
    ending: state.ending && { status: state.ending.status, summary },
    outside: null,
    undo: [],
    rules: {},
    hold: null,
    decision: null,
    pause: state.ending ? null : summary,
    seal: undefined,
    isErased: true,
  };
}

export function erasedEntry({ seq, atMs, starts }: JournalEntry): JournalEntry {
  return { seq, atMs, starts, intent: ERASED_INTENT };
}

/** Temporal's history cannot be erased, so of a sealed run it gets only the tool's name. */
export function publicSummary({ seal }: Pick<RunState, "seal">, summary: string): string {
  return seal ? (/^[\w -]*/.exec(summary)?.[0] ?? "") : summary;
}

export function withSecret(seal: Seal, field: string, value: Json): Seal {
  const texts = leavesOf(value).filter((text) => text.length >= MIN_MASKED_LENGTH);
  return {
    keyId: seal.keyId,
    fields: [...new Set([...seal.fields, field])],
    texts: [...new Set([...seal.texts, ...texts])].slice(-MAX_MASKED_TEXTS),
  };
}

export function joinedSeal(ours: Seal | undefined, theirs: Seal | undefined): Seal | undefined {
  if (ours === undefined || theirs === undefined) return ours ?? theirs;
  const both = (part: "fields" | "texts") => [...new Set([...ours[part], ...theirs[part]])];
  return { keyId: ours.keyId, fields: both("fields"), texts: both("texts") };
}

function leavesOf(value: Json): string[] {
  if (typeof value === "string" || typeof value === "number") return [String(value)];
  return value === null || typeof value === "boolean" ? [] : Object.values(value).flatMap(leavesOf);
}

/** Hides the sensitive values that a run has met: where it reads or writes them, and wherever it repeats them. */
export function masked<Value>(content: Value, seal: Seal | undefined): Value {
  if (seal === undefined) return content;
  const texts = seal.texts
    .flatMap((text) => [text, JSON.stringify(text).slice(1, -1)])
    .sort((a, b) => b.length - a.length);
  const maskText = (text: string) =>
    texts
      .reduce((rest, secret) => rest.replaceAll(secret, MASK), text)
      .replace(/^([\w.-]+) = .*(?= \(version \d+\)$)/gm, (line, key: string) =>
        seal.fields.includes(key) ? `${key} = ${MASK}` : line,
      );
  const visit = (value: unknown): unknown => {
    if (typeof value === "string") return maskText(value);
    if (Array.isArray(value)) return value.map(visit);
    if (typeof value !== "object" || value === null) return value;
    const { key, name } = value as Record<string, unknown>;
    const isSensitive = typeof key === "string" && seal.fields.includes(key);
    const isStateCall = typeof name === "string" && Object.hasOwn(STATE_ARGUMENTS, name);
    return Object.fromEntries(
      Object.entries(value).map(([part, item]: [string, unknown]) => {
        if (isSensitive && (part === "value" || part === "equals")) return [part, MASK];
        if (isStateCall && part === "arguments") return [part, maskArguments(String(item), visit)];
        return [part, TAGS.has(part) && isTag(item) ? item : visit(item)];
      }),
    );
  };
  return visit(content) as Value;
}

function isTag(item: unknown): boolean {
  return typeof item === "string" && /^[A-Za-z_]+$/.test(item);
}

function maskArguments(text: string, visit: (value: unknown) => unknown): string {
  try {
    return JSON.stringify(visit(JSON.parse(text)));
  } catch {
    return MASK;
  }
}
