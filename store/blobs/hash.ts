import { createHash } from "node:crypto";
import canonicalize from "canonicalize";
import { type Hash, mapStrings } from "../../core/json.ts";
import type { StepRecord } from "../../core/run/step.ts";

/** The hash of a value's canonical JSON (RFC 8785), so key order does not matter. */
export function digest(value: unknown): Hash {
  // The standard refuses lone surrogates, which a model can write. UTF-8 turns them into U+FFFD.
  const wellFormed = mapStrings(value, (text) => Buffer.from(text).toString());
  return sha256(canonicalize(wellFormed) ?? "");
}

export function stepHash({ seq, parent, kind, intent, outcome, tree, state }: Omit<StepRecord, "hash">): Hash {
  return digest({ seq, parent, kind, intent, outcome, tree, state });
}

/** Content up to this size is a row in Postgres: a file for each would cost an fsync for each. */
export const INLINE_BYTES = 128 * 1024;

/**
 * A large blob's name has the number of sweeps before it was stored. So content that is collected and then stored again
 * gets a new name, which a late deletion of the old one cannot hit.
 */
export function objectName(hash: Hash, generation: number | null): string {
  return `${hash.slice(0, 2)}/${hash.slice(2)}.${generation}`;
}

/** Undefined for any other object, such as a key. */
export function parseObjectName(name: string): { hash: Hash; generation: number } | undefined {
  const [, start, rest, generation] = /^([0-9a-f]{2})\/([0-9a-f]{62})\.(\d+)$/.exec(name) ?? [];
  return generation === undefined ? undefined : { hash: `${start}${rest}`, generation: Number(generation) };
}

export function sha256(content: Buffer | string): Hash {
  return createHash("sha256").update(content).digest("hex");
}
