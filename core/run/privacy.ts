import type { Json } from "../json.ts";
import { type Seal, STATE_ARGUMENTS } from "../shared-state.ts";
import { oneLine } from "../text.ts";
import type { RunState } from "./state.ts";

// What is shown of a run that has met sensitive values.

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

/** All that Temporal is told of a sealed run's failed attempt, since an error may quote a value. */
export const SEALED_FAILURE = "A step of a run with sensitive state failed, and is tried again.";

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
  return seal === undefined ? content : (new Masker(seal).visit(content, { isData: false }) as Value);
}

/** The same for a task's own data, such as its output. */
export function maskedData(data: Json, seal: Seal | undefined): Json {
  return masked({ value: data }, seal).value;
}

class Masker {
  /** Each secret in the forms that a trace gives it, longest first. */
  readonly #secrets: string[];

  constructor(private readonly seal: Seal) {
    const forms = seal.texts.flatMap((text) => [text, JSON.stringify(text).slice(1, -1), oneLine(text, Infinity)]);
    this.#secrets = [...new Set(forms)]
      .filter((text) => text.length >= MIN_MASKED_LENGTH)
      .sort((a, b) => b.length - a.length);
  }

  visit(value: unknown, { isData }: { isData: boolean }): unknown {
    if (typeof value === "number") return isData && this.#secrets.includes(String(value)) ? MASK : value;
    if (typeof value === "string")
      return !isData && REFERENCE.test(value) && !this.#secrets.includes(value) ? value : this.#text(value);
    if (Array.isArray(value)) return value.map((item) => this.visit(item, { isData }));
    if (typeof value !== "object" || value === null) return value;
    const { key, name } = value as Record<string, unknown>;
    const isSensitive = typeof key === "string" && this.seal.fields.includes(key);
    const isStateCall = typeof name === "string" && Object.hasOwn(STATE_ARGUMENTS, name);
    return Object.fromEntries(
      Object.entries(value).map(([part, item]: [string, unknown]) => {
        if (isSensitive && (part === "value" || part === "equals")) return [part, MASK];
        if (isStateCall && part === "arguments") return [part, this.#arguments(String(item))];
        if (!isData && TAGS.has(part) && typeof item === "string" && /^[A-Za-z_]+$/.test(item)) return [part, item];
        return [isData ? this.#text(part) : part, this.visit(item, { isData: isData || DATA.has(part) })];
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
    try {
      return JSON.stringify(this.visit(JSON.parse(text), { isData: true }));
    } catch {
      return MASK;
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
