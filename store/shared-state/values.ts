import type { Json } from "../../core/json.ts";
import {
  type Definition,
  type Field,
  fieldOf,
  mayRead,
  mayWrite,
  StateError,
  type StateValue,
} from "../../core/shared-state.ts";
import { closest } from "../../core/text.ts";
import { durationMs } from "../../core/units.ts";
import { keyIdOf, type Keyring, type Keys } from "../blobs/keys.ts";
import type { Actor, Cell, NewEntry, Snapshot } from "./log.ts";

/** What it takes to read a snapshot's values, and to write these fields. */
export function keyringFor(keys: Keys, { definition, keyId, cells, repeats }: Snapshot, fields: string[] = []) {
  const ids = [...cells.values(), ...repeats].map(({ value }) => keyIdOf(value));
  const isSensitive = fields.some((key) => fieldOf(definition, key)?.sensitive);
  return keys.ring(isSensitive && keyId !== null ? [...ids, keyId] : ids);
}

export function valueOf(keys: Keyring, cell: Pick<Cell, "value" | "version" | "expires">, nowMs: number): StateValue {
  const { value, version, expires } = cell;
  if (value === null) return { value: null, version, absent: "unset" };
  if (expires !== null && expires <= nowMs) return { value: null, version, absent: "expired" };
  const text = keys.open(value);
  return text === undefined ? { value: null, version, absent: "erased" } : { value: JSON.parse(text) as Json, version };
}

export function expiryOf({ ttl }: Field, nowMs: number): number | null {
  return ttl === undefined ? null : Math.min(nowMs + Math.ceil(durationMs(ttl)), Number.MAX_SAFE_INTEGER);
}

/** Throws `StateError` unless the field exists and the role may do this to it. */
export function requireAccess(
  definition: Definition,
  { key, role, to }: { key: string; role: string | null; to: "read" | "write" },
): Field {
  const field = fieldOf(definition, key);
  if (field === undefined) {
    const known = Object.keys(definition.fields);
    const meant = closest(key, known);
    const cure = meant ? `Did you mean "${meant}"?` : `The fields are ${known.join(", ")}.`;
    throw new StateError(`There is no field "${key}". ${cure}`, "unknown_field", key);
  }
  if ((to === "read" ? mayRead : mayWrite)(field, role)) return field;
  const allowed = field[to]?.length ? field[to].join(", ") : "only the owner";
  throw new StateError(`The role ${role} may not ${to} ${key}. Who may: ${allowed}.`, "forbidden", key);
}

/** Why a run in this role could never pass the check, if it could not. */
export function stateCheckProblem(
  definition: Definition,
  role: string,
  { key, equals }: { key: string; equals?: unknown },
) {
  // Else a plan could find out, by guessing, a value that the role may not read.
  const reader = equals === undefined ? null : role;
  const field = orRefusal(() => requireAccess(definition, { key, role: reader, to: "read" }));
  if (field instanceof StateError) return field.message;
  return equals !== undefined && field.sensitive ? `${key} is sensitive, so it cannot be compared.` : undefined;
}

/** A message may quote values, so the log gets only the reason. */
export function refusalEntry(actor: Actor, operation: string, { key, reason, current }: StateError): NewEntry {
  return { ...actor, operation, key, refusal: reason, previous: current?.version };
}

/** Refusals are thrown, since any rule may end a decision, and become a value here. */
export function orRefusal<Result>(decide: () => Result): Result | StateError {
  try {
    return decide();
  } catch (error) {
    if (error instanceof StateError) return error;
    throw error;
  }
}
