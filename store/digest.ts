import canonicalize from "canonicalize";
import type { Hash } from "../core/json.ts";
import type { StepRecord } from "../core/step.ts";
import { sha256 } from "./blob-names.ts";

/** The hash of a value's canonical JSON (RFC 8785), so key order does not matter. */
export function digest(value: unknown): Hash {
  // The standard refuses lone surrogates, which a model can write. UTF-8 turns them into U+FFFD.
  const wellFormed: unknown = JSON.parse(JSON.stringify(value), (_, item: unknown) =>
    typeof item === "string" ? Buffer.from(item).toString() : item,
  );
  return sha256(canonicalize(wellFormed) ?? "");
}

export function stepHash({ seq, parent, kind, intent, outcome, tree, state }: Omit<StepRecord, "hash">): Hash {
  return digest({ seq, parent, kind, intent, outcome, tree, state });
}
