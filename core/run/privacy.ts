import { RefusedError } from "../errors.ts";
import { type Json, withTextsParsed } from "../json.ts";
import type { Seal } from "../shared-state.ts";
import type { JournalEntry } from "../task/program.ts";
import { oneLine } from "../text.ts";
import type { RunState } from "./state.ts";

/** What may leave a run's steps, and in which form. Code asks this, and never looks whether a run is sealed. */
export interface Privacy {
  /** The key under which its records are stored. */
  readonly keyId: string | undefined;
  /** For people and other runs. Hides the sensitive values that the run has met, also where it only repeats them. */
  mask<Value>(content: Value): Value;
  /** The same for a task's own data, such as its output. */
  maskData(data: Json): Json;
  /** For Temporal's history, the logs and plain columns, none of which can be erased. */
  inTheOpen<Value>(whole: Value, harmless: Value): Value;
  /** The same for the summary of an effect, of which the tool's name is harmless. */
  summary(text: string): string;
}

const PUBLIC: Privacy = {
  keyId: undefined,
  mask: (content) => content,
  maskData: (data) => data,
  inTheOpen: (whole) => whole,
  summary: (text) => text,
};

export function privacyOf({ seal }: { seal?: Seal }): Privacy {
  return seal ? new Sealed(seal) : PUBLIC;
}

export const MASK = "[sensitive]";
/** A shorter text would match by chance all over a trace. It is still masked as a field's value. */
const MIN_MASKED_LENGTH = 4;
const MAX_MASKED_TEXTS = 1000;
/** These hold Drover's own words, on which readers of a step switch. */
const TAGS = new Set(["kind", "type", "role", "status", "source", "tool", "fate"]);
/** These hold whatever a model, a tool or code put there, so nothing under them is Drover's own. */
const DATA = new Set(["args", "input", "output", "value"]);
/** A hash, a time or a hold's id, in which a PIN or a year could occur by chance. */
const REFERENCE = /^([0-9a-f]{64}|\d{4}-\d\d-\d\dT[\d:.]+Z|[0-9a-f]{8}\.\d+)$/;
/** What `oneLine` and `clip` leave where they cut a text, which may be in the middle of a secret. */
const CUT = /(…|\n\[\d+ characters left out\]\n)/;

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

class Sealed implements Privacy {
  readonly keyId: string;
  #forms: string[] | undefined;

  constructor(private readonly seal: Seal) {
    this.keyId = seal.keyId;
  }

  mask<Value>(content: Value): Value {
    return this.#visit(content, { isData: false }) as Value;
  }

  maskData(data: Json): Json {
    return this.#visit(data, { isData: true }) as Json;
  }

  inTheOpen<Value>(_: Value, harmless: Value): Value {
    return harmless;
  }

  summary(text: string): string {
    return /^[\w -]*/.exec(text)?.[0] ?? "";
  }

  /** Each secret in the forms that a trace gives it, longest first. */
  get #secrets(): string[] {
    const formsOf = (text: string) => [text, JSON.stringify(text).slice(1, -1), oneLine(text, Infinity)];
    return (this.#forms ??= [...new Set(this.seal.texts.flatMap(formsOf))]
      .filter((text) => text.length >= MIN_MASKED_LENGTH)
      .sort((a, b) => b.length - a.length));
  }

  #visit(value: unknown, { isData }: { isData: boolean }): unknown {
    if (typeof value === "number") return isData && this.#secrets.includes(String(value)) ? MASK : value;
    if (typeof value === "string")
      return !isData && REFERENCE.test(value) && !this.#secrets.includes(value) ? value : this.#text(value);
    if (Array.isArray(value)) return value.map((item) => this.#visit(item, { isData }));
    if (typeof value !== "object" || value === null) return value;
    const { key, type } = value as Record<string, unknown>;
    const isSensitive = typeof key === "string" && this.seal.fields.includes(key);
    return Object.fromEntries(
      Object.entries(value).map(([part, item]: [string, unknown]) => {
        if (isSensitive && (part === "value" || part === "equals")) return [part, MASK];
        if (!isData && type === "tool_call" && part === "arguments") return [part, this.#arguments(String(item))];
        if (!isData && TAGS.has(part) && typeof item === "string" && /^[A-Za-z_]+$/.test(item)) return [part, item];
        return [isData ? this.#text(part) : part, this.#visit(item, { isData: isData || DATA.has(part) })];
      }),
    );
  }

  #text(text: string): string {
    const pieces = this.#secrets.reduce((rest, secret) => rest.replaceAll(secret, MASK), text).split(CUT);
    return pieces
      .map((piece, index) => {
        if (index % 2 === 1) return piece;
        const rest = index > 0 ? this.#secrets.reduce(maskTailOf, piece) : piece;
        return index < pieces.length - 1 ? this.#secrets.reduce(maskHeadOf, rest) : rest;
      })
      .join("")
      .replace(/^([\w.-]+) = .*(?= \(version \d+\)$)/gm, (line, key: string) =>
        this.seal.fields.includes(key) ? `${key} = ${MASK}` : line,
      );
  }

  #arguments(text: string): string {
    const namesField = this.seal.fields.some((field) => text.includes(field));
    try {
      const args = JSON.parse(text) as Json;
      return JSON.stringify(this.#visit(namesField ? withTextsParsed(args) : args, { isData: true }));
    } catch {
      return namesField ? MASK : this.#text(text);
    }
  }
}

/** For a text that was cut off inside the secret. */
function maskHeadOf(text: string, secret: string): string {
  for (let length = Math.min(secret.length, text.length); length >= MIN_MASKED_LENGTH; length--)
    if (secret.startsWith(text.slice(-length))) return text.slice(0, -length) + MASK;
  return text;
}

/** For a text that begins inside the secret. */
function maskTailOf(text: string, secret: string): string {
  for (let length = Math.min(secret.length, text.length); length >= MIN_MASKED_LENGTH; length--)
    if (text.startsWith(secret.slice(-length))) return MASK + text.slice(length);
  return text;
}

// What is left of a run once the key of its sensitive values has been destroyed.

const ERASED = "erased: it had used sensitive state that has since been erased, and it cannot go on.";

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

/** An erased state is stored in the open beside the encrypted one, so it holds no text that a model or a value could have shaped. */
export function erasedFields(state: RunState): Partial<RunState> {
  const summary = `The run is ${ERASED}`;
  return {
    notices: [],
    next: { type: "model", summary: "erased" },
    services: [],
    verdict: null,
    ending: state.ending && { status: state.ending.status, summary },
    outside: null,
    undo: [],
    madeCalls: undefined,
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
